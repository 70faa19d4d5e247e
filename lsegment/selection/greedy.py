"""The greedy search of DSAM and MPPS (algorithms 5, 6, 8 and 9), over cells instead of a canvas.

The canvas shows, in each cell, the nearest candidate that was selected or made background, else black.
Adding a candidate changes only the cells in which it is the nearest, so its effect on the loss is a sum
over those. The search starts from the loss of the black canvas.
"""

import numba
import numpy as np

from lsegment.selection.base import Decision
from lsegment.selection.pixel_evidence import AS_BACKGROUND, AS_OBJECT, BLANK
from lsegment.structures import Cells

_SELECTED, _BACKGROUND = int(Decision.SELECTED), int(Decision.BACKGROUND)


def search(
    cells: Cells, errors: np.ndarray, costs: np.ndarray, turns: np.ndarray, front_to_back: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Decide the candidates in `turns`, in that order. `costs` (N, 2) is what each operation adds by itself.

    Returns the decisions, and (N, 2) the change in loss that selecting, or making background, would bring.
    """
    return _search(cells.offsets, cells.members, len(cells), errors, costs, turns, np.argsort(front_to_back))


@numba.njit(cache=True)
def _search(
    offsets: np.ndarray,
    members: np.ndarray,
    cell_count: int,
    errors: np.ndarray,
    costs: np.ndarray,
    turns: np.ndarray,
    depths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    count = len(depths)
    decisions = np.zeros(count, dtype=np.int8)
    changes = np.full((count, 2), np.nan)
    shown_depth = np.full(cell_count, count)
    shown_error = np.zeros(cell_count)
    for i in turns:
        as_object, as_background = costs[i, AS_OBJECT], costs[i, AS_BACKGROUND]
        for m in range(offsets[i], offsets[i + 1]):
            cell = members[m]
            if depths[i] < shown_depth[cell]:
                before = errors[m, BLANK] if shown_depth[cell] == count else shown_error[cell]
                as_object += errors[m, AS_OBJECT] - before
                as_background += errors[m, AS_BACKGROUND] - before
        changes[i, AS_OBJECT], changes[i, AS_BACKGROUND] = as_object, as_background
        if min(as_object, as_background) >= 0:  # Ties go to discarding, then to selection.
            continue
        operation = AS_OBJECT if as_object <= as_background else AS_BACKGROUND
        decisions[i] = _SELECTED if operation == AS_OBJECT else _BACKGROUND
        for m in range(offsets[i], offsets[i + 1]):
            if depths[i] < shown_depth[members[m]]:
                shown_depth[members[m]], shown_error[members[m]] = depths[i], errors[m, operation]
    return decisions, changes
