"""The last stage: write each PNG, score it, and make the rows that the driver commits."""

import errno
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lsegment.datasets.images import checked_size, encode_panoptic_png
from lsegment.datasets.index import Record
from lsegment.datasets.segmentation import format_mask
from lsegment.errors import InputError, describe
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.scoring import score_item
from lsegment.pipeline.stage import Item
from lsegment.selection.base import Decision, Selection
from lsegment.storage import files
from lsegment.storage.claim import Claim
from lsegment.storage.runs import RunFolder
from lsegment.storage.schemas import candidates_schema, images_schema
from lsegment.structures import Mask, Panoptic, Size

_UNUSABLE_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EILSEQ)
_OF_SELECTED = ("segment_id", "visible_area", "occlusion_order", "amodal_rle")
DECISION_NAMES = np.array([decision.name.lower() for decision in Decision])


@dataclass(frozen=True)
class Rows:
    images: pa.Table
    candidates: pa.Table | None


def segment_ids(count: int) -> np.ndarray:
    """Distinct and never 0. An odd stride around 24 bits gives neighbours unlike colours in the PNG."""
    return np.arange(1, count + 1) * 0x9E3779 % 2**24


@dataclass(frozen=True)
class Write:
    """A failure to write stops the run, unless the fault is in the image's name."""

    plan: Plan
    claim: Claim

    def __call__(self, items: list[Item], score: bool = True) -> Rows:
        self.claim.check()
        items = [self._save(item) for item in items]
        images = pa.Table.from_pylist(
            [self._row(item, score) for item in items], images_schema(self.plan.string_ids)
        )
        done = [item for item in items if item.error is None]
        return Rows(images, self._candidates(done) if done else None)

    def _image_id(self, item: Item) -> int | str:
        return str(item.record.image_id) if self.plan.string_ids else item.record.image_id

    def _save(self, item: Item) -> Item:
        if item.panoptic is None:
            return item
        started = time.perf_counter()
        png = encode_panoptic_png(item.panoptic.to_colours(segment_ids(len(item.panoptic))))
        try:
            files.write_bytes(RunFolder(self.claim.folder).file("panoptic", item.record.png_name), png)
        except OSError as error:
            if error.errno not in _UNUSABLE_NAME:
                raise
            return item.failed(f"{item.record.path}: its PNG cannot have that name: {error.strerror}")
        return replace(item, seconds={**item.seconds, "write": time.perf_counter() - started})

    def _row(self, item: Item, score: bool) -> dict[str, Any]:
        started = time.perf_counter()
        height, width = item.size or (item.record.height, item.record.width)
        row: dict[str, Any] = {
            "image_id": self._image_id(item),
            "file_name": item.record.file_name,
            "status": "failed" if item.error else "ok",
            "error": item.error and files.printable(item.error),
            "width": width,
            "height": height,
            "computed": item.computed,
            "image_digest": item.digest,
            "input_stamp": item.stamp,
            **{f"{stage}_seconds": seconds for stage, seconds in item.seconds.items()},
        }
        if item.panoptic is not None:
            ids, png = segment_ids(len(item.panoptic)), files.join("panoptic", item.record.png_name)
            row |= {
                "png": png,
                "candidates": len(item.payload.decisions),
                "selected": int((item.payload.decisions == Decision.SELECTED).sum()),
                "uncertainty": item.payload.uncertainty,
                "caveat": item.payload.caveat,
                "segments": [
                    segment_info(item.panoptic, k, segment_id) for k, segment_id in enumerate(ids.tolist())
                ],
            }
        if score and self.plan.dataset.has_truth:
            row |= self._score(item)
        return row | {"write_seconds": item.seconds.get("write", 0) + time.perf_counter() - started}

    def _score(self, item: Item) -> dict[str, Any]:
        try:
            return score_item(self.plan, item, item.size or self._size_after_all(item.record))
        except InputError as error:
            return {"truth_error": files.printable(describe(error))}

    def _size_after_all(self, record: Record) -> Size | None:
        """Truth that states no size needs the image's, which may be sound though its candidates were not."""
        if not (record.height and record.width):
            with suppress(InputError):
                return checked_size(self.plan.dataset.image_bytes(record), record.path)
        return None

    def _candidates(self, items: list[Item]) -> pa.Table:
        parts = [_candidate_columns(item) for item in items]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        schema, unseen = candidates_schema(self.plan.string_ids), columns["decision"] != "selected"
        ids = pa.array([self._image_id(item) for item in items], schema.field("image_id").type)
        boxes = columns.pop("bbox")
        arrays = {
            "image_id": ids.take(np.repeat(np.arange(len(items)), [len(part["score"]) for part in parts])),
            "bbox": pa.FixedSizeListArray.from_arrays(boxes.ravel(), 4),
        }
        for name, values in columns.items():
            absent = unseen if name in _OF_SELECTED else values != values
            arrays[name] = pa.array(values, mask=absent)
        terms = [pa.field(name, array.type) for name, array in arrays.items() if name not in schema.names]
        return (
            pa.table(arrays)
            .select([*schema.names, *(term.name for term in terms)])
            .cast(pa.schema([*schema, *terms]))
        )


def segment_info(panoptic: Panoptic, k: int, segment_id: int) -> dict[str, Any]:
    area, category_id = int(panoptic.areas[k]), int(panoptic.category_ids[k])
    return {"id": segment_id, "category_id": category_id, "area": area, "bbox": panoptic.mask(k).bbox}


def _candidate_columns(item: Item) -> dict[str, np.ndarray]:
    found, selection = item.detections, item.payload
    assert found is not None and found.occlusion is not None and isinstance(selection, Selection)
    selected = np.flatnonzero(selection.decisions == Decision.SELECTED)
    segment_id, visible_area = np.zeros((2, len(found)), dtype=np.int64)
    segment_id[selected], visible_area[selected] = (
        segment_ids(len(selected)),
        item.result.areas[: len(selected)],
    )
    return {
        "candidate": np.arange(len(found)),
        "bbox": np.hstack([found.boxes_xyxy[:, :2], found.boxes_xyxy[:, 2:] - found.boxes_xyxy[:, :2]]),
        "score": found.scores,
        "category_id": selection.category_ids,
        "detector_category_id": found.category_ids,
        "area": found.areas,
        "occlusion": found.occlusion,
        "decision": DECISION_NAMES[selection.decisions],
        "segment_id": segment_id,
        "visible_area": visible_area,
        **selection.terms,
        **({} if selection.amodal is None else _amodal_columns(selection.amodal, len(found))),
    }


def _amodal_columns(amodal: Mapping[int, Mask], candidates: int) -> dict[str, np.ndarray]:
    order, masks = np.zeros(candidates, dtype=np.int64), [""] * candidates
    for place, (candidate, mask) in enumerate(amodal.items()):
        order[candidate], masks[candidate] = place, format_mask(mask)["counts"]
    return {"occlusion_order": order, "amodal_rle": np.array(masks, dtype=str)}
