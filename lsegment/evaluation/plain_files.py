"""PQ of two panoptic files that need no interpreting, by hotcoco, whose PNG decoder no Python one nears."""

import posixpath
from pathlib import Path
from typing import Any

import numpy as np

from lsegment.storage import files
from lsegment.structures import Categories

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
        categories = Categories.from_coco(truth["categories"])
        own = Categories.from_coco(prediction.get("categories") or truth["categories"])
        if set(own) != set(categories):
            return None
        folders = [posixpath.splitext(path)[0] for path in paths]
        bare = (
            {"annotations": _bare(each), "categories": categories.to_coco()} for each in (truth, prediction)
        )
        evaluation = PanopticEval(*bare, gt_folder=folders[0], pred_folder=folders[1])
        evaluation.evaluate()
    except Exception:
        return None
    per_class = evaluation.results()["per_class"]
    counts = [[per_class[category.id][key] for key in ("iou", "tp", "fp", "fn")] for category in categories]
    return (np.array(counts, dtype=np.float64), categories) if np.any(counts) else None


def _bare(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Without stated areas, which hotcoco would trust instead of the pixels."""
    annotations: list[dict[str, Any]] = document["annotations"]
    if len({str(annotation["image_id"]) for annotation in annotations}) < len(annotations):
        raise ValueError("an image has two annotations")
    for annotation in annotations:
        annotation["segments_info"] = [
            {"id": each["id"], "category_id": each["category_id"], "iscrowd": each.get("iscrowd", 0)}
            for each in annotation["segments_info"]
        ]
    return annotations
