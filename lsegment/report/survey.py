"""One pass over a run's `images/`, in Arrow and NumPy, with a few parts in memory at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsegment.evaluation.pq import FLOORS, FN, FP, qualities
from lsegment.storage import files
from lsegment.storage.runs import RunFolder
from lsegment.storage.tables import read_table
from lsegment.structures import Categories

STAGES = ("detect", "select", "write")
CAUSES = 40
EXAMPLES = 5
REMOTE_READERS = 8
ORDERS = {
    "worst": [("pq", "ascending"), ("mistakes", "descending")],
    "uncertain": [("uncertainty", "descending")],
    "sample": [("image_digest", "ascending")],
}
"""The rankings of images. An image whose first key is null is not ranked."""


@dataclass
class Cause:
    text: str
    images: int = 0
    examples: list[tuple[str, str]] = field(default_factory=list)
    """File names, each with its whole message."""


class Causes:
    """Messages that differ only in their file and their numbers have one cause."""

    def __init__(self, column: str) -> None:
        self.column = column
        self._found: dict[str | None, Cause] = {}

    def add(self, part: pa.Table) -> None:
        if part[self.column].null_count == len(part):
            return
        rows = part.select(["file_name", self.column]).drop_null()
        texts = pc.replace_substring_regex(rows[self.column], "^.*?: ", "", max_replacements=1)
        keys = pc.replace_substring_regex(texts, r"\S*/\S*|[0-9][0-9,.]*", "")
        for name, message, text, key in zip(
            *(c.to_pylist() for c in (*rows.columns, texts, keys)), strict=True
        ):
            if key not in self._found and len(self._found) >= CAUSES:
                key, text = None, "other causes"
            cause = self._found.get(key) or self._found.setdefault(key, Cause(text))
            cause.images += 1
            if len(cause.examples) < EXAMPLES:
                cause.examples.append((name, message))

    def commonest_first(self) -> list[Cause]:
        return sorted(self._found.values(), key=lambda cause: -cause.images)


class Counts:
    """The sum of a column of PQ counts."""

    def __init__(self, column: str, categories: Categories) -> None:
        self.column, self.categories = column, categories
        self.total = np.zeros((len(FLOORS), len(categories), 4))
        self._by_id = np.argsort(categories.ids)

    def add(self, part: pa.Table) -> np.ndarray:
        """Returns (images, 4): each image's counts, over all its things."""
        lists = part[self.column].combine_chunks()
        entries = lists.flatten()
        floor, category_id, *values = (
            entries.field(name).to_numpy() for name in ("floor", "category_id", "iou", "tp", "fp", "fn")
        )
        classes = self._by_id[np.searchsorted(self.categories.ids, category_id, sorter=self._by_id)]
        places = np.searchsorted(FLOORS, floor) * len(self.categories) + classes
        self.total += _sums(places, values, self.total.size // 4).reshape(self.total.shape)
        things = np.flatnonzero((floor == 0) & self.categories.isthing[classes])
        images = pc.list_parent_indices(lists).to_numpy()[things]
        return _sums(images, [column[things] for column in values], len(part))


def _sums(places: np.ndarray, columns: list[np.ndarray], length: int) -> np.ndarray:
    return np.stack([np.bincount(places, column, length) for column in columns], axis=1)


class Survey:
    def __init__(self, run: RunFolder, categories: Categories, has_baseline: bool, leaders: int) -> None:
        """`leaders` is how many images of each ranking are kept."""
        self.own = Counts("pq_counts", categories)
        self.baseline = Counts("baseline_pq_counts", categories) if has_baseline else None
        self.better = self.worse = 0
        """Images whose things PQ is above the baseline's, and below it."""
        self.failures, self.unscored = Causes("error"), Causes("truth_error")
        self.seconds, self.slowest = dict.fromkeys(STAGES, 0.0), dict.fromkeys(STAGES, 0.0)
        self.timed = dict.fromkeys(STAGES, 0)
        self._kept, self._leaders = leaders, dict[str, pa.Table]()
        columns = ["image_id", "file_name", "error", "truth_error", "uncertainty", "image_digest"]
        columns += [f"{stage}_seconds" for stage in STAGES]
        columns += [counts.column for counts in (self.own, self.baseline) if counts]
        for name, part in _parts(run, columns):
            self.failures.add(part)
            self.unscored.add(part)
            self._time(part)
            self._rank(name, part)

    def leaders(self, order: str) -> list[dict[str, Any]]:
        """Each has `image_id`, `part`, `pq` and `baseline_pq`."""
        return self._leaders[order].to_pylist() if self._leaders else []

    def _time(self, part: pa.Table) -> None:
        for stage in STAGES:
            seconds = part[f"{stage}_seconds"]
            self.timed[stage] += len(seconds) - seconds.null_count
            self.seconds[stage] += pc.sum(seconds).as_py() or 0
            self.slowest[stage] = max(self.slowest[stage], pc.max(seconds).as_py() or 0)

    def _rank(self, name: str, part: pa.Table) -> None:
        counts = self.own.add(part)
        pq = qualities(counts)["pq"]
        baseline_pq = qualities(self.baseline.add(part))["pq"] if self.baseline else np.full(len(pq), np.nan)
        if self.baseline:
            gain = np.nan_to_num(pq, nan=1) - np.nan_to_num(baseline_pq, nan=1)  # No thing, and none found.
            self.better += int((gain > 1e-9).sum())
            self.worse += int((gain < -1e-9).sum())
        images = pa.table(
            {
                **{column: part[column] for column in ("image_id", "uncertainty", "image_digest")},
                "part": pa.repeat(name, len(part)),
                "pq": pa.array(pq, mask=np.isnan(pq)),
                "baseline_pq": pa.array(baseline_pq, mask=np.isnan(baseline_pq)),
                "mistakes": counts[:, FP] + counts[:, FN],
            }
        ).filter(part["error"].is_null())
        for order, keys in ORDERS.items():
            ranked = images.filter(images[keys[0][0]].is_valid())
            ranked = pa.concat_tables([self._leaders.get(order, ranked[:0]), ranked]).combine_chunks()
            if len(ranked):
                ranked = ranked.take(
                    pc.select_k_unstable(ranked, self._kept, [*keys, ("image_id", "ascending")])
                )
            self._leaders[order] = ranked


def _parts(run: RunFolder, columns: list[str]) -> Iterator[tuple[str, pa.Table]]:
    names, readers = run.parts(), REMOTE_READERS if files.is_remote(run.path) else 1
    with ThreadPoolExecutor(readers) as pool:
        for start in range(0, len(names), readers):
            some = names[start : start + readers]
            yield from pool.map(lambda name: (name, read_table(run.file("images", name), columns)), some)
