"""Paired bootstrap intervals for a difference in PQ."""

from dataclasses import dataclass

import numpy as np

from lsegment.evaluation.pq import mean_pq

RESAMPLES = 2000


@dataclass(frozen=True)
class Difference:
    """PQ as fractions. `low` and `high` bound the 95% percentile interval of `second - first`."""

    first: float
    second: float
    low: float
    high: float

    @property
    def change(self) -> float:
        return self.second - self.first


class PairedBootstrap:
    """From two results' counts (units, categories, 4). A unit is an image, or images that belong together."""

    def __init__(self, first: np.ndarray, second: np.ndarray, seed: int = 0) -> None:
        units = len(first)
        draws = np.random.default_rng(seed).multinomial(units, np.full(units, 1 / units), RESAMPLES)
        self._totals = (first.sum(axis=0), second.sum(axis=0))
        self._resampled = (np.tensordot(draws, first, 1), np.tensordot(draws, second, 1))

    def over(self, classes: np.ndarray) -> Difference:
        """For the mean PQ of the classes that a boolean array picks. Resamples without any of them are left out."""
        first, second = (counts[:, classes] for counts in self._resampled)
        changes = (mean_pq(second) - mean_pq(first))[(first + second).any(axis=(1, 2))]
        low, high = np.quantile(changes, [0.025, 0.975]).tolist() if len(changes) else (0.0, 0.0)
        before, after = (float(mean_pq(totals[classes])) for totals in self._totals)
        return Difference(before, after, low, high)
