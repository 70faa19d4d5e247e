"""PQ of two panoptic files that need no interpreting, by hotcoco, whose PNG decoder no Python one nears."""

import posixpath
from pathlib import Path
from typing import Any

import numpy as np

from lsegment.datasets.images import read_panoptic_png
from lsegment.datasets.values import parse_categories
from lsegment.storage import files
from lsegment.structures import Categories

SPOT_CHECKS = 8
MOST_BYTES = 2**28
"""Of a JSON file, which is held in memory here."""


def plain_counts(prediction_path: str, truth_path: str) -> tuple[np.ndarray, Categories] | None:
    """(categories, 4) counts at floor 0. None if anything is unusual: `evaluate_files` then copes, or says why not."""
    from hotcoco.panoptic import PanopticEval

    paths = [files.absolute(path) for path in (truth_path, prediction_path)]
    try:
        if any(files.is_remote(path) or Path(path).stat().st_size > MOST_BYTES for path in paths):
            return None
        truth, prediction = map(files.read_json, paths)
        categories = parse_categories(truth["categories"])
        own = parse_categories(prediction.get("categories") or truth["categories"])
        if set(own) != set(categories):
            return None
        folders = [posixpath.splitext(path)[0] for path in paths]
        _spot_check(truth["annotations"], folders[0])
        bare = (
            {"annotations": _bare(each), "categories": categories.to_coco()} for each in (truth, prediction)
        )
        evaluation = PanopticEval(*bare, gt_folder=folders[0], pred_folder=folders[1])
        evaluation.evaluate()
    except Exception:
        return None
    per_class = evaluation.results()["per_class"]
    counts = [[per_class[category.id][key] for key in ("iou", "tp", "fp", "fn")] for category in categories]
    return (np.array(counts, dtype=np.float64), categories) if any(tp for _, tp, _, _ in counts) else None


def _spot_check(annotations: list[dict[str, Any]], folder: str) -> None:
    """hotcoco takes a true segment that is not listed without a word, so a converter's habits are looked for here."""
    for annotation in annotations[:: max(len(annotations) // SPOT_CHECKS, 1)]:
        pixels = read_panoptic_png(files.join(folder, annotation["file_name"]))[::2, ::2]
        listed = [0, *(each["id"] for each in annotation["segments_info"])]
        if pixels.ndim < 3 or not np.isin(pixels @ np.array([1, 256, 65536]), listed).all():
            raise ValueError("the PNG is not as listed")


def _bare(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Without stated areas, which hotcoco would trust instead of the pixels."""
    annotations: list[dict[str, Any]] = document["annotations"]
    if len({str(annotation["image_id"]) for annotation in annotations}) < len(annotations):
        raise ValueError("an image has two annotations")
    for annotation in annotations:
        ids = {each["id"] for each in annotation["segments_info"]}
        if 0 in ids or len(ids) < len(annotation["segments_info"]):
            raise ValueError("a segment has void's id, or another's")
        annotation["segments_info"] = [
            {"id": each["id"], "category_id": each["category_id"], "iscrowd": each.get("iscrowd", 0)}
            for each in annotation["segments_info"]
        ]
    return annotations
