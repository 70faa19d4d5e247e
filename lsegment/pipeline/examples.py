"""From detected, labelled images to the examples that `posterior` is fitted on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lsegment.datasets.images import decode_image
from lsegment.datasets.index import Index
from lsegment.occlusion.base import OcclusionSettings
from lsegment.pipeline.backlog import input_digest
from lsegment.pipeline.plan import Plan, make_plan, open_source, require_truth
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stage import Item, Stage
from lsegment.pipeline.stuff import StuffSettings
from lsegment.selection.posterior.example import Example
from lsegment.selection.posterior.settings import resolve_backbone
from lsegment.storage import files

if TYPE_CHECKING:
    from lsegment.generative.backbone import Backbone


@dataclass(frozen=True)
class Labelled:
    """A source to fit on."""

    plan: Plan
    index: Index
    limit: int | None
    seen: bool
    """Whether the detector was trained on it."""

    @classmethod
    def open(
        cls, source: str, recipe: Recipe, limit: int | None, seen: bool, training: bool = True
    ) -> "Labelled":
        dataset, index = open_source(source, recipe, training=training)
        require_truth(dataset, "training")
        # The selector is fitted on neither stuff nor depth.
        plain = recipe.model_copy(update={"stuff": StuffSettings(), "occlusion": OcclusionSettings()})
        return cls(make_plan(dataset, index, plain), index, limit, seen)

    @property
    def count(self) -> int:
        return self.index.count(self.limit)

    @property
    def identity(self) -> list[Any]:
        """All about it that decides the fit."""
        plan = self.plan
        detector = plan.detector and plan.detector.fingerprint
        return [input_digest(plan.dataset, self.index, self.limit), plan.categories.to_coco(), detector]


class MakeExamples(Stage):
    """Leaves each image's `Example` as its payload. The backbone's features are cached."""

    name = "features"

    def __init__(self, plan: Plan, seen: bool) -> None:
        self.plan, self.seen, self.settings = plan, seen, plan.recipe.selector_training
        self.backbone = resolve_backbone(self.settings.backbone) if self.settings.backbone else None

    def process(self, items: list[Item]) -> list[Item]:
        return [replace(item, data=None, detections=None, payload=self._example(item)) for item in items]

    def _example(self, item: Item) -> Example:
        assert item.data and item.detections is not None
        truth = self.plan.truth(item.record, item.size)
        return Example(item.data, item.detections, truth, self._features(item), self.seen)

    @cached_property
    def _network(self) -> "Backbone":
        from lsegment.generative.backbone import Backbone

        assert self.backbone
        return Backbone(self.backbone, self.settings.patches, self.settings.precision, self.device)

    def _features(self, item: Item) -> np.ndarray | None:
        if self.backbone is None or item.data is None:
            return None
        key = files.digest(
            item.digest, self.backbone.fingerprint, self.settings.patches, self.settings.precision
        )
        if not (stored := self.plan.cache.get("features", key)):
            stored = {"features": self._network(decode_image(item.data, item.record.path))}
            self.plan.cache.put("features", key, stored)
        return stored["features"]
