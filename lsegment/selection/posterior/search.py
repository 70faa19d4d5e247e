"""The decision: which candidates to keep, and who gets the cells that several of them cover."""

import numba
import numpy as np

from lsegment.selection.base import NOBODY


@numba.njit(cache=True)
def choose(
    turns: np.ndarray, shared: np.ndarray, category_ids: np.ndarray, overlap: float, rival_iou: float
) -> np.ndarray:
    """Keep each candidate in turn, unless it repeats those kept before it.

    `shared` is the masks' (N, N) intersections. Other classes only count through their IoU, because a tie
    lies on a person and a cup on a table.
    """
    kept = np.zeros(len(shared), dtype=np.bool_)
    for turn, i in enumerate(turns):
        covered, highest = 0.0, 0.0
        for j in turns[:turn]:
            if kept[j] and shared[i, j] > 0:
                covered += shared[i, j] * (category_ids[i] == category_ids[j])
                highest = max(highest, shared[i, j] / (shared[i, i] + shared[j, j] - shared[i, j]))
        kept[i] = shared[i, i] > 0 and min(covered / shared[i, i], 1) <= overlap and highest <= rival_iou
    return kept


@numba.njit(cache=True)
def settle(
    chosen: np.ndarray, offsets: np.ndarray, members: np.ndarray, claims: np.ndarray, cells: int
) -> np.ndarray:
    """Each cell's owner: the chosen mask with the highest claim on it, and of equals the first."""
    owners, best = np.full(cells, NOBODY, dtype=np.int32), np.full(cells, -1.0)
    for i in chosen:
        for entry in range(offsets[i], offsets[i + 1]):
            if claims[entry] > best[members[entry]]:
                owners[members[entry]], best[members[entry]] = i, claims[entry]
    return owners


@numba.njit(cache=True)
def expected_error(
    kept: np.ndarray,
    probability: np.ndarray,
    expected_iou: np.ndarray,
    shared: np.ndarray,
    copies: np.ndarray,
) -> float:
    """One minus the image's expected PQ, with all classes pooled; 0 where nothing is expected.

    A discarded candidate is a possible miss, as far as no kept mask stands for it. Its `copies` share that.
    """
    matched = size = 0.0
    winners = np.flatnonzero(kept)
    for i in range(len(kept)):
        if kept[i]:
            matched += expected_iou[i]
            size += (1 + probability[i]) / 2
            continue
        repeated = 0.0
        for j in winners:
            repeated = max(repeated, shared[i, j] / (shared[i, i] + shared[j, j] - shared[i, j]))
        size += probability[i] * max(1 - 2 * repeated, 0) / copies[i] / 2
    return 1 - matched / size if size else 0.0
