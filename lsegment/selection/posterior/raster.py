"""Masks read straight from their runs, so that memory does not grow with the image."""

from collections.abc import Sequence

import numba
import numpy as np

from lsegment.structures import Mask, Size

Window = tuple[int, int, int, int]
"""Half-open x0, y0, x1, y1."""
COVERAGE_SAMPLES = 256


def centres(start: float, end: float, count: int) -> np.ndarray:
    """Of `count` equal parts of an interval."""
    return start + (np.arange(count) + 0.5) * ((end - start) / count)


def grid(window: Window, shape: Size) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the rows of the pixels that stand for the window at this shape."""
    x0, y0, x1, y1 = window
    return centres(x0, x1, shape[1]).astype(np.int64), centres(y0, y1, shape[0]).astype(np.int64)


def sample(mask: Mask, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`mask.to_array()[rows][:, columns]`, for ascending rows."""
    return _sample(np.ascontiguousarray(mask.runs), mask.size[0], columns, rows)


@numba.njit(cache=True)
def _sample(runs: np.ndarray, height: int, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    values = np.zeros((len(rows), len(columns)), dtype=np.bool_)
    for x, column in enumerate(columns):
        run = np.searchsorted(runs[:, 1], column * height, side="right")
        for y, row in enumerate(rows):
            pixel = column * height + row
            while run < len(runs) and runs[run, 1] <= pixel:
                run += 1
            values[y, x] = run < len(runs) and runs[run, 0] <= pixel
    return values


def intersections(masks: Sequence[Mask]) -> np.ndarray:
    """(N, N) float32 shared pixels. The diagonal holds the areas."""
    runs = np.concatenate([np.zeros((0, 2), dtype=np.int32), *(mask.runs for mask in masks)])
    return _intersections(runs, np.cumsum([0, *(len(mask.runs) for mask in masks)]))


@numba.njit(cache=True)
def _intersections(runs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    count = len(offsets) - 1
    shared = np.zeros((count, count), dtype=np.float32)
    for i in range(count):
        for j in range(i, count):
            a, b, total = offsets[i], offsets[j], 0
            while a < offsets[i + 1] and b < offsets[j + 1]:
                total += max(min(runs[a, 1], runs[b, 1]) - max(runs[a, 0], runs[b, 0]), 0)
                if runs[a, 1] < runs[b, 1]:
                    a += 1
                else:
                    b += 1
            shared[i, j] = shared[j, i] = total
    return shared


def ious(shared: np.ndarray) -> np.ndarray:
    """From `intersections`, with a diagonal of 0."""
    areas = shared.diagonal()
    iou: np.ndarray = shared / np.maximum(areas[:, None] + areas - shared, 1)
    np.fill_diagonal(iou, 0)
    return iou


def extents(masks: Sequence[Mask]) -> np.ndarray:
    return np.array([mask.extent for mask in masks], dtype=np.float64).reshape(-1, 4)


def _shares(start: float, end: float, parts: int, length: int, patches: int) -> np.ndarray:
    """(patches, parts) The share of each patch of an axis that each part of an interval covers."""
    edges, borders = np.linspace(start, end, parts + 1) * (patches / length), np.arange(patches)[:, None]
    shares = np.minimum(edges[1:], borders + 1) - np.maximum(edges[:-1], borders)
    return np.asarray(shares.clip(0), dtype=np.float32)


def patch_coverage(masks: Sequence[Mask], shape: Size) -> np.ndarray:
    """(N, rows * columns) The share of each patch of a grid over the image that each mask covers."""
    covered = np.zeros((len(masks), *shape), dtype=np.float32)
    for into, mask in zip(covered, masks, strict=True):
        if mask.area:
            x0, y0, x1, y1 = mask.extent
            height, width = min(y1 - y0, COVERAGE_SAMPLES), min(x1 - x0, COVERAGE_SAMPLES)
            into[:] = (
                _shares(y0, y1, height, mask.size[0], shape[0])
                @ sample(mask, *grid(mask.extent, (height, width))).astype(np.float32)
                @ _shares(x0, x1, width, mask.size[1], shape[1]).T
            )
    return covered.reshape(len(masks), shape[0] * shape[1])


def box_coverage(boxes: np.ndarray, size: Size, shape: Size) -> np.ndarray:
    """Like `patch_coverage`, for xyxy boxes in an image of this size."""
    covered = [
        _shares(y0, y1, 1, size[0], shape[0]) * _shares(x0, x1, 1, size[1], shape[1]).T
        for x0, y0, x1, y1 in boxes.tolist()
    ]
    return np.array(covered, dtype=np.float32).reshape(len(boxes), shape[0] * shape[1])
