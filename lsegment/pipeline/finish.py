"""From a run's committed rows to `panoptic.json`, `pq.parquet` and the totals in `run.json`."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from lsegment.datasets.index import ImageId, Index
from lsegment.evaluation.pq import FLOORS, groups, qualities, summarise
from lsegment.pipeline.totals import Totals
from lsegment.storage import files
from lsegment.storage.runs import RunFolder
from lsegment.storage.schemas import PQ_SCHEMA
from lsegment.storage.tables import write_table
from lsegment.structures import Categories


def finish(
    run: RunFolder, index: Index, limit: int | None, categories: Categories, fitted: frozenset[str]
) -> dict[str, Any]:
    """Goes by the source's order, not by arrival, so that equal runs write equal files."""
    totals = Totals(categories, fitted)
    for row in run.rows(["image_id", "file_name", "png", "width", "height", *totals.columns]):
        index.attach("row", row["image_id"], row)

    def rows(summing: bool) -> Iterator[tuple[ImageId, dict[str, Any]]]:
        """Of the images that have a PNG."""
        for image_id in index.ids(limit):
            [row] = json.loads(index.attached("row", image_id))
            if summing:
                totals.add(row)
            if row["png"]:
                yield image_id, row

    about = ("file_name", "width", "height")
    sections = {
        "images": ({"id": image_id, **{key: row[key] for key in about}} for image_id, row in rows(True)),
        "annotations": (_annotation(image_id, row) for image_id, row in rows(False)),
        "categories": categories.to_coco(),
    }
    files.write_json_lists(run.file("panoptic.json"), sections)
    table = _pq_table(totals.own.pq_counts, categories) if totals.own.scored else PQ_SCHEMA.empty_table()
    write_table(run.file("pq.parquet"), table)
    return totals.summary()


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
