"""How good whole masks and an occlusion order are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from lsegment.structures import Amodal, Cells, Mask

MATCH_IOU = 0.5


class AmodalCounts(NamedTuple):
    """Counts of different images merge by addition."""

    objects: int
    iou: float
    """Summed over the true objects. One that nothing matches adds 0."""
    pairs: int
    """Of true objects, one of which hides the other."""
    pairs_right: int
    """Both are matched, and in that order."""


def count_amodal(truth: Amodal, front_to_back: Sequence[Mask]) -> AmodalCounts:
    """Masks are matched one to one for the highest sum of IoU, whatever their labels."""
    count = len(truth)
    shared = Cells.cut([*truth.whole, *front_to_back], truth.size).intersections()
    areas, common = shared.diagonal(), shared[:count, count:]
    ious = common / np.maximum(areas[:count, None] + areas[count:] - common, 1)
    ious[ious <= MATCH_IOU] = 0
    true, predicted = linear_sum_assignment(ious, maximize=True)
    places = np.full(count, np.nan)
    places[true] = np.where(ious[true, predicted] > 0, predicted, np.nan)
    right = truth.hides & (places[:, None] < places)
    return AmodalCounts(count, float(ious[true, predicted].sum()), int(truth.hides.sum()), int(right.sum()))
