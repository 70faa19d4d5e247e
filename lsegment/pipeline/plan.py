"""Everything that a command settles before Ray starts: the source, the models and the categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lsegment.datasets.base import Dataset
from lsegment.datasets.coco import AMODAL_KEY
from lsegment.datasets.index import Index, Record
from lsegment.datasets.registry import open_dataset
from lsegment.datasets.results import attach_results
from lsegment.detectors.plan import DetectorPlan, plan_detector
from lsegment.errors import InputError
from lsegment.evaluation.panoptic_files import MERGED_STUFF_NOTE
from lsegment.occlusion.plan import Occlusion, plan_occlusion
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stuff import StuffSource
from lsegment.selection.base import Selector, SelectorSettings
from lsegment.selection.registry import selector_class
from lsegment.storage import files
from lsegment.storage.cache import Cache
from lsegment.structures import Categories, Panoptic, Size


@dataclass(frozen=True)
class Plan:
    """Small, and pickled to every worker. The images are in the `Index`, which stays on the driver."""

    recipe: Recipe
    dataset: Dataset
    string_ids: bool
    categories: Categories
    """The run's: the things, and then `background` or the stuff source's classes."""
    detections: str | None
    detector: DetectorPlan | None
    """None if the candidates come from the `detections` file, or with the items."""
    occlusion: Occlusion
    stuff: StuffSource | None
    cache: Cache
    notes: tuple[str, ...]

    @property
    def detector_name(self) -> str:
        if self.detector:
            return self.detector.name
        return f"results file {self.detections}" if self.detections else "given candidates"

    @property
    def detects_with_networks(self) -> bool:
        return bool(self.detector or self.occlusion.runs_network or (self.stuff and self.stuff.network))

    @property
    def selector_class(self) -> type[Selector[Any]]:
        return selector_class(self.recipe.selector.name)

    def selector(self, settings: SelectorSettings | None = None) -> Selector[Any]:
        """By default the recipe's own."""
        settings = settings or self.recipe.selector
        return selector_class(settings.name)(settings, self.categories.things, self.recipe.seed)

    @cached_property
    def baseline(self) -> Selector[Any] | None:
        """Scored beside the selector, if there is truth and the two differ."""
        differs = self.recipe.baseline != self.recipe.selector
        return self.selector(self.recipe.baseline) if differs and self.dataset.has_truth else None

    def fitted_images(self, selector: Selector[Any]) -> frozenset[str]:
        """Digests of the images that the selector's or the detector's model is known to have been fitted on."""
        return selector.fitted_images.union(self.detector.family.fitted_images if self.detector else ())

    def truth(self, record: Record, size: Size | None) -> Panoptic:
        """In the run's categories."""
        truth = self.dataset.truth(record, size)
        return truth if self.stuff else truth.with_stuff_as_background(self.categories)

    def input_files(self, record: Record) -> list[str]:
        """Every file that one image's result depends on."""
        label_file = self.stuff.label_file(record) if self.stuff else None
        return [
            *self.dataset.input_files(record),
            *self.occlusion.input_files(record.path, record.file_name),
            *([label_file] if label_file else []),
        ]


def open_source(
    source: str, recipe: Recipe, skip: Sequence[str] = (), training: bool = False
) -> tuple[Dataset, Index]:
    folders = (recipe.cache_dir, recipe.stuff.labels, recipe.occlusion.folder, *skip)
    return open_dataset(
        source, recipe.dataset, [files.absolute(folder) for folder in folders if folder], training
    )


def require_truth(dataset: Dataset, purpose: str) -> Categories:
    if not dataset.has_truth or not dataset.categories or not dataset.categories.things:
        raise InputError(f"{dataset.path}: has no true masks of things, which {purpose} needs")
    return dataset.categories


def require_amodal(dataset: Dataset, purpose: str) -> None:
    if not dataset.has_amodal:
        raise InputError(
            f"{dataset.path}: has no amodal masks, which {purpose} needs; "
            f"KINS has them, and so does a COCO file with `{AMODAL_KEY}`"
        )


def make_plan(
    dataset: Dataset, index: Index, recipe: Recipe, own_detector: Any = None, given: Categories | None = None
) -> Plan:
    """Raises `InputError` for anything that can be known to be wrong without running a network.

    `own_detector` is a user's class or object. With `given`, the items bring candidates of those things.
    """
    notes = list(dataset.notes)
    named = dataset.categories or None
    detections = files.absolute(recipe.detections) if recipe.detections else None
    detector, needs_masks = None, selector_class(recipe.selector.name).needs_masks
    if given is not None:
        things = given
    elif detections:
        things = dataset.things_for_results(detections)
        notes += attach_results(detections, "results", index, things, needs_masks)
    else:
        detector = plan_detector(recipe.detector, own_detector)
        things = (named or detector.categories).things
        notes += _match_notes(detector, things, dataset.path)
        if needs_masks and not detector.family.has_masks:
            notes.append(f"{detector.name} gives boxes alone, which {recipe.selector.name} takes as masks.")
        elif dataset.has_truth and not detector.family.has_masks:
            notes.append(
                f"{detector.name} gives boxes alone, so the PQ of {recipe.baseline.name} is that of boxes."
            )

    stuff = StuffSource(recipe.stuff, named, things) if recipe.stuff.given else None
    categories = (named or things).things_and_background()
    if stuff:
        notes += stuff.notes
        categories = Categories([*things, *stuff.categories])
        if dataset.has_truth and not dataset.is_panoptic and categories.background.id not in categories:
            categories = Categories([*categories, categories.background])
        if stuff.results:
            notes += attach_results(stuff.results, "stuff", index, stuff.categories)
    elif dataset.has_truth and named and named.has_real_stuff:
        notes.append(MERGED_STUFF_NOTE)
    return Plan(
        recipe,
        dataset,
        index.string_ids,
        categories,
        detections,
        detector,
        plan_occlusion(recipe.occlusion),
        stuff,
        Cache(files.absolute(recipe.cache_dir) if recipe.cache_dir else None),
        tuple(notes),
    )


def _match_notes(detector: DetectorPlan, things: Categories, source: str) -> list[str]:
    matched = detector.categories.match(things)
    if not matched:
        raise InputError(
            f"{detector.name} has no class named like a category of {source}; pair them with detector.rename"
        )
    notes = []
    if extra := [c.name for c in detector.categories if c.id not in matched]:
        notes.append(
            f"The source lacks {len(extra)} of the detector's classes (such as {extra[0]}); they are left out."
        )
    if unseen := [c.name for c in things if c.id not in matched.values()]:
        notes.append(
            f"The detector lacks {len(unseen)} of the source's categories (such as {unseen[0]}); "
            "detector.rename can pair names."
        )
    return notes
