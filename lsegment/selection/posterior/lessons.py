"""What the refiner and the scorer learn from: candidates paired with the truth, and disguised.

Users bring other detectors. So candidates are also shown with warped scores, cut at a threshold,
without `mask_iou`, and with masks that are already right.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lsegment.selection.posterior import raster
from lsegment.selection.posterior.planes import SIDE, Draughtsman
from lsegment.structures import VOID, Categories, Detections, Mask, Panoptic
from lsegment.structures.boxes import box_iou

PAIRED_ABOVE = 0.35
"""The mean of mask and box IoU above which the refiner is taught to turn a candidate into a true mask."""


@dataclass(frozen=True)
class Truth:
    panoptic: Panoptic
    objects: np.ndarray
    """The segments that are things and not crowds."""

    @classmethod
    def of(cls, panoptic: Panoptic, things: Categories) -> "Truth":
        real = np.isin(panoptic.category_ids, things.ids) & ~panoptic.iscrowd & (panoptic.areas > 0)
        return cls(panoptic, np.flatnonzero(real))

    @property
    def masks(self) -> list[Mask]:
        return [self.panoptic.mask(k) for k in self.objects]

    @property
    def category_ids(self) -> np.ndarray:
        return np.asarray(self.panoptic.category_ids[self.objects])

    def compare(self, masks: Sequence[Mask], category_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """IoU (N, objects) as PQ takes it; and for each mask, whether PQ would excuse it if unmatched."""
        truth, count = self.panoptic, len(masks)
        shared = raster.intersections([*masks, *map(truth.mask, [*range(len(truth)), VOID])])
        areas, on_void, shared = shared.diagonal()[:count], shared[:count, -1], shared[:count, count:-1]
        iou = shared / np.maximum((areas - on_void)[:, None] + truth.areas - shared, 1)
        on_crowd = (shared * truth.iscrowd * (category_ids[:, None] == truth.category_ids)).sum(1)
        return iou[:, self.objects], on_void + on_crowd > areas / 2

    def matches(self, masks: Sequence[Mask], category_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each mask's IoU with the object that it matches, or 0; and whether PQ would count it at all."""
        iou, excused = self.compare(masks, category_ids)
        best = (iou * (iou > 0.5) * (category_ids[:, None] == self.category_ids)).max(1, initial=0)
        return best, (best > 0) | ~excused


def disguise(found: Detections, rng: np.random.Generator) -> tuple[np.ndarray, Detections]:
    """As another detector might report these candidates. Returns the positions of those that remain."""
    scores = found.scores.clip(0, 1)
    remain = np.flatnonzero(scores >= rng.choice([0, 0, 0, 0.3, 0.5, 0.7]))
    power = 3 ** rng.uniform(-1.1, 1.1) if rng.random() < 0.75 else 1
    changed = replace(found, scores=scores**power, mask_iou=found.mask_iou if rng.random() < 0.5 else None)
    return remain, changed[remain]


def perfected(found: Detections, truth: Truth, rng: np.random.Generator) -> Detections:
    """With true masks in place of those that match, and boxes that are tight or nearly so."""
    iou, _ = truth.compare(found.masks, found.category_ids)
    true_masks = truth.masks
    masks = [
        true_masks[row.argmax()] if row.max(initial=0) > 0.5 else mask
        for row, mask in zip(iou, found.masks, strict=True)
    ]
    boxes = raster.extents(masks)
    boxes += rng.normal(0, rng.choice([0, 0, 0.01]), boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return replace(found, masks=tuple(masks), boxes_xyxy=boxes, mask_iou=None)


def refiner_lessons(draughtsman: Draughtsman, truth: Truth, rarity: np.ndarray) -> list[Tensor] | None:
    """Planes, scalars, softened masks, targets (-1 on void) and weights. `rarity` is of each true object."""
    found = draughtsman.found
    if not len(found) or not len(truth.objects):
        return None
    iou, _ = truth.compare(found.masks, found.category_ids)
    fit = (iou + box_iou(found.boxes_xyxy[:, None], raster.extents(truth.masks))) / 2
    fit *= np.where(found.category_ids[:, None] == truth.category_ids, 1, 0.6)
    which = np.flatnonzero(fit.max(1) > PAIRED_ABOVE)
    if not len(which):
        return None
    paired, sheets = fit[which].argmax(1), draughtsman.draw(which)
    # An object's candidates share its weight, and those that are likely to be kept get most of it.
    weights = draughtsman.scores[which] ** 2 + 0.02
    weights = weights / (np.bincount(paired, weights)[paired] + 0.3) * rarity[paired]

    shape, void, true_masks = (2 * SIDE, 2 * SIDE), truth.panoptic.mask(VOID), truth.masks
    softened, targets = [], []
    for window, detailed, k in zip(sheets.windows, sheets.softened, paired, strict=True):
        columns, rows = raster.grid((0, 0, detailed.shape[1], detailed.shape[0]), shape)
        softened.append(detailed[rows[:, None], columns])
        places = raster.grid(window, shape)
        targets.append(raster.sample(true_masks[k], *places).astype(np.int8) - raster.sample(void, *places))
    arrays = (np.array(softened, dtype=np.float16), np.array(targets), weights.astype(np.float32))
    return [sheets.planes.half(), sheets.scalars, *map(torch.from_numpy, arrays)]
