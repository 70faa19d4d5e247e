"""COCO results files: candidates from any detector, or stuff from any semantic segmenter."""

import math
from collections import Counter
from typing import Any, Literal

import numpy as np
import rapidjson

from lsegment.datasets.index import Index, parse_id
from lsegment.datasets.segmentation import parse_mask
from lsegment.datasets.values import whole
from lsegment.errors import InputError, malformed
from lsegment.storage import files
from lsegment.structures import Categories, Detections, Mask, Size
from lsegment.structures.boxes import checked_boxes
from lsegment.structures.detections import require_few_enough


def attach_results(
    path: str, kind: Literal["results", "stuff"], index: Index, wanted: Categories, needs_masks: bool = True
) -> list[str]:
    """Stream the file's entries to their images. Returns notes on the entries that were left out."""
    left_out: Counter[str] = Counter()
    examples: dict[str, Any] = {}
    total, has_masks = 0, False

    def fault(entry: dict[str, Any]) -> tuple[str, Any] | None:
        if parse_id(entry["image_id"]) not in index:
            return "for images that the source does not list", entry["image_id"]
        if whole(entry["category_id"]) not in wanted:
            sort = "thing" if kind == "results" else "stuff"
            return f"of categories that are not among the source's {sort} categories", entry["category_id"]
        if kind == "results" and not _is_number(entry["score"]):
            return "with a score that is not a number", entry["score"]
        if entry.get("segmentation") is None and needs_masks:
            raise ValueError(f"result {total} has no segmentation; masks are needed, not boxes alone")
        if not (needs_masks or entry.get("segmentation") or entry.get("bbox")):
            raise ValueError(f"result {total} has neither a segmentation nor a bbox")
        return None

    def take(entry: dict[str, Any]) -> Any:
        nonlocal total, has_masks
        if "image_id" not in entry:
            return entry
        total += 1
        if found := fault(entry):
            left_out[found[0]] += 1
            examples.setdefault(*found)
        else:
            has_masks |= bool(entry.get("segmentation"))
            index.attach(kind, parse_id(entry["image_id"]), entry)
        return None

    with malformed(path):
        document = files.read_json(path, take)
        entries = document.get("annotations") if isinstance(document, dict) else document
        if not isinstance(entries, list) or any(entry is not None for entry in entries):
            raise ValueError(
                "not a COCO results file: a list of {image_id, category_id, score, segmentation}"
            )
    causes = [f"{count:,} {cause} (such as {examples[cause]!r})" for cause, count in left_out.items()]
    if total and left_out.total() == total:
        raise InputError(f"{path}: none of its results can be used: {'; '.join(causes)}")
    if total and needs_masks and not has_masks:
        raise InputError(f"{path}: every segmentation is empty; masks are needed, not boxes alone")
    return [f"Left out of the {total:,} results in {path}: {cause}." for cause in causes]


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(float(value))
    except (TypeError, ValueError):
        return False


def parse_results(results: str, size: Size, path: str, needs_masks: bool = True) -> Detections:
    """One image's candidates. Boxes are clipped to the image; a missing box or mask is made from the other."""
    entries = rapidjson.loads(results)
    with malformed(path):
        require_few_enough(len(entries))
        boxes = np.array([entry.get("bbox") or [np.nan] * 4 for entry in entries], dtype=np.float64)
        boxes = boxes.reshape(len(entries), 4)
        boxes[:, 2:] += boxes[:, :2]
        is_alone = np.array([not entry.get("segmentation") for entry in entries], dtype=bool) & (
            not needs_masks
        )
        checked_boxes(boxes[is_alone], size)
        masks = tuple(
            Mask.from_box(box, size) if alone else parse_mask(entry["segmentation"], size)
            for entry, box, alone in zip(entries, boxes, is_alone, strict=True)
        )
        for i in np.flatnonzero(~np.isfinite(boxes).all(axis=1)):
            boxes[i] = masks[i].extent
        return Detections(
            size,
            np.clip(boxes, 0, [size[1], size[0]] * 2),
            np.array([float(entry["score"]) for entry in entries]),
            np.array([whole(entry["category_id"]) for entry in entries], dtype=np.int64),
            masks,
            _optional_column(entries, "mask_iou"),
            _optional_column(entries, "occlusion"),
        )


def _optional_column(entries: list[dict[str, Any]], key: str) -> np.ndarray | None:
    """None unless every entry has a number there."""
    values = [entry.get(key) for entry in entries]
    return np.array(values, dtype=np.float64) if values and all(map(_is_number, values)) else None
