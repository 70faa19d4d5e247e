"""COCO's three spellings of a mask: polygons, RLE counts, and RLE counts as a string."""

from typing import Any

import numba
import numpy as np
from pycocotools import mask as coco_mask

from lsegment.datasets.values import whole
from lsegment.structures import Mask, Size


def parse_mask(segmentation: Any, size: Size) -> Mask:
    if isinstance(segmentation, list):
        return _from_polygons(segmentation, size)
    if not isinstance(segmentation, dict) or not {"size", "counts"} <= segmentation.keys():
        raise ValueError("a segmentation must be a list of polygons, or an RLE with size and counts")
    height, width = map(whole, segmentation["size"])
    if (height, width) != size:
        raise ValueError(f"a mask is {width}x{height} but the image is {size[1]}x{size[0]}")
    counts = segmentation["counts"]
    return Mask.from_counts(_expand(counts.encode()) if isinstance(counts, str) else counts, size)


def format_mask(mask: Mask) -> dict[str, Any]:
    """As a compressed RLE."""
    size = list(mask.size)
    packed = coco_mask.frPyObjects({"size": size, "counts": mask.counts()}, *size)
    return {"size": size, "counts": packed["counts"].decode()}


def _from_polygons(polygons: list[Any], size: Size) -> Mask:
    is_points = len(polygons) > 2 and all(isinstance(part, list) and len(part) == 2 for part in polygons)
    if is_points or (polygons and not isinstance(polygons[0], list)):
        polygons = [polygons]
    points = [np.asarray(polygon, dtype=np.float64).ravel() for polygon in polygons]
    # pycocotools walks every edge pixel by pixel, however far outside the image it goes.
    if not all((np.abs(polygon) <= 100 * max(*size, 1000)).all() for polygon in points):
        raise ValueError("a polygon has a point that is not a number, or is very far outside the image")
    drawable = [polygon[: len(polygon) // 2 * 2].tolist() for polygon in points if len(polygon) >= 6]
    if not drawable:
        return Mask.from_counts([size[0] * size[1]], size)
    return Mask.from_counts(_expand(coco_mask.merge(coco_mask.frPyObjects(drawable, *size))["counts"]), size)


@numba.njit(cache=True)
def _expand(text: bytes) -> np.ndarray:
    """The counts in a compressed RLE. pycocotools can only turn one into a whole image.

    A number is little-endian groups of 5 bits, one character each from "0" up; bit 5 says that another
    group follows, and the last group's top bit is the sign. From the fourth on, a number is the
    difference from the count two before.
    """
    counts, count, number, shift = np.empty(len(text), dtype=np.int64), 0, 0, 0
    for character in text:
        group = character - 48
        if not 0 <= group < 64 or shift > 40:
            raise ValueError("a mask's counts are not a compressed RLE")
        number, shift = number | (group & 31) << shift, shift + 5
        if group < 32:
            counts[count] = number - (group >> 4 << shift) + (counts[count - 2] if count > 2 else 0)
            count, number, shift = count + 1, 0, 0
    if shift or not count:
        raise ValueError("a mask's counts are not a compressed RLE")
    return counts[:count]
