"""From a run's committed rows to `panoptic.json`, `pq.parquet` and the totals in `run.json`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from lsegment.datasets.index import ImageId, Index
from lsegment.evaluation.pq import FLOORS, groups, qualities, summarise, unpack_counts
from lsegment.storage import files
from lsegment.storage.runs import RunFolder
from lsegment.storage.schemas import PQ_SCHEMA
from lsegment.storage.tables import write_table
from lsegment.structures import Categories

LISTED_PROBLEMS = 5
_COLUMNS = ["image_id", "file_name", "error", "png", "width", "height", "candidates", "selected"]
_COLUMNS += ["segments", "pq_counts", "truth_error", "computed", "image_digest", "caveat"]


def finish(
    run: RunFolder, index: Index, limit: int | None, categories: Categories, fitted: frozenset[str]
) -> dict[str, Any]:
    """Goes by the source's order, not by arrival, so that equal runs write equal files."""
    for row in run.rows(_COLUMNS):
        index.attach("row", row["image_id"], row)

    def rows() -> Iterator[tuple[ImageId, dict[str, Any]]]:
        for image_id in index.ids(limit):
            [row] = json.loads(index.attached("row", image_id))
            yield image_id, row

    totals = _Totals(categories, fitted)
    with files.writing(run.file("panoptic.json"), durable=True) as stream:
        stream.write(b'{"images": [')
        stream.writelines(
            _listed(
                {
                    "id": image_id,
                    "file_name": row["file_name"],
                    "width": row["width"],
                    "height": row["height"],
                }
                for image_id, row in map(totals.add, rows())
                if row["png"]
            )
        )
        stream.write(b'],\n"annotations": [')
        stream.writelines(_listed(_annotation(image_id, row) for image_id, row in rows() if row["png"]))
        stream.write(b'],\n"categories": %s}\n' % json.dumps(categories.to_coco()).encode())
    scored = totals.counts["scored"] > 0
    write_table(
        run.file("pq.parquet"), _pq_table(totals.pq_counts, categories) if scored else PQ_SCHEMA.empty_table()
    )
    summary = summarise(totals.pq_counts[0], categories)
    return {
        "counts": {**totals.counts, "segments": dict(totals.segments), "computed": dict(totals.computed)},
        "pq": {group: summary[group] for group in groups(categories)} if scored else None,
        "caveats": dict(totals.caveats),
        "first_errors": totals.errors,
        "first_truth_errors": totals.truth_errors,
    }


class _Totals:
    def __init__(self, categories: Categories, fitted: frozenset[str]) -> None:
        self.categories, self.fitted = categories, fitted
        keys = (
            "images",
            "ok",
            "failed",
            "scored",
            "fitted_on",
            "candidates",
            "selected",
            "without_candidates",
            "without_things",
        )
        self.counts = dict.fromkeys(keys, 0)
        self.segments: Counter[str] = Counter()
        self.computed: Counter[str] = Counter()
        self.caveats: Counter[str] = Counter()
        self.pq_counts = np.zeros((len(FLOORS), len(categories), 4))
        self.errors: list[str] = []
        self.truth_errors: list[str] = []

    def add(self, pair: tuple[ImageId, dict[str, Any]]) -> tuple[ImageId, dict[str, Any]]:
        row, counts = pair[1], self.counts
        counts["images"] += 1
        counts["failed" if row["error"] else "ok"] += 1
        counts["scored"] += row["pq_counts"] is not None
        counts["fitted_on"] += row["image_digest"] in self.fitted
        for column, lacking in (("candidates", "without_candidates"), ("selected", "without_things")):
            counts[column] += row[column] or 0
            counts[lacking] += row[column] == 0
        self.segments.update(
            self.categories[segment["category_id"]].name for segment in row["segments"] or ()
        )
        self.computed.update(row["computed"])
        self.caveats.update(filter(None, [row["caveat"]]))
        unpack_counts(row["pq_counts"] or (), self.categories, self.pq_counts)
        for problems, column in ((self.errors, "error"), (self.truth_errors, "truth_error")):
            if row[column] and len(problems) < LISTED_PROBLEMS:
                problems.append(row[column])
        return pair


def _listed(entries: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    for number, entry in enumerate(entries):
        yield (b",\n" if number else b"\n") + json.dumps(entry).encode()


def _annotation(image_id: ImageId, row: dict[str, Any]) -> dict[str, Any]:
    segments = [segment | {"iscrowd": 0} for segment in row["segments"]]
    return {
        "image_id": image_id,
        "file_name": row["png"].removeprefix("panoptic/"),
        "segments_info": segments,
    }


def _pq_table(counts: np.ndarray, categories: Categories) -> pa.Table:
    rows = []

    def matches(summed: np.ndarray) -> dict[str, int]:
        return dict(zip(("tp", "fp", "fn"), summed[1:].astype(int).tolist(), strict=True))

    for floor, at_floor in zip(FLOORS, counts, strict=True):
        summary, each = summarise(at_floor, categories), qualities(at_floor)
        for name, members in groups(categories).items():
            rows.append(
                {"floor": floor, "name": name, **summary[name], **matches(at_floor[members].sum(axis=0))}
            )
        for k, category in enumerate(categories):
            occurs = bool(at_floor[k].any())
            figures = {key: float(values[k]) if occurs else None for key, values in each.items()}
            about = {"name": category.name, "category_id": category.id, "isthing": category.isthing}
            rows.append({"floor": floor, **about, **figures, **matches(at_floor[k]), "n": int(occurs)})
    return pa.Table.from_pylist(rows, PQ_SCHEMA)
