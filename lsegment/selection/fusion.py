"""From chosen, overlapping masks to one owner for each cell."""

import numba
import numpy as np

from lsegment.selection.base import NOBODY, Order
from lsegment.structures import Cells, Detections


def ranking(detections: Detections, cells: Cells, order: Order) -> np.ndarray:
    """Candidates from front to back. Ties go to the higher score, then to the earlier candidate."""
    if order == "score":
        return np.argsort(-detections.scores, kind="stable")
    if order == "small-first":
        return np.lexsort((-detections.scores, cells.mask_areas[: len(detections)]))
    if detections.occlusion is None:
        raise ValueError("ordering by occlusion needs occlusion scores")
    return np.lexsort((-detections.scores, -detections.occlusion))


def paint(cells: Cells, front_to_back: np.ndarray, overlap: float) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell to the first of these masks that covers it.

    As in panopticapi, a mask is skipped if more than `overlap` of it is already taken; so is one that
    would show no pixel. Returns each cell's owner, and for every mask the share of it that was taken when
    its turn came (NaN if it had no turn or is empty).
    """
    return _paint(cells.offsets, cells.members, cells.areas, front_to_back, float(overlap))


def shown(owners: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` candidates own a cell."""
    return np.bincount(owners + 1, minlength=count + 1)[1:] > 0


@numba.njit(cache=True)
def _paint(
    offsets: np.ndarray, members: np.ndarray, areas: np.ndarray, front_to_back: np.ndarray, overlap: float
) -> tuple[np.ndarray, np.ndarray]:
    owners = np.full(len(areas), NOBODY, dtype=np.int32)
    covered = np.full(len(offsets) - 1, np.nan)
    for i in front_to_back:
        area = taken = 0
        for cell in members[offsets[i] : offsets[i + 1]]:
            area += areas[cell]
            if owners[cell] != NOBODY:
                taken += areas[cell]
        if area == 0:
            continue
        covered[i] = taken / area
        if covered[i] <= overlap:
            for cell in members[offsets[i] : offsets[i + 1]]:
                if owners[cell] == NOBODY:
                    owners[cell] = i
    return owners, covered
