"""From labelled images to the crops that the generative models train on."""

from dataclasses import replace

import numpy as np

from lsegment.datasets.base import Dataset
from lsegment.generative.contexts import training_crops
from lsegment.generative.decoder.frames import training_frames
from lsegment.generative.decoder.settings import DECODER_SIZES
from lsegment.generative.settings import GenerativeSettings
from lsegment.pipeline.detect import Photo
from lsegment.pipeline.plan import require_amodal
from lsegment.pipeline.stage import Item, Stage
from lsegment.structures import Categories


class CutCrops(Stage):
    """Leaves each image's `training_crops` as its payload."""

    name = "crop"

    def __init__(self, dataset: Dataset, things: Categories, settings: GenerativeSettings, seed: int) -> None:
        self.dataset, self.things, self.settings, self.seed = dataset, things, settings, seed

    def process(self, items: list[Item]) -> list[Item]:
        return [self._cut(item) for item in items]

    def _cut(self, item: Item) -> Item:
        photo = Photo(self.dataset, item.record)
        truth = self.dataset.truth(item.record, photo.size)
        rng = np.random.default_rng([self.seed, item.record.position])
        crops = training_crops(photo.pixels, truth, self.things, self.settings, rng)
        return replace(item, digest=photo.digest, payload=crops)


class CutFrames(Stage):
    """Leaves each image's `training_frames` as its payload."""

    name = "crop"

    def __init__(self, dataset: Dataset, things: Categories, settings: GenerativeSettings) -> None:
        require_amodal(dataset, "the decoder")
        self.dataset, self.things, self.architecture = dataset, things, DECODER_SIZES[settings.size]

    def process(self, items: list[Item]) -> list[Item]:
        return [self._cut(item) for item in items]

    def _cut(self, item: Item) -> Item:
        photo = Photo(self.dataset, item.record)
        truth = self.dataset.amodal(item.record, photo.size)
        frames = training_frames(
            photo.pixels, truth, self.things.positions(truth.category_ids), self.architecture
        )
        return replace(item, digest=photo.digest, payload=frames)
