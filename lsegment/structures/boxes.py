"""Boxes as x0, y0, x1, y1 in pixels."""

import numpy as np

from lsegment.structures.mask import Size


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of boxes (..., 4) that broadcast together; 0 between empty ones."""
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    first, second = ((box[..., 2:] - box[..., :2]).clip(0).prod(-1) for box in (a, b))
    return np.asarray(shared / np.maximum(first + second - shared, 1e-12))


def checked_boxes(boxes: np.ndarray, size: Size) -> np.ndarray:
    """A user's boxes, clipped to the image. Raises `ValueError` for those that are plainly in another form."""
    if len(backward := boxes[(boxes[:, 2:] < boxes[:, :2]).any(axis=1)]):
        raise ValueError(f"as x0, y0, x1, y1, the box {backward[0].tolist()} ends before it starts")
    if 0 < boxes.max(initial=0) < 2 and min(size) > 8 and (boxes % 1 != 0).any():
        raise ValueError(f"boxes must be in pixels, but all are below 2 in a {size[1]}x{size[0]} image")
    return np.clip(boxes, 0, [size[1], size[0]] * 2)
