"""The whole reconstruction of algorithm 2, and what one object sees of the image through it."""

import math
from collections.abc import Sequence

import numba
import numpy as np
from scipy import ndimage

from lsegment.generative.decoder.fits import Patch, View
from lsegment.selection.base import NOBODY

VIEW_MARGIN = 1.3
"""A view's side, in frame sides."""
MOST_VIEW_SIDE = 128
LIT = 0.02
"""A pixel with less of the image's highest energy is taken as black in its `brightness`."""
UNEXPLAINED = 0.75
"""A pixel that no object covers is taken as this well explained by some object not yet found."""
OUTLINE = 2
"""...unless it is within this many pixels of a dark one: outlines would shrink if leaving them out were cheap."""
DARK = 0.001
LEAST_BLACK = 0.2
"""The share of dark pixels in an image that DSA can explain."""
WELL_EXPLAINED = 0.15
"""A pixel that another object fits within this share of the brightness is hidden by it, or tells nothing."""


class Canvas:
    """Keeps the first two objects at each pixel, so that any one can be lifted off."""

    def __init__(self, image: np.ndarray, leniency: float = 0) -> None:
        self.image, self.leniency = np.ascontiguousarray(image), leniency
        energy = np.einsum("hwc,hwc->hw", image, image, dtype=np.float32) / 255**2
        lit = energy[energy > LIT * energy.max()]
        self.brightness = math.sqrt(lit.mean()) if len(lit) else 1.0
        self.is_on_black = bool((energy <= DARK * energy.max()).mean() > LEAST_BLACK)
        self.is_inner = ndimage.minimum_filter(energy > DARK * energy.max(), 2 * OUTLINE + 1)
        self.blank = _errors(self.image, np.zeros_like(self.image), 0, 0, leniency)
        """The error of black at each pixel."""
        self.paint([])

    def paint(self, front_to_back: Sequence[Patch]) -> None:
        self.owners = np.full((2, *self.blank.shape), NOBODY, dtype=np.int16)
        self.colours = np.zeros((2, *self.image.shape), dtype=np.uint8)
        self.errors = self.blank.copy()
        for place, patch in reversed(list(enumerate(front_to_back))):
            owners, colours = self.owners[(..., *patch.window)], self.colours[(slice(None), *patch.window)]
            for layers, new, where in (
                (owners, place, patch.support),
                (colours, patch.colours, patch.support[..., None]),
            ):
                np.copyto(layers[1], layers[0], where=where)
                np.copyto(layers[0], new, where=where)
            np.copyto(self.errors[patch.window], self.errors_of(patch), where=patch.support)

    def errors_of(self, patch: Patch) -> np.ndarray:
        return _errors(self.image, patch.colours.copy(), patch.left, patch.top, self.leniency)

    def view(self, frame: np.ndarray, lifted: int = NOBODY, box: np.ndarray | None = None) -> View:
        """Around a frame, as if the object at place `lifted` were not there. Nothing outside `box` attracts it."""
        x, y, side, _ = frame.tolist()
        stride = math.ceil(VIEW_MARGIN * side / MOST_VIEW_SIDE)
        count = math.ceil(VIEW_MARGIN * side / stride) + 2
        left, top = (round(centre - count * stride / 2) for centre in (x, y))
        xs, ys = (start + stride * np.arange(count) for start in (left, top))
        box = np.array([-np.inf, -np.inf, np.inf, np.inf]) if box is None else box
        planes, tint = _view(
            self.image, self.is_inner, self.owners, self.colours, lifted, xs, ys, box, self.brightness
        )
        return View(planes, left + (1 - stride) / 2, top + (1 - stride) / 2, stride, tint)


@numba.njit(cache=True)
def _errors(image: np.ndarray, colours: np.ndarray, left: int, top: int, leniency: float) -> np.ndarray:
    """Squared errors. The share `leniency` is taken from the range of a pixel and its four neighbours instead."""
    height, width = image.shape[:2]
    errors = np.zeros(colours.shape[:2], dtype=np.float32)
    for row in range(colours.shape[0]):
        for column in range(colours.shape[1]):
            y, x = top + row, left + column
            up, down = max(y - 1, 0), min(y + 1, height - 1)
            back, on = max(x - 1, 0), min(x + 1, width - 1)
            for c in range(3):
                drawn, seen = float(colours[row, column, c]), image[y, x, c]
                if drawn != seen:
                    near = (seen, image[up, x, c], image[down, x, c], image[y, back, c], image[y, on, c])
                    beyond = max(min(near) - drawn, drawn - max(near), 0.0)
                    errors[row, column] += (
                        leniency * beyond**2 + (1 - leniency) * (drawn - seen) ** 2
                    ) / 255**2
    return errors


@numba.njit(cache=True)
def _view(
    image: np.ndarray,
    is_inner: np.ndarray,
    owners: np.ndarray,
    colours: np.ndarray,
    lifted: int,
    xs: np.ndarray,
    ys: np.ndarray,
    box: np.ndarray,
    brightness: float,
) -> tuple[np.ndarray, np.ndarray]:
    count = len(xs)
    planes, tint = np.zeros((7, count, count), dtype=np.float32), np.zeros(3)
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            if not (0 <= y < image.shape[0] and 0 <= x < image.shape[1]):
                continue
            layer = int(owners[0, y, x] == lifted)
            is_covered, error = owners[layer, y, x] != NOBODY, 0.0
            in_box = box[0] - 1 <= x <= box[2] and box[1] - 1 <= y <= box[3]
            explained = UNEXPLAINED * is_inner[y, x] if in_box else 1.0
            for c in range(3):
                seen = image[y, x, c] / 255
                behind = colours[layer, y, x, c] / 255 if is_covered else explained * seen
                planes[c, row, column], planes[3 + c, row, column] = seen, behind
                error += (seen - behind) ** 2
            ratio = error / (WELL_EXPLAINED * brightness) ** 2
            planes[6, row, column] = weight = ratio**2 / (1 + ratio**2) if is_covered else 1.0
            centrality = max(1 - 10 * ((row / count - 0.5) ** 2 + (column / count - 0.5) ** 2), 0.0)
            for c in range(3):
                tint[c] += planes[c, row, column] * (weight + 1e-3) * centrality**2
    return planes, tint
