"""Equations 2.6 and 2.9: the ordered set of instantiations that best explains a scene's edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numba
import numpy as np

from lsegment.structures import Cells, Mask, Size

_LEAST_GAIN = 1e-6


class Patch(NamedTuple):
    """One instantiation on a lattice."""

    origin: tuple[int, int]
    """x, y of its first point."""
    ratios: np.ndarray
    """Each point's term of equation 2.4; NaN off the support."""


@dataclass(frozen=True, eq=False)
class Supports:
    """H instantiations on one lattice, which is cut into cells that the same supports cover."""

    offsets: np.ndarray
    """(H + 1,) Support h is the cells `members[offsets[h]:offsets[h + 1]]`."""
    members: np.ndarray
    ratios: np.ndarray
    """Beside `members`: that instantiation's log ratio in that cell."""

    @classmethod
    def of(cls, patches: Sequence[Patch], size: Size) -> "Supports":
        inside = [~np.isnan(patch.ratios) for patch in patches]
        masks = [Mask.from_array(own, size, p.origin) for p, own in zip(patches, inside, strict=True)]
        cells = Cells.cut(masks, size)
        cell_map, sums = cells.to_map(), [np.zeros(0)]
        for h, (((x, y), ratios), own) in enumerate(zip(patches, inside, strict=True)):
            under = cell_map[y : y + own.shape[0], x : x + own.shape[1]]
            sums.append(np.bincount(under[own], ratios[own])[cells.of(h)])
        return cls(cells.offsets, cells.members, np.concatenate(sums).astype(np.float32))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"supports.{field.name}": getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Supports":
        return cls(*(arrays[f"supports.{field.name}"] for field in fields(cls)))


def search(supports: Supports, log_priors: np.ndarray, rivals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen instantiations from front to back, and each one's gain.

    `rivals` (H, H) says which two may not both be chosen; its diagonal is true. A `log_prior` of -inf bars
    one. Objects are added greedily, each at its best depth. When no addition gains, each is taken out in turn
    and the best of all, or none, is put in its stead, until no such move gains.

    The gain of a chosen one is what the log posterior would lose without it. That of another is what adding
    it at its best depth would bring, even if a rival bars it.
    """
    cells = int(supports.members.max(initial=-1)) + 1

    def insertions(chosen: list[int]) -> np.ndarray:
        order = np.array(chosen, dtype=np.int64)
        return (
            _insertions(supports.offsets, supports.members, supports.ratios, order, cells)
            + log_priors[:, None]
        )

    def best_addition(chosen: list[int], gains: np.ndarray) -> tuple[float, list[int]]:
        gains = np.where(rivals[chosen].any(axis=0, keepdims=True).T, -np.inf, gains)
        h, depth = divmod(int(gains.argmax()), len(chosen) + 1)
        return (
            (gains[h, depth], [*chosen[:depth], h, *chosen[depth:]]) if gains[h, depth] > 0 else (0, chosen)
        )

    chosen: list[int] = []
    while len(log_priors):
        added = insertions(chosen)
        gain, better = best_addition(chosen, added)
        gains = added.max(axis=1)
        for depth, h in enumerate(chosen if gain <= _LEAST_GAIN else []):
            others = chosen[:depth] + chosen[depth + 1 :]
            instead = insertions(others)
            gains[h] = instead[h, depth]
            regained, changed = best_addition(others, instead)
            if regained - gains[h] > gain:
                gain, better = regained - gains[h], changed
        if gain <= _LEAST_GAIN:
            return np.array(chosen, dtype=np.int64), gains
        chosen = better
    return np.zeros(0, dtype=np.int64), np.zeros(0)


@numba.njit(cache=True)
def _insertions(
    offsets: np.ndarray, members: np.ndarray, ratios: np.ndarray, chosen: np.ndarray, cells: int
) -> np.ndarray:
    """(H, K + 1) The change in equation 2.6's logarithm if h is put behind the first k of the chosen."""
    depths, shown = np.full(cells, len(chosen)), np.zeros(cells)
    for depth in range(len(chosen) - 1, -1, -1):
        for k in range(offsets[chosen[depth]], offsets[chosen[depth] + 1]):
            depths[members[k]], shown[members[k]] = depth, ratios[k]
    changes = np.zeros((len(offsets) - 1, len(chosen) + 1))
    for h in range(len(changes)):
        for k in range(offsets[h], offsets[h + 1]):
            changes[h, depths[members[k]]] += ratios[k] - shown[members[k]]
        for depth in range(len(chosen) - 1, -1, -1):
            changes[h, depth] += changes[h, depth + 1]
    return changes
