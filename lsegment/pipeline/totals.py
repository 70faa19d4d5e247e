"""A run's figures, summed over the rows of its `images` table."""

from collections import Counter
from typing import Any

import numpy as np

from lsegment.evaluation.counting import accuracy
from lsegment.evaluation.pq import FLOORS, groups, summarise, unpack_counts
from lsegment.structures import Categories

LISTED_PROBLEMS = 5
_COUNTS = ["images", "ok", "failed", "scored", "fitted_on", "candidates", "selected"]
_COUNTS += ["without_candidates", "without_things"]


class Quality:
    """Of the selector or, with the prefix `baseline_`, of the baseline."""

    def __init__(self, categories: Categories, prefix: str = "") -> None:
        self.categories = categories
        self.columns = [prefix + name for name in ("pq_counts", "count_right", "labels_right")]
        self.pq_counts = np.zeros((len(FLOORS), len(categories), 4))
        self.scored = self.counted = self.count_right = self.labels_right = 0

    def add(self, row: dict[str, Any]) -> None:
        pq_counts, count_right, labels_right = (row[column] for column in self.columns)
        unpack_counts(pq_counts or (), self.categories, self.pq_counts)
        self.scored += pq_counts is not None
        self.counted += count_right is not None
        self.count_right += bool(count_right)
        self.labels_right += bool(labels_right)

    def summary(self) -> dict[str, Any]:
        pq, counting = summarise(self.pq_counts[0], self.categories), None
        if images := self.counted:
            right = {"count": self.count_right, "labels": self.labels_right}
            counting = {"images": images} | {name: accuracy(n, images) for name, n in right.items()}
        return {
            "pq": {g: pq[g] for g in groups(self.categories)} if self.scored else None,
            "counting": counting,
        }


class Totals:
    def __init__(self, categories: Categories, fitted: frozenset[str]) -> None:
        self.categories, self.fitted = categories, fitted
        self.own, self.baseline = Quality(categories), Quality(categories, "baseline_")
        self.columns = ["error", "candidates", "selected", "segments", "truth_error", "computed", "caveat"]
        self.columns += ["image_digest", "amodal_counts", *self.own.columns, *self.baseline.columns]
        self.counts: dict[str, int] = dict.fromkeys(_COUNTS, 0)
        self.segments: Counter[int] = Counter()
        self.computed: Counter[str] = Counter()
        self.caveats: Counter[str] = Counter()
        self.amodal: Counter[str] = Counter()
        self.errors: list[str] = []
        self.truth_errors: list[str] = []

    def add(self, row: dict[str, Any]) -> None:
        counts = self.counts
        counts["images"] += 1
        counts["failed" if row["error"] else "ok"] += 1
        counts["scored"] += row["pq_counts"] is not None
        counts["fitted_on"] += row["image_digest"] in self.fitted
        for column, lacking in (("candidates", "without_candidates"), ("selected", "without_things")):
            counts[column] += row[column] or 0
            counts[lacking] += row[column] == 0
        self.segments.update(segment["category_id"] for segment in row["segments"] or ())
        self.computed.update(row["computed"])
        self.caveats.update(filter(None, [row["caveat"]]))
        self.amodal.update(row["amodal_counts"])
        self.own.add(row)
        self.baseline.add(row)
        for problems, column in ((self.errors, "error"), (self.truth_errors, "truth_error")):
            if row[column] and len(problems) < LISTED_PROBLEMS:
                problems.append(row[column])

    def summary(self) -> dict[str, Any]:
        """The part of `run.json` that is known at the end."""
        segments: Counter[str] = Counter()
        for category_id, count in self.segments.items():
            segments[self.categories[category_id].name] += count
        return {
            "counts": {**self.counts, "segments": dict(segments), "computed": dict(self.computed)},
            **self.own.summary(),
            "baseline": self.baseline.summary() if self.baseline.scored else None,
            "amodal": self._amodal() if self.amodal["objects"] else None,
            "caveats": dict(self.caveats),
            "first_errors": self.errors,
            "first_truth_errors": self.truth_errors,
        }

    def _amodal(self) -> dict[str, Any]:
        objects, pairs = self.amodal["objects"], self.amodal["pairs"]
        order = accuracy(self.amodal["pairs_right"], pairs) if pairs else None
        return {"objects": objects, "iou": self.amodal["iou"] / objects, "pairs": pairs, "order": order}
