"""One shown image as the viewer's JSON, within a given number of bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lsegment.datasets.segmentation import format_mask, parse_mask
from lsegment.report.page import clip, embedded, figure, picture
from lsegment.report.reasons import reason
from lsegment.report.verdicts import Verdict, judge
from lsegment.selection.base import Reconstruction
from lsegment.storage.schemas import candidates_schema
from lsegment.structures import Categories, Mask, Panoptic, Size

SIDES = (800, 400, 200, 100)
"""Longest sides to draw at: the first at which the photo, the result and the truth fit."""
_NO_TERMS = {*candidates_schema(string_ids=False).names, "amodal_rle"} - {"area", "visible_area", "occlusion"}


class Shrink:
    """Nearest-neighbour reduction on runs. The kept pixels' numbers ascend, so a run stays one run."""

    def __init__(self, size: Size, side: int) -> None:
        scale = min(side / max(size), 1)
        self.size = (max(round(size[0] * scale), 1), max(round(size[1] * scale), 1))
        self._height = size[0]
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(self.size, size, strict=True)
        )
        self._rows_above = np.searchsorted(rows, np.arange(size[0]))
        self._columns_before = np.searchsorted(columns, np.arange(size[1] + 2))
        self._is_kept = np.diff(self._columns_before)

    def __call__(self, mask: Mask) -> str:
        """COCO's compressed RLE."""
        x, y = np.divmod(mask.runs, self._height)
        runs = self._columns_before[x] * self.size[0] + self._is_kept[x] * self._rows_above[y]
        return str(format_mask(Mask(self.size, runs[runs[:, 1] > runs[:, 0]]))["counts"])


@dataclass
class Exhibit:
    row: dict[str, Any]
    """Of `images/`, with `pq` and `baseline_pq`."""
    candidates: list[dict[str, Any]]
    result: Panoptic | None = None
    truth: Panoptic | None = None
    pixels: np.ndarray | None = None
    masks: Sequence[Mask] | None = None
    reconstructions: Mapping[int, Reconstruction] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    @property
    def size(self) -> Size:
        return (self.row["height"], self.row["width"])

    def to_json(self, categories: Categories, settings: Mapping[str, Any], budget: int) -> dict[str, Any]:
        """Half the budget may go on the whole-image layers. Candidates take the rest, kept ones first."""
        for side in SIDES:
            shrink = Shrink(self.size, side)
            layers = self._layers(categories, shrink)
            if len(embedded(layers)) <= budget // 2:
                break
        else:
            layers = {}
            self.missing.append("No result or truth: there are too many segments for the page.")
        row = self.row
        shown = {
            "name": clip(row["file_name"]),
            "id": clip(row["image_id"]),
            "size": self.size,
            "grid": shrink.size,
            "caveat": row["caveat"] and clip(row["caveat"]),
            **{key: row[key] for key in ("pq", "baseline_pq", "selected")},
            "uncertainty": None if row["uncertainty"] is None else f"{row['uncertainty']:.2f}",
            "count": len(self.candidates),
            "terms": self._terms(),
            **layers,
        }
        shown["candidates"] = self._candidates(categories, settings, shrink, budget - len(embedded(shown)))
        return shown | {"missing": self.missing}

    def _layers(self, categories: Categories, shrink: Shrink) -> dict[str, Any]:
        def segments(panoptic: Panoptic, verdicts: list[Verdict] | None) -> list[dict[str, Any]]:
            return [
                {
                    **_class(categories, category_id),
                    "thing": categories[category_id].isthing,
                    "mask": shrink(mask := panoptic.mask(k)),
                    "box": mask.bbox,
                    **({"verdict": verdicts[k].kind, "iou": verdicts[k].iou} if verdicts else {}),
                }
                for k, category_id in enumerate(panoptic.category_ids.tolist())
            ]

        layers: dict[str, Any] = {}
        of_truth = of_result = None
        if self.truth is not None and self.result is not None:
            of_truth, of_result = judge(self.truth, self.result)
        if self.pixels is not None:
            layers["photo"] = picture(self.pixels, max(shrink.size))
        if self.truth is not None:
            layers["truth"] = segments(self.truth, of_truth)
        if self.result is not None:
            owners = {candidate["segment_id"]: candidate["candidate"] for candidate in self.candidates}
            layers["result"] = segments(self.result, of_result)
            for drawn, segment in zip(layers["result"], self.row["segments"], strict=True):
                drawn["candidate"] = owners.get(segment["id"])
        return layers

    def _terms(self) -> list[str]:
        """The selector's own come first."""
        names = [name for row in self.candidates[:1] for name in row if name not in _NO_TERMS]
        return sorted(names, key=lambda name: name in ("area", "visible_area", "occlusion"))

    def _candidates(
        self, categories: Categories, settings: Mapping[str, Any], shrink: Shrink, budget: int
    ) -> list[dict[str, Any]]:
        """Rows, then masks, then reconstructions, each for as many candidates as the budget allows."""
        terms = self._terms()

        def facts(row: dict[str, Any]) -> dict[str, Any]:
            relabelled = row["detector_category_id"] != row["category_id"]
            return {
                **_class(categories, row["category_id"]),
                **({"was": _class(categories, row["detector_category_id"])["label"]} if relabelled else {}),
                **{key: row[key] for key in ("candidate", "decision")},
                "score": round(row["score"], 3),
                "box": [round(value, 1) for value in row["bbox"]],
                "reason": reason(row, settings),
                "terms": [figure(row[name]) for name in terms],
            }

        def masks(row: dict[str, Any]) -> dict[str, Any]:
            found = {"mask": shrink(self.masks[row["candidate"]])} if self.masks else {}
            if counts := row.get("amodal_rle"):
                found["whole"] = shrink(parse_mask({"size": list(self.size), "counts": counts}, self.size))
            return found

        def strip(row: dict[str, Any]) -> dict[str, Any]:
            if not (drawn := self.reconstructions.get(row["candidate"])):
                return {}
            pixels = np.hstack([drawn.seen, drawn.as_object, drawn.as_background])
            return {"strip": picture(pixels, 3 * 96, quality=90)}

        rows = sorted(self.candidates, key=lambda row: (row["decision"] != "selected", -row["score"]))
        entries: list[dict[str, Any]] = [{} for _ in rows]
        for what, make, share in (("rows", facts, 0.6), ("masks", masks, 1), ("reconstructions", strip, 1)):
            spare = budget * (1 - share)
            for entry, row in zip(entries, rows, strict=False):
                cost = len(embedded(more)) + 1 if (more := make(row)) else 0
                if budget - cost < spare:
                    self.missing.append(
                        f"Some low-scoring candidates' {what} are left out, to keep the page small."
                    )
                    break
                budget -= cost
                entry |= more
            entries = [entry for entry in entries if entry]
        return entries


def _class(categories: Categories, category_id: int) -> dict[str, Any]:
    return {"label": clip(categories[category_id].name, 80), "hue": category_id * 137 % 360}
