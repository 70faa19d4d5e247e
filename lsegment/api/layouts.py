"""The ways in which libraries lay out one image's detections, brought to one: a dict of columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lsegment.api.arrays import to_numpy
from lsegment.errors import InputError

_EXPECTED = "a dict with `scores`, `labels`, and `masks`, `boxes` or both"


def columns_of(output: Any) -> dict[str, Any]:
    """Has `scores`, `labels`, and one or both of `masks` and `boxes`."""
    if isinstance(output, list | tuple) and all(isinstance(entry, Mapping) for entry in output):
        if all("label" in entry for entry in output):
            return _from_pipeline(output)
        if len(output) > 1:
            raise InputError(f"these are the outputs for {len(output)} images; give one image's")
        [output] = output
    if not isinstance(output, Mapping):
        raise InputError(f"candidates must be {_EXPECTED}, not a {type(output).__name__}")
    if "segments_info" in output:
        return _from_segments(output.get("segmentation"), output["segments_info"])
    columns = {key: value for key, value in output.items() if value is not None}
    if "text_labels" in columns:
        columns["labels"] = columns["text_labels"]
    if not {"scores", "labels"} <= columns.keys() or not {"masks", "boxes"} & columns.keys():
        hint = "; post-process a model's raw output first" * any("logits" in str(key) for key in columns)
        raise InputError(f"candidates must be {_EXPECTED}; got the keys {list(columns)}{hint}")
    return columns


def _from_pipeline(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """transformers' `object-detection` and `image-segmentation` pipelines."""
    if any(entry.get("score") is None or not {"box", "mask"} & entry.keys() for entry in entries):
        raise InputError("each candidate in a list needs a `score`, a `label`, and a `mask` or a `box`")
    columns = {
        "scores": [entry["score"] for entry in entries],
        "labels": [entry["label"] for entry in entries],
    }
    if all("mask" in entry for entry in entries):
        return columns | {"masks": [entry["mask"] for entry in entries]}
    corners = ("xmin", "ymin", "xmax", "ymax")
    boxes = (entry.get("box") for entry in entries)
    return columns | {"boxes": [[b[c] for c in corners] if isinstance(b, Mapping) else b for b in boxes]}


def _from_segments(segmentation: Any, segments: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """transformers' instance and panoptic post-processing: a map of segment ids, or a stack of masks."""
    if isinstance(segmentation, list) and segments:
        raise InputError("post-process with return_binary_maps=True, not return_coco_annotation=True")
    maps = to_numpy(segmentation, "segmentation") if segments else np.zeros((0, 0, 0))
    if maps.ndim == 2:
        segments = list({segment["id"]: segment for segment in segments}.values())  # Fused ones share an id.
    return {
        "scores": [segment["score"] for segment in segments],
        "labels": [segment["label_id"] for segment in segments],
        "masks": [maps == segment["id"] for segment in segments] if maps.ndim == 2 else maps,
    }
