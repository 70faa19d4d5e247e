"""The images that a run's page shows: which they are, and all that can still be had of each."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsegment.datasets.images import read_panoptic_png, require_size
from lsegment.errors import describe
from lsegment.pipeline.job import SegmentJob
from lsegment.report.exhibit import Exhibit
from lsegment.report.originals import Originals
from lsegment.report.page import clip, embedded
from lsegment.report.survey import Survey
from lsegment.storage.runs import RunFolder
from lsegment.storage.tables import read_table
from lsegment.structures import Categories, Panoptic

SHOWN = 24
"""Shared among the rankings that the run has."""
BUDGET = 16_000_000
_TITLES = {"worst": "Worst", "uncertain": "Most uncertain", "sample": "A sample"}


class Gallery:
    def __init__(
        self, run: RunFolder, manifest: dict[str, Any], survey: Survey, photos: bool, job: SegmentJob | None
    ) -> None:
        self._run, self._photos = run, photos
        rankings = {title: rows for order, title in _TITLES.items() if (rows := survey.leaders(order))}
        rankings = {title: rows[: SHOWN // len(rankings)] for title, rows in rankings.items()}
        chosen = {row["image_id"]: row for rows in rankings.values() for row in rows}
        self._originals = Originals(manifest, chosen, photos, job)
        categories, settings = Categories.from_coco(manifest["categories"]), manifest["recipe"]["selector"]

        self.images: list[dict[str, Any]] = []
        places: dict[Any, int] = {}
        left = BUDGET
        for exhibit in self._exhibits(list(chosen.values())):
            shown = exhibit.to_json(categories, settings, left // (len(chosen) - len(places)))
            left -= len(embedded(shown))
            places[exhibit.row["image_id"]] = len(self.images)
            self.images.append(shown)
        self.rankings = [
            {"title": title, "images": [places[row["image_id"]] for row in rows]}
            for title, rows in rankings.items()
        ]

    @property
    def missing(self) -> list[str]:
        """The first reason for each thing that some images lack."""
        lines = [line for image in self.images for line in image["missing"]]
        counts = Counter(line.partition(":")[0] for line in lines)
        first = {line.partition(":")[0]: line for line in reversed(lines)}
        return [
            f"{first[what]} ({count} of {len(self.images)} shown images)" for what, count in counts.items()
        ]

    def _exhibits(self, chosen: list[dict[str, Any]]) -> Iterator[Exhibit]:
        """One at a time: each may hold a large photo."""
        for part, rows in groupby(sorted(chosen, key=itemgetter("part")), itemgetter("part")):
            ranked = {row["image_id"]: row for row in rows}
            images = self._rows("images", part, list(ranked))
            has_candidates = any(row["candidates"] for row in images)
            candidates = self._rows("candidates", part, list(ranked)) if has_candidates else []
            for row in images:
                own = [each for each in candidates if each["image_id"] == row["image_id"]]
                yield self._filled(Exhibit(row | ranked[row["image_id"]], own))

    def _rows(self, table: str, part: str, ids: list[Any]) -> list[dict[str, Any]]:
        rows = read_table(self._run.file(table, part))
        return list(rows.filter(pc.is_in(rows["image_id"], pa.array(ids, rows["image_id"].type))).to_pylist())

    def _filled(self, exhibit: Exhibit) -> Exhibit:
        row, originals, item = exhibit.row, self._originals, None

        @contextmanager
        def attempt(what: str) -> Iterator[None]:
            try:
                yield
            except Exception as error:
                exhibit.missing.append(f"No {what}: {clip(describe(error))}.")

        with attempt("result"):
            id_map = read_panoptic_png(self._run.file(row["png"]))
            require_size(id_map.shape, exhibit.size, row["png"])
            ids, classes = (
                np.array([each[key] for each in row["segments"]]) for key in ("id", "category_id")
            )
            exhibit.result = Panoptic.from_map(id_map, ids, classes)
        if row["truth_digest"]:
            with attempt("truth"):
                exhibit.truth = originals.truth(row)
        if exhibit.candidates:
            with attempt("masks of candidates, only boxes"):
                item = originals.detected(row, exhibit.candidates)
                assert item.detections is not None
                exhibit.masks = item.detections.masks
        if self._photos:
            with attempt("photo"):
                exhibit.pixels = originals.photo(row)
        if item and exhibit.masks and exhibit.pixels is not None:
            with attempt("reconstructions"):
                exhibit.reconstructions = originals.reconstructions(item, exhibit.pixels)
        return exhibit
