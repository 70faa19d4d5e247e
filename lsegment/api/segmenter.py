"""The pipeline as an object."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar, overload

import numpy as np

from lsegment.api import rows
from lsegment.api.candidates import Names, categories_of, read_candidates
from lsegment.api.images import ImageLike, item_of
from lsegment.api.result import Result
from lsegment.api.stages import Choices, Stages
from lsegment.datasets.images import checked_size
from lsegment.detectors import labels
from lsegment.selection.base import Selector
from lsegment.structures import Categories

BATCH_SIZE = 8
RayDataset = TypeVar("RayDataset")
Location = str | os.PathLike[str]


class Segmenter:
    """The stages of `lsegment segment`, in this process. Models load when first needed, and stay.

    The arguments are the command's: `recipe`, `detector`, `selector` and `model` as its options of those
    names, and `settings` as its `--set`, such as `{"selector.penalty": 0.3}`. `detector` and `selector` may
    also be a class of your own, or an object of one. A wrong argument raises `InputError`.
    """

    def __init__(
        self,
        recipe: Location = "coco",
        *,
        detector: Location | object = None,
        selector: str | type[Selector[Any]] | Selector[Any] | None = None,
        model: Location | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._choices = Choices.of(recipe, detector, selector, model, settings or {})
        self._selecting: dict[tuple[Any, ...], Stages] = {}

    @cached_property
    def _detecting(self) -> Stages:
        return self._choices.stages().here()

    @property
    def categories(self) -> Categories:
        """What the labels in the results of `segment` mean."""
        return self._detecting.plan.categories

    @overload
    def segment(self, images: list[Any] | tuple[Any, ...]) -> list[Result]: ...

    @overload
    def segment(self, images: ImageLike) -> Result: ...

    def segment(self, images: Any) -> Result | list[Result]:
        """An image, or a list of them: a path, a file's bytes, a PIL image, an RGB array or a tensor."""
        if isinstance(images, list | tuple | Iterator):
            return list(self.stream(images))
        item = item_of(images, "the image")
        [done] = self._detecting([item])
        return Result(done, item, self.categories, self._detecting.notes)

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Result]:
        """`segment` for any number of images, such as a video's frames, with one batch in memory at a time."""
        items = (item_of(image, f"image {k}") for k, image in enumerate(images))
        size = self._choices.recipe.resources.batch_size or BATCH_SIZE
        while batch := list(itertools.islice(items, size)):
            for item, done in zip(batch, self._detecting(batch), strict=True):
                yield Result(done, item, self.categories, self._detecting.notes)

    def select(self, image: ImageLike, candidates: Any, names: Names) -> Result:
        """Choose among your own candidates for one image. No detector is loaded.

        `candidates` is a dict of N `scores` and `labels`, with `masks` (N, height, width), `boxes` (N, 4) as
        x0, y0, x1, y1, or both; or torchvision's or transformers' output for the image. `names` maps each
        label to its class's name, by which the selector's model knows it.
        """
        table = {category.id: category.name for category in categories_of(names).things}
        things = labels.things_of("names", table, None)
        if (key := tuple(things)) not in self._selecting:
            self._selecting = {key: self._choices.stages(things).here()}
        stages = self._selecting[key]
        selector = stages.select.selector

        item = item_of(image, "the image")
        height, width = (
            checked_size(item.data or b"", item.record.path) if item.pixels is None else item.pixels.shape[:2]
        )
        needs_masks = selector.settings.name if selector.needs_masks else None
        found = read_candidates(candidates, (height, width), names, needs_masks)
        positions = np.flatnonzero(np.isin(found.category_ids, things.ids))
        [done] = stages([replace(item, detections=found[positions])])
        return Result(done, item, stages.plan.categories, stages.notes, positions)

    def segment_dataset(self, dataset: RayDataset, column: str = "image", prefix: str = "") -> RayDataset:
        """Add the stages to a `ray.data.Dataset` whose `column` holds images, paths or files' bytes.

        Every row keeps its columns and gains `error`, `panoptic_png`, `segments`, `uncertainty` and `caveat`,
        each after `prefix`. A row that cannot be segmented has `error` alone. Nothing runs until it is read.
        """
        from lsegment.distributed.user_dataset import Columns, with_stages

        stages = self._choices.stages()
        columns = Columns(column, item_of, partial(rows.row_of, stages.plan.categories), rows.SCHEMA, prefix)
        segmented: RayDataset = with_stages(dataset, stages.detect, stages.select, columns)
        return segmented
