"""A run's PQ by group, by size and by class, each beside the baseline's."""

from dataclasses import dataclass

import numpy as np

from lsegment.evaluation.pq import FLOORS, FN, TP, groups, qualities
from lsegment.structures import Categories

CLASSES = 1500


@dataclass(frozen=True)
class Line:
    """Figures are fractions, and None where no class occurs."""

    name: str
    pq: float | None
    sq: float | None
    rq: float | None
    tp: int
    fp: int
    fn: int
    baseline: float | None

    @property
    def gain(self) -> float | None:
        return None if self.pq is None or self.baseline is None else self.pq - self.baseline


class Quality:
    """From counts (floors, categories, 4)."""

    def __init__(self, categories: Categories, own: np.ndarray, baseline: np.ndarray | None) -> None:
        self._own, self._baseline = own, np.zeros_like(own) if baseline is None else baseline
        self.groups = {name: self._line(name, 0, members) for name, members in groups(categories).items()}
        self.sizes = [
            self._line(f"≥ {floor} pixels" if floor else "any size", k, categories.isthing)
            for k, floor in enumerate(FLOORS)
        ]
        occurring = np.flatnonzero((own[0] + self._baseline[0]).any(axis=1))
        true_segments = own[0, occurring, TP] + own[0, occurring, FN]
        commonest = occurring[np.argsort(-true_segments, kind="stable")][:CLASSES]
        names = [category.name for category in categories]
        self.classes = [self._line(names[k], 0, np.array([k])) for k in commonest.tolist()]
        self.unlisted = len(occurring) - len(commonest)

    def _line(self, name: str, floor: int, classes: np.ndarray) -> Line:
        counts = self._own[floor, classes]
        own, baseline = qualities(counts), qualities(self._baseline[floor, classes])
        tp, fp, fn = counts[:, TP:].sum(axis=0).astype(int).tolist()
        return Line(
            name, _mean(own["pq"]), _mean(own["sq"]), _mean(own["rq"]), tp, fp, fn, _mean(baseline["pq"])
        )


def _mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
