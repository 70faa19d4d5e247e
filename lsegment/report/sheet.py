"""Crops of labelled photos beside a pixel model's reconstructions of them."""

from collections import defaultdict
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from lsegment.datasets.base import Dataset
from lsegment.datasets.index import Index
from lsegment.errors import InputError
from lsegment.generative.contexts import BACKGROUND_LABEL
from lsegment.generative.reconstruct import Reconstructor
from lsegment.generative.settings import GenerativeSettings
from lsegment.pipeline.crops import CutCrops
from lsegment.pipeline.plan import require_truth
from lsegment.pipeline.stage import Item
from lsegment.report.page import picture
from lsegment.storage.models import ModelFolder
from lsegment.structures import BACKGROUND, Categories

IMAGES = 16
OBJECTS, BACKGROUNDS = 21, 3


def reconstructed_crops(
    folder: ModelFolder, kinds: list[Any], dataset: Dataset, index: Index
) -> list[dict[str, str]]:
    """Each `picture` is a row: the crop, then each kind's drawing of it as an object and as background."""
    things = require_truth(dataset, "a sheet of reconstructions").things
    trained = folder.manifest["training"]
    settings = GenerativeSettings(size=trained["size"], min_side=trained["min_side"], background_per_object=1)
    by_label: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)
    items = CutCrops(dataset, things, settings, seed=0)([Item(record) for record in index.records(IMAGES)])
    for item in items:
        if item.error is None:
            for label, crop in zip(item.payload["label"].tolist(), item.payload["crop"], strict=True):
                by_label[label].append((label, crop[..., :3]))
    backgrounds = by_label.pop(BACKGROUND_LABEL, [])
    classes_in_turn = [each for each in chain.from_iterable(zip_longest(*by_label.values())) if each]
    chosen = classes_in_turn[:OBJECTS] + backgrounds[:: len(backgrounds) // BACKGROUNDS + 1]
    if not chosen:
        raise InputError(
            items[0].error or f"{dataset.path}: its first {len(items)} images have no object to crop"
        )

    own = Categories.from_coco(folder.manifest["categories"])
    positions = {category: k for k, category in enumerate(own)}
    names = [[*(category.name for category in things), BACKGROUND][label] for label, _ in chosen]
    labels = np.array([positions[twin] if (twin := own.named(name)) else len(own) for name in names])
    crops = np.stack([crop for _, crop in chosen])
    drawn = [Reconstructor(folder, kind, 1, 0, "cpu").pictures(crops, labels) for kind in kinds]
    rows = np.concatenate([crops[:, None], *drawn], axis=1)
    return [
        {"name": name, "picture": picture(np.hstack(list(row)), 640, "png")}
        for name, row in zip(names, rows, strict=True)
    ]
