"""One `train detector` call: which images it learns from, and what it writes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lsegment.datasets.base import Dataset
from lsegment.datasets.index import Record
from lsegment.detectors.maskrcnn import MODEL_KIND
from lsegment.detectors.training.examples import Example
from lsegment.detectors.training.settings import DetectorTrainingSettings
from lsegment.detectors.training.start import Start
from lsegment.errors import InputError, RunError
from lsegment.pipeline.backlog import input_digest
from lsegment.pipeline.detect import Photo
from lsegment.pipeline.plan import open_source, require_amodal, require_truth
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stage import Item, Stage, skipped_note
from lsegment.storage.claim import Claim
from lsegment.storage.models import ModelFolder
from lsegment.storage.workspace import Workspace
from lsegment.structures import Categories
from lsegment.team import Team


class Finding(NamedTuple):
    """What one look at an image shows."""

    position: int
    digest: str | None
    error: str | None
    labels: list[int]


class LoadExamples(Stage):
    """Leaves each image's `Example` as its payload."""

    name = "load"

    def __init__(self, dataset: Dataset, things: Categories, sides: tuple[int, int], amodal: bool) -> None:
        self.dataset, self.things, self.sides, self.amodal = dataset, things, sides, amodal

    def process(self, items: list[Item]) -> list[Item]:
        return [self._load(item) for item in items]

    def _load(self, item: Item) -> Item:
        photo = Photo(self.dataset, item.record)
        truth = (self.dataset.amodal if self.amodal else self.dataset.truth)(item.record, photo.size)
        example = Example.of(item.record.position, photo.pixels, truth, self.things, self.sides)
        return replace(item, digest=photo.digest, payload=example)

    def survey(self, items: list[Item]) -> list[Finding]:
        return [
            Finding(i.record.position, i.digest, i.error, [] if i.error else i.payload.labels.tolist())
            for item in items
            for i in self([item])
        ]

    def example(self, item: Item) -> Example:
        """For an image that the survey passed. Leaving one out now would put the workers out of step."""
        [loaded] = self([item])
        if loaded.error:
            raise RunError(f"an image that could be read when the training began cannot now: {loaded.error}")
        example: Example = loaded.payload
        return example


@dataclass(frozen=True)
class Fit:
    """The work of each training worker. It is pickled to them."""

    start: Start
    things: Categories
    settings: DetectorTrainingSettings
    seed: int
    about: dict[str, Any]
    claim: Claim

    def __call__(self, team: Team, training: Any, validation: Any) -> None:
        """`training` and `validation` give this worker's examples for an epoch."""
        import torch

        from lsegment.detectors.training.loop import Training

        torch.manual_seed(self.seed)
        network = self.start.network([category.name for category in self.things])
        loop = Training(network, self.start.is_pretrained, self.settings, self.seed, team)
        loop.run(training, validation, self.about["counts"]["training"] // self.settings.workers)
        if team.rank == 0:
            arrays = {key: value.cpu().numpy() for key, value in network.state_dict().items()}
            history = loop.state["history"]
            result = {"history": history, "best_epoch": len(history) - loop.state["stale"]}
            self.claim.check()
            ModelFolder.write(self.claim.folder, MODEL_KIND, self.about | result, {"maskrcnn": arrays})


@dataclass(frozen=True)
class Division:
    training: frozenset[int]
    """Positions in the source, as is `validation`."""
    validation: frozenset[int]
    about: dict[str, Any]
    """For the model's manifest."""


class DetectorJob:
    """Building one checks the call, and changes nothing."""

    def __init__(
        self, source: str, output: str, recipe: Recipe, limit: int | None = None, overwrite: bool = False
    ) -> None:
        self.recipe, self.settings, self.limit = recipe, recipe.detector_training, limit
        self.dataset, self.index = open_source(source, recipe, skip=[output], training=True)
        self.things = require_truth(self.dataset, "training").things
        if self.settings.occlusion:
            require_amodal(self.dataset, "detector_training.occlusion")
        self.images = self.index.count(limit)
        self.start = Start(self.settings, recipe.detector.classes)
        settings = self.settings.model_dump(mode="json", exclude={"start", "checkpoint_seconds", "workers"})
        call = [input_digest(self.dataset, self.index, limit), self.things.to_coco(), settings, recipe.seed]
        self.workspace = Workspace.open(
            output, "train detector", [*call, self.start.digest or self.start.source], overwrite
        )
        if self.start.source == self.workspace.path:
            raise InputError(f"{self.start.source}: the training starts from it; choose another output")
        if not self.workspace.is_complete:
            self.start.network([])  # Weights that cannot be had, or do not fit, are refused here.
        design = self.start.design
        self.load = LoadExamples(
            self.dataset, self.things, (design.short_side, design.long_side), design.occlusion
        )

    def records(self, positions: frozenset[int] | None = None) -> Iterator[Record]:
        return (r for r in self.index.records(self.limit) if positions is None or r.position in positions)

    def divide(self, findings: Iterable[Finding]) -> Division:
        """The same seed holds out the same images. Validation is cut to a multiple of the workers."""
        found, workers = sorted(findings), self.settings.workers
        errors = [finding.error for finding in found if finding.error]
        usable = [finding for finding in found if not finding.error]
        if len(usable) < 2 * workers:
            cause = errors[0] if errors else "give more images"
            raise InputError(
                f"{self.dataset.path}: {len(usable)} of its images can be used, and {2 * workers} are needed; {cause}"
            )
        wanted = round(len(usable) * self.settings.validation_share)
        held = max(min(wanted, len(usable) - workers) // workers, 1) * workers
        shuffled = [usable[k] for k in np.random.default_rng(self.recipe.seed).permutation(len(usable))]
        objects = Counter(label for finding in shuffled[held:] for label in finding.labels)
        if not objects:
            cause = f"; {skipped_note(errors)[0]}" if errors else ""
            raise InputError(
                f"{self.dataset.path}: its {len(usable) - held} training images hold no object{cause}"
            )
        notes = [*self.dataset.notes, *skipped_note(errors)]
        if unseen := [c.name for label, c in enumerate(self.things, 1) if not objects[label]]:
            notes.append(f"No training image shows {len(unseen)} of the classes (such as {unseen[0]}).")
        about = {
            "design": self.start.design.model_dump(mode="json"),
            "categories": self.things.to_coco(),
            "training": self.settings.model_dump(mode="json") | {"seed": self.recipe.seed},
            "counts": {"training": len(usable) - held, "validation": held, "objects": objects.total()},
            "images": sorted({str(finding.digest) for finding in usable} | self.start.fitted_images),
            "notes": notes,
        }
        training, validation = (
            frozenset(f.position for f in part) for part in (shuffled[held:], shuffled[:held])
        )
        return Division(training, validation, about)

    def fit(self, division: Division, claim: Claim) -> Fit:
        return Fit(self.start, self.things, self.settings, self.recipe.seed, division.about, claim)

    def run(self, team: Team | None = None) -> ModelFolder:
        """In this process, without Ray. Checkpoints are kept only if `team` keeps them."""
        if not self.workspace.is_complete:
            with self.workspace.working(self.recipe.resources.lease_seconds) as claim:
                division = self.divide(self.load.survey([Item(record) for record in self.records()]))
                training = list(self.records(division.training))

                def shuffled(epoch: int) -> Iterator[Example]:
                    order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(training))
                    return (self.load.example(Item(training[k])) for k in order)

                def validation(epoch: int) -> Iterator[Example]:
                    return (self.load.example(Item(record)) for record in self.records(division.validation))

                self.fit(division, claim)(team or Team(), shuffled, validation)
        return ModelFolder.open(self.workspace.path, MODEL_KIND)
