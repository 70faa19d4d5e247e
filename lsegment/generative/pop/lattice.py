"""One image's edges, on a lattice that all of its objects share, and templates placed on it."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lsegment.generative.pop.configuration import Patch
from lsegment.generative.pop.edges import UNSEEN, edge_features, resample
from lsegment.generative.pop.patchwork import SILHOUETTE, log_ratios
from lsegment.generative.pop.settings import PopTrainingSettings
from lsegment.structures import Mask, Size

MAX_POINTS = 2_000_000


def _points_in(low: float, high: float, count: int) -> tuple[int, int]:
    """Of `count` points, the range whose centres lie between these bounds."""
    first = min(max(math.ceil(low - 0.5), 0), count)
    return first, min(max(math.ceil(high - 0.5), first), count)


@dataclass(frozen=True, eq=False)
class Lattice:
    """A *frame* is the square, in the image's pixels, of an object's window."""

    edges: np.ndarray
    zoom: np.ndarray
    """(4,) Points to a pixel, along x, y, x, y."""

    @classmethod
    def of(cls, grey: np.ndarray, zoom: float, contrast: float) -> "Lattice":
        """`zoom` is lowered if the lattice would be too large."""
        height, width = grey.shape
        zoom = min(zoom, math.sqrt(MAX_POINTS / grey.size))
        rows, columns = max(round(height * zoom), 1), max(round(width * zoom), 1)
        resized = resample(grey, np.array([0, 0, width, height]), (rows, columns))
        return cls(edge_features(resized, contrast), np.array([columns / width, rows / height] * 2))

    @property
    def size(self) -> Size:
        return (self.edges.shape[0], self.edges.shape[1])

    def hiding(self, patches: list[Patch]) -> "Lattice":
        """With these supports unseen."""
        edges = self.edges.copy()
        for (x, y), ratios in patches:
            edges[y : y + ratios.shape[0], x : x + ratios.shape[1]][~np.isnan(ratios)] = UNSEEN
        return Lattice(edges, self.zoom)

    def window(self, frame_xyxy: np.ndarray, side: int) -> np.ndarray:
        """(side, side) The nearest point's features for each place in the frame."""
        x0, y0, x1, y1 = (frame_xyxy * self.zoom).tolist()
        centres = (np.arange(side) + 0.5) / side
        rows, columns = np.floor([y0 + centres * (y1 - y0), x0 + centres * (x1 - x0)]).astype(np.int64)
        window = self.edges.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
        window[(rows < 0) | (rows >= self.size[0])] = UNSEEN
        window[:, (columns < 0) | (columns >= self.size[1])] = UNSEEN
        return window

    def place(self, canvas: np.ndarray, frame_xyxy: np.ndarray, settings: PopTrainingSettings) -> Patch:
        """An instantiated template, stretched over the frame, against this lattice's edges."""
        x0, y0, x1, y1 = (frame_xyxy * self.zoom).tolist()
        (top, bottom), (left, right) = _points_in(y0, y1, self.size[0]), _points_in(x0, x1, self.size[1])
        rows, columns = (
            np.minimum((np.arange(first, end) + 0.5 - low) * len(canvas) / (high - low), len(canvas) - 1)
            for first, end, low, high in ((top, bottom, y0, y1), (left, right, x0, x1))
        )
        edges = np.ascontiguousarray(self.edges[top:bottom, left:right])
        places = rows.astype(np.int64), columns.astype(np.int64)
        return Patch((left, top), log_ratios(edges, canvas, *places, settings.background, settings.rho))


def silhouette(canvas: np.ndarray, frame_xyxy: np.ndarray, size: Size) -> Mask:
    """An instantiated template's whole mask, in the image's pixels."""
    x0, y0, x1, y1 = frame_xyxy.tolist()
    (top, bottom), (left, right) = _points_in(y0, y1, size[0]), _points_in(x0, x1, size[1])
    if top == bottom or left == right:
        return Mask.from_array(np.zeros((0, 0), dtype=bool), size)
    extent = (np.array([left - x0, top - y0, right - x0, bottom - y0]) * len(canvas) / (x1 - x0)).tolist()
    stretched = Image.fromarray(canvas[..., SILHOUETTE]).transform(
        (right - left, bottom - top), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    return Mask.from_array(np.asarray(stretched) >= 0.5, size, (left, top))
