"""What a run's folder does not hold: photos, truth, candidates' masks and reconstructions.

Each is handed out only if it is still what the run saw; otherwise the method raises, with the reason.
No detector is run, or even opened.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lsegment.datasets.base import Dataset, DatasetSettings
from lsegment.datasets.images import decode_image
from lsegment.datasets.index import ImageId, Index, Record
from lsegment.datasets.registry import open_dataset
from lsegment.datasets.results import attach_results
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.plan import DetectorPlan
from lsegment.detectors.settings import DetectorSettings
from lsegment.errors import InputError, describe
from lsegment.occlusion.base import OcclusionSettings
from lsegment.occlusion.plan import plan_occlusion
from lsegment.pipeline.detect import Detect, Uncached
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.select import Gather
from lsegment.pipeline.stage import Item
from lsegment.selection.base import Reconstruction, Scene, Selector
from lsegment.selection.heuristic import HeuristicSettings
from lsegment.selection.registry import selector_class
from lsegment.storage import files
from lsegment.storage.cache import Cache
from lsegment.storage.models import is_shipped, pack_arrays
from lsegment.structures import Categories, Panoptic

Row = Mapping[str, Any]
LISTED_AGAIN = 100_000
"""Listing a larger source takes minutes, so it is done for photos only."""


class _Unopened(Family):
    def load(self, device: str) -> Detector:
        raise Uncached("candidates")


class Originals:
    def __init__(
        self, manifest: dict[str, Any], ids: Collection[ImageId], photos: bool, job: SegmentJob | None
    ) -> None:
        self._manifest, self._recipe, self._photos = manifest, manifest["recipe"], photos
        self._categories = Categories.from_coco(manifest["categories"])
        self._records: dict[str, Record] = {}
        self._no_record, self._no_results = "the source no longer lists the image", ""
        if not ids:
            return
        try:
            dataset, index = (job.plan.dataset, job.index) if job else self._reopen()
            self._plan = self._reading_plan(dataset, index)
            self._records = {str(each): record for each in ids if (record := index.record(each))}
        except Exception as error:
            self._no_record = describe(error)

    def _path(self, given: str | None) -> str | None:
        """Where a path in the recipe led from the run's working folder."""
        if given and not given.startswith("~") and not files.is_remote(given):
            given = files.join(self._manifest.get("working_folder", ""), given)
        return given and files.absolute(given)

    def _reopen(self) -> tuple[Dataset, Index]:
        if self._manifest["counts"]["images"] > LISTED_AGAIN and not self._photos:
            raise InputError(f"a source of over {LISTED_AGAIN:,} images is listed again only with --photos")
        given = self._recipe["dataset"]
        paths = {key: self._path(given[key]) for key in ("images", "categories")}
        dataset, index = open_dataset(self._manifest["source"], DatasetSettings.model_validate(given | paths))
        if results := self._path(self._recipe["detections"]):
            try:
                attach_results(results, "results", index, self._categories.things, needs_masks=False)
            except InputError as error:
                self._no_results = describe(error)
        return dataset, index

    def _reading_plan(self, dataset: Dataset, index: Index) -> Plan:
        """One that needs no model: the manifest has all that finding the detector's cache entries takes."""
        manifest, detector = self._manifest, None
        if fingerprint := manifest["models"]["detector"]:
            classes = Categories.from_coco(manifest.get("detector_categories", ()))
            detector = DetectorPlan(
                manifest["detector"], classes, fingerprint, _Unopened(DetectorSettings()), {}
            )
        return Plan(
            recipe=Recipe(selector=HeuristicSettings(), seed=self._recipe["seed"]),
            dataset=dataset,
            string_ids=index.string_ids,
            categories=self._categories,
            detections=self._path(self._recipe["detections"]),
            detector=detector,
            occlusion=plan_occlusion(OcclusionSettings(method="ground-plane")),
            stuff=None,
            cache=Cache(self._path(self._recipe["cache_dir"]), counts_use=False),
            notes=(),
        )

    def _record(self, row: Row) -> Record:
        if record := self._records.get(str(row["image_id"])):
            return record
        raise InputError(self._no_record)

    def photo(self, row: Row) -> np.ndarray:
        record = self._record(row)
        data = self._plan.dataset.image_bytes(record)
        _require_same(files.digest(data) == row["image_digest"], "the image has")
        return decode_image(data, record.path)

    def truth(self, row: Row) -> Panoptic:
        record = self._record(row)
        truth = self._plan.dataset.truth(record, (row["height"], row["width"]))
        if not self._manifest["call"]["stuff"]:
            truth = truth.with_stuff_as_background(self._categories)
        _require_same(files.digest(pack_arrays(truth.to_arrays())) == row["truth_digest"], "the truth has")
        return truth

    def detected(self, row: Row, candidates: list[dict[str, Any]]) -> Item:
        """With its `detections`, which are the `candidates` of the run's table."""
        record = self._record(row)
        if self._no_results:
            raise InputError(self._no_results)
        try:
            [item] = Detect(self._plan, keep_data=self._photos, cache_only=True).process([Item(record)])
        except Uncached as error:
            raise InputError("the cache has no candidates for the image as it is now") from error
        _require_same(item.digest == row["image_digest"], "the image has")
        found = item.detections
        assert found is not None
        now = np.column_stack([found.scores, found.areas, found.boxes_xyxy[:, :2]]).tolist()
        _require_same(
            now == [[c["score"], c["area"], *c["bbox"][:2]] for c in candidates], "the candidates have"
        )
        return replace(
            item, detections=replace(found, occlusion=np.array([c["occlusion"] for c in candidates]))
        )

    @cached_property
    def _selector(self) -> Selector[Any]:
        given = dict(self._recipe["selector"])
        if given.get("model") and not is_shipped(given["model"]):
            given["model"] = self._path(given["model"])
        selector = self._plan.selector(selector_class(given["name"]).settings_class.model_validate(given))
        _require_same(
            selector.fingerprint == self._manifest["models"]["selector"], "the selector's model has"
        )
        return selector

    def reconstructions(self, item: Item, pixels: np.ndarray) -> Mapping[int, Reconstruction]:
        """Of a `detected` image. Runs the selector's networks, if it has a model of pixels."""
        assert item.detections is not None
        if selector_class(self._recipe["selector"]["name"]).reconstructions is Selector.reconstructions:
            return {}
        [gathered] = Gather(self._plan, self._selector).process([item])
        return self._selector.reconstructions(Scene(item.detections, pixels), gathered.payload, "cpu")


def _require_same(same: bool, what: str) -> None:
    if not same:
        raise InputError(f"{what} changed since the run")
