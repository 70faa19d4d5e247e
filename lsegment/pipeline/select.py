"""The second stage: gather evidence, decide, and fuse."""

from dataclasses import replace
from typing import Any

import numpy as np

from lsegment.datasets.images import decode_image
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.stage import Item, Stage
from lsegment.selection.base import Evidence, Scene, Selection, Selector
from lsegment.selection.compose import on_background, on_stuff, things_of
from lsegment.storage import files
from lsegment.storage.models import pack_arrays
from lsegment.structures import Panoptic

EVIDENCE_VERSION = 2
"""Raise it when a change to the code changes evidence, so that what is cached is not reused."""
PIXELS_AT_ONCE = 50_000_000


def _pixels(item: Item) -> np.ndarray | None:
    return decode_image(item.data, item.record.path) if item.data else item.pixels


def _with_evidence(item: Item, evidence: Evidence, computed: tuple[str, ...] = ()) -> Item:
    return replace(item, data=None, pixels=None, payload=evidence, computed=item.computed + computed)


class Gather(Stage):
    """Leaves each image's `Evidence` as its payload."""

    name = "select"

    def __init__(self, plan: Plan, selector: Selector[Any]) -> None:
        self.plan, self.selector = plan, selector
        gathering = selector.settings.model_dump(mode="json", exclude={*selector.search_space, "model"})
        self._identity = files.digest(
            EVIDENCE_VERSION, gathering, selector.fingerprint, selector.seed, selector.categories.to_coco()
        )

    def key(self, item: Item) -> str:
        assert item.detections is not None
        return files.digest(self._identity, item.digest, pack_arrays(item.detections.to_arrays()))

    def process(self, items: list[Item]) -> list[Item]:
        if not self.selector.runs_networks:
            return self._gather(items)
        stored = [self.plan.cache.get("evidence", self.key(item)) for item in items]
        missing = [item for item, arrays in zip(items, stored, strict=True) if arrays is None]
        largest = max((item.size[0] * item.size[1] for item in missing if item.size), default=1)
        step = max(PIXELS_AT_ONCE // largest, 1)
        fresh = (
            done
            for start in range(0, len(missing), step)
            for done in self._gather(missing[start : start + step])
        )
        return [
            next(fresh) if arrays is None else _with_evidence(item, Evidence.from_arrays(arrays))
            for item, arrays in zip(items, stored, strict=True)
        ]

    def _gather(self, items: list[Item]) -> list[Item]:
        networks = self.selector.runs_networks
        scenes = [
            Scene(item.detections, _pixels(item) if networks else None)
            for item in items
            if item.detections is not None
        ]
        done = []
        for item, evidence in zip(items, self.selector.gather(scenes, self.device), strict=True):
            if networks:
                self.plan.cache.put("evidence", self.key(item), evidence.to_arrays())
            done.append(_with_evidence(item, evidence, ("evidence",) * networks))
        return done


class Select(Gather):
    """Leaves each image's `Selection` as its payload, beside the panoptic result."""

    def process(self, items: list[Item]) -> list[Item]:
        return [self._decide(item) for item in super().process(items)]

    def _decide(self, item: Item) -> Item:
        assert item.detections is not None
        selection = self.selector.decide(item.detections, item.payload, self.selector.settings)
        panoptic, baseline = self._compose(item, selection, item.payload), None
        if plain := self.plan.baseline:
            [evidence] = plain.gather([Scene(item.detections, None)], "cpu")
            baseline = self._compose(item, plain.decide(item.detections, evidence, plain.settings), evidence)
        return replace(item, stuff=None, panoptic=panoptic, baseline=baseline, payload=selection)

    def _compose(self, item: Item, selection: Selection, evidence: Evidence) -> Panoptic:
        things = things_of(selection, evidence.cells)
        if item.stuff is None:
            return on_background(things, self.plan.categories.background.id)
        return on_stuff(things, item.stuff, self.plan.recipe.stuff.min_area)
