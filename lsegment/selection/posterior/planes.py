"""The refiner's input: each candidate's surroundings, drawn on a small grid over its window."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from torch import Tensor

from lsegment.selection.posterior import raster
from lsegment.selection.posterior.likelihoods import CLASS_MAPS, FREE_MAPS, ImageLikelihoods
from lsegment.selection.posterior.raster import Window
from lsegment.structures import Detections, Mask
from lsegment.structures.boxes import box_iou

SIDE = 32
DRAWN_PLANES = 15
PLANES = DRAWN_PLANES + FREE_MAPS + CLASS_MAPS
COLOUR_PLANES = slice(10, 13)
SCALARS = 8
MASK_IOU_SCALARS = slice(6, 8)
DETAIL = 640
"""A window is read at no more than this many pixels a side."""
NEIGHBOURS = 32


@dataclass(frozen=True)
class Sheets:
    """Of n candidates."""

    planes: Tensor
    """(n, PLANES, SIDE, SIDE)"""
    scalars: Tensor
    windows: list[Window]
    softened: list[np.ndarray]
    """Each mask over its window, in full detail, with its edge blurred: from -1 outside to 1 inside."""


def window_of(mask: Mask, box: np.ndarray) -> Window:
    """Around the box and the mask, less the mask's farthest islands, with a margin. Never empty."""
    low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    if mask.area:
        columns, rows = raster.grid(mask.extent, (128, 128))
        pixels = raster.sample(mask, columns, rows)
        for axis, places in enumerate((columns, rows)):
            mass = pixels.sum(axis).cumsum()
            first, last = places[np.searchsorted(mass, [0.02 * mass[-1], 0.98 * mass[-1]])]
            low[axis], high[axis] = min(low[axis], first), max(high[axis], last + 1)
    margin, limit = 0.1 * (high - low) + 3, np.array(mask.size[::-1])
    start = np.floor(low - margin).clip(0, limit - 1).astype(int)
    x1, y1 = np.ceil(high + margin).clip(start + 1, limit).astype(int).tolist()
    return int(start[0]), int(start[1]), x1, y1


def _colour_likelihood(colours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The log density of each colour under a Gaussian fitted to the weighted ones."""
    weights = weights.ravel() / (weights.sum() + 1e-3)
    centred = colours - weights @ colours
    covariance = (centred.T * weights) @ centred + 0.01 * np.eye(3)
    distances = (centred @ np.linalg.inv(covariance) * centred).sum(1)
    return np.asarray(-(distances + np.linalg.slogdet(covariance)[1]) / 2).reshape(SIDE, SIDE)


class Draughtsman:
    """Draws the sheets of one image's candidates."""

    def __init__(
        self, pixels: np.ndarray, found: Detections, labels: np.ndarray, likelihoods: ImageLikelihoods | None
    ) -> None:
        self.image, self.found, self.labels = Image.fromarray(pixels), found, labels
        self.likelihoods, self.scores = likelihoods, found.scores.clip(0, 1).astype(np.float32)
        self.iou, self.areas = raster.ious(raster.intersections(found.masks)), found.areas
        self.extents = raster.extents(found.masks)

    def draw(self, which: np.ndarray) -> Sheets:
        windows = [window_of(self.found.masks[i], self.found.boxes_xyxy[i]) for i in which]
        planes, softened = np.zeros((len(which), PLANES, SIDE, SIDE), dtype=np.float32), []
        for i, window, into in zip(which, windows, planes, strict=True):
            shape = (min(window[3] - window[1], DETAIL), min(window[2] - window[0], DETAIL))
            own = raster.sample(self.found.masks[i], *raster.grid(window, shape)).astype(np.float32)
            blur = [2 * max(round(side / SIDE / 2), 1) + 1 for side in shape]
            softened.append(own + ndimage.uniform_filter(own, blur, mode="nearest") - 1)
            into[0] = 2 * np.asarray(Image.fromarray(own).resize((SIDE, SIDE), Image.Resampling.BOX)) - 1
            into[1:4] = self._box(i, window)
            into[4:10] = self._others(i, window)
            into[10:DRAWN_PLANES] = self._colours(window, (into[0] + 1) / 2, (into[1] + 1.1) / 2)
        if self.likelihoods:
            planes[:, DRAWN_PLANES:] = self._maps(self.likelihoods, which, windows)
        return Sheets(torch.from_numpy(planes), torch.from_numpy(self._scalars(which)), windows, softened)

    def _box(self, i: int, window: Window) -> list[np.ndarray]:
        box = self.found.boxes_xyxy[i]
        middle, half = (box[:2] + box[2:]) / 2, np.maximum(box[2:] - box[:2], 1) / 2
        x, y = np.meshgrid(
            *((raster.centres(window[k], window[k + 2], SIDE) - middle[k]) / half[k] for k in range(2))
        )
        return [np.tanh(8 * (1 - np.maximum(abs(x), abs(y)))), np.hypot(x, y).clip(0, 3) - 1, y.clip(-2, 2)]

    def _others(self, i: int, window: Window) -> np.ndarray:
        """The vote of duplicates; cover by smaller and larger objects of this class and others, and by better."""
        near = box_iou(self.extents, np.array(window)) * self.scores
        near[i] = 0
        others = np.argsort(-near, kind="stable")[: min(NEIGHBOURS, np.count_nonzero(near))]
        places = raster.grid(window, (2 * SIDE, 2 * SIDE))
        fine = np.array([raster.sample(self.found.masks[j], *places) for j in others], dtype=np.uint8)
        fine = fine.reshape(-1, 2 * SIDE, 2 * SIDE)
        fine = fine[:, ::2] + fine[:, 1::2]
        cover = (fine[..., ::2] + fine[..., 1::2]).astype(np.float32) / 4

        scores, iou = self.scores[others], self.iou[i, others]
        same = self.found.category_ids[others] == self.found.category_ids[i]
        smaller, votes = self.areas[others] < self.areas[i], scores * same * iou
        kinds = [2 * scores * (same == a) * (smaller == b) for a in (True, False) for b in (True, False)]
        weights = (np.array([*kinds, scores > self.scores[i]]) * (iou <= 0.5)).astype(np.float32)
        vote = np.tensordot(votes, 2 * cover - 1, 1) / (votes.sum() + 0.3)
        return np.concatenate([vote[None], (weights[..., None, None] * cover).max(1, initial=0)])

    def _colours(self, window: Window, mask: np.ndarray, box: np.ndarray) -> list[np.ndarray]:
        crop = self.image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, window, reducing_gap=3)
        colours = np.asarray(crop, dtype=np.float32).reshape(-1, 3) / 64
        colours -= colours.mean(0)
        inside, outside = _colour_likelihood(colours, mask * box), _colour_likelihood(colours, 1 - mask)
        return [*colours.T.reshape(3, SIDE, SIDE), 2 * np.tanh((inside - outside) / 4), inside.clip(-12) / 4]

    def _maps(self, likelihoods: ImageLikelihoods, which: np.ndarray, windows: list[Window]) -> np.ndarray:
        corners = 2 * np.array(windows) / np.tile(self.found.size[::-1], 2) - 1
        places = [
            np.stack(np.meshgrid(raster.centres(x0, x1, SIDE), raster.centres(y0, y1, SIDE)), -1)
            for x0, y0, x1, y1 in corners
        ]
        maps = likelihoods.maps(self.found[which], self.labels[which])
        where = torch.from_numpy(np.array(places, dtype=np.float32))
        return F.grid_sample(maps, where, padding_mode="border", align_corners=False).numpy()

    def _scalars(self, which: np.ndarray) -> np.ndarray:
        boxes, quality = self.found.boxes_xyxy[which], self.found.mask_iou
        sides, gaps = np.maximum(boxes[:, 2:] - boxes[:, :2], 1), abs(self.extents[which] - boxes)
        columns = [
            *(np.log(sides).T.clip(0, 6.5) - 4),
            2 * self.areas[which] / sides.prod(1) - 1,
            np.log(gaps.mean(1) + 0.05) / 2,
            np.log((gaps / np.tile(sides, 2)).max(1) + 0.01) / 2 + 1,
            2 * self.scores[which] - 1,
            np.zeros(len(which)) if quality is None else 8 * (quality[which] - 0.85),
            np.full(len(which), quality is not None),
        ]
        return np.stack(columns, axis=1).clip(-4, 4).astype(np.float32)
