"""Fitting, in three stages: the feature model, the refiner, the scorer.

The later stages must see likelihoods as they will be on new images. So each training image gets those of
a feature model that was fitted on the other folds.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lsegment import devices
from lsegment.errors import InputError
from lsegment.generative.feature_model import FeatureModel, FeatureSample
from lsegment.hub import HubModel
from lsegment.selection.posterior import raster
from lsegment.selection.posterior.example import Example
from lsegment.selection.posterior.lessons import Truth, disguise, perfected, refiner_lessons
from lsegment.selection.posterior.likelihoods import CLASS_MAPS, ImageLikelihoods, labels_of
from lsegment.selection.posterior.model import PosteriorModel, measure
from lsegment.selection.posterior.planes import COLOUR_PLANES, MASK_IOU_SCALARS, Draughtsman
from lsegment.selection.posterior.refiner import pixel_logits
from lsegment.selection.posterior.scorer import MEMBERS
from lsegment.selection.posterior.settings import SelectorTrainingSettings
from lsegment.selection.posterior.terms import terms_of
from lsegment.storage.models import ModelFolder
from lsegment.structures import Categories
from lsegment.team import Team

FOLDS = 8
LEAST_IMAGES = 4
CLASS_FREE_SHARE = 0.2
DISGUISED_SHARE, PERFECTED_SHARE = 0.3, 0.2
"""Of the images that the refiner learns from."""
DISGUISES = 4
"""Of each image that the scorer learns from. Together they weigh as much as the image itself."""
STEPS_PER_ROW = 25
"""Of the history."""
WEIGHT_PENALTY = 2e-3
NOVELTY_MARGIN = 1.25
"""An image is unfamiliar at this many times the novelty that 99% of held-out training images stay under."""


class Fitting:
    def __init__(
        self,
        examples: Sequence[Example],
        things: Categories,
        settings: SelectorTrainingSettings,
        seed: int,
        team: Team,
    ) -> None:
        self.examples, self.settings, self.seed, self.team = examples, settings, seed, team
        self.truths = [Truth.of(example.truth, things) for example in examples]
        if (labelled := sum(len(truth.objects) > 0 for truth in self.truths)) < LEAST_IMAGES:
            raise InputError(f"only {labelled} usable images hold a true thing; {LEAST_IMAGES} are the least")
        self.counts = Counter(i for truth in self.truths for i in truth.category_ids.tolist())
        self.categories = Categories(category for category in things if self.counts[category.id])
        self.labels = {category.id: position for position, category in enumerate(self.categories)}
        features = examples[0].features
        self.channels = None if features is None else features.shape[-1]
        self.rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        self.model = PosteriorModel(self.channels, len(self.categories))
        self.history: list[dict[str, Any]] = []
        self._held_out: dict[int, FeatureModel] = {}

    def run(self) -> PosteriorModel:
        self._fit_features()
        if self.settings.refiner_steps:
            self._fit_refiner()
        self.model.eval()
        self._fit_scorer()
        return self.model

    def write(self, folder: str, backbone: HubModel | None, about: Mapping[str, Any]) -> ModelFolder:
        described = backbone and {
            "source": backbone.folder or f"{backbone.name}@{backbone.fingerprint}",
            "channels": self.channels,
            "patches": self.settings.patches,
        }
        manifest = {
            "backbone": described,
            "history": self.history,
            "categories": self.categories.to_coco(),
            "training": self.settings.model_dump(mode="json")
            | {"seed": self.seed, "objects": self.counts.total()},
        }
        return ModelFolder.write(
            folder, "selector", {**manifest, **about}, {"posterior": self.model.to_arrays()}
        )

    def _rarity(self, category_ids: np.ndarray) -> np.ndarray:
        """PQ is a mean over classes, so an object of a rare class counts for more."""
        return np.asarray((np.array([self.counts[i] for i in category_ids.tolist()]) + 10.0) ** -0.35)

    def _fit_features(self) -> None:
        if self.model.features is None or self.channels is None:
            return
        self.team.tell("fitting the feature model")
        samples = {}
        for k, (example, truth) in enumerate(zip(self.examples, self.truths, strict=True)):
            if len(truth.objects) and example.features is not None:
                panoptic, shape = truth.panoptic, example.features.shape[:2]
                stuff = np.flatnonzero(
                    ~np.isin(panoptic.category_ids, self.categories.ids) & ~panoptic.iscrowd
                )
                samples[k] = FeatureSample.draw(
                    torch.from_numpy(example.features.astype(np.float32)).flatten(0, 1),
                    torch.from_numpy(raster.patch_coverage(truth.masks, shape)),
                    torch.from_numpy(labels_of(truth.category_ids, self.labels)),
                    torch.from_numpy(
                        raster.patch_coverage([panoptic.mask(s) for s in stuff.tolist()], shape).sum(0)
                    ),
                )
        self.model.features.fit(list(samples.values()))
        for fold in range(min(FOLDS, len(samples))):
            left_out = set(list(samples)[fold::FOLDS])
            rest = [sample for k, sample in samples.items() if k not in left_out]
            self._held_out |= dict.fromkeys(
                left_out, FeatureModel(self.channels, len(self.categories)).fit(rest)
            )
        novelties = [m.novelty(torch.tensor(self.examples[k].features)) for k, m in self._held_out.items()]
        self.model.features.novelty_limit.fill_(NOVELTY_MARGIN * float(np.quantile(novelties, 0.99)) + 1)

    def _images(self, purpose: str) -> Iterator[tuple[Example, Truth, ImageLikelihoods | None]]:
        for k, (example, truth) in enumerate(zip(self.examples, self.truths, strict=True)):
            if k % 25 == 0:
                self.team.tell(f"{purpose}: image {k} of {len(self.examples)}")
            if len(example.detections):
                model, features = self._held_out.get(k, self.model.features), example.features
                yield (
                    example,
                    truth,
                    ImageLikelihoods(model, features) if model and features is not None else None,
                )

    def _descend(
        self,
        name: str,
        module: nn.Module,
        loss: Callable[[int], Tensor],
        steps: int,
        rate: float,
        decay: float,
    ) -> None:
        optimiser = torch.optim.AdamW(module.parameters(), weight_decay=decay, fused=True)
        recent = []
        for step in range(steps):
            warmed = min(10 * (step + 1) / steps, 1)
            optimiser.param_groups[0]["lr"] = float(rate * warmed * (1 + np.cos(np.pi * step / steps)) / 2)
            optimiser.zero_grad()
            (value := loss(step)).backward()
            optimiser.step()
            recent.append(value.detach())
            if len(recent) == STEPS_PER_ROW or step + 1 == steps:
                mean, recent = float(torch.stack(recent).mean()), []
                self.history.append({"stage": name, "step": step + 1, "training": mean})
                self.team.tell(f"fitting the {name}: step {step + 1} of {steps}, loss {mean:.3f}")

    def _fit_refiner(self) -> None:
        lessons = []
        for example, truth, likelihoods in self._images("pairing candidates with the truth"):
            given, pixels = example.detections, example.pixels
            versions = [disguise(given, self.rng)[1] if self.rng.random() < DISGUISED_SHARE else given]
            if self.rng.random() < PERFECTED_SHARE:
                versions.append(perfected(disguise(given, self.rng)[1], truth, self.rng))
            for found in versions:
                draughtsman = Draughtsman(
                    pixels, found, labels_of(found.category_ids, self.labels), likelihoods
                )
                if lesson := refiner_lessons(draughtsman, truth, self._rarity(truth.category_ids)):
                    lessons.append(lesson)
        if not lessons:
            raise InputError("no candidate overlaps a true thing; are they for these images and categories?")
        *columns, weights = (torch.cat(column) for column in zip(*lessons, strict=True))
        lessons.clear()
        device, size = self.team.device, 48
        refiner = self.model.refiner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        def loss(step: int) -> Tensor:
            rows = torch.multinomial(weights, size, replacement=True)
            planes, scalars, softened, targets = (column[rows].float() for column in columns)
            planes[torch.rand(size) < CLASS_FREE_SHARE, -CLASS_MAPS:] = 0
            scalars[torch.rand(size) < 0.2, MASK_IOU_SCALARS] = 0
            signs = 2 * torch.randint(2, (size, 1, 1, 1)) - 1
            planes[:, COLOUR_PLANES] = planes[:, COLOUR_PLANES][:, torch.randperm(3)] * signs
            planes, softened, targets = (
                (each.flip(-1) if step % 2 else each).to(device) for each in (planes, softened, targets)
            )
            with devices.autocast(device, self.settings.precision):
                fields = refiner(planes, scalars.to(device))
            logits, counted, targets = pixel_logits(fields, softened), targets >= 0, targets.clamp_min(0)
            belief = logits.sigmoid() * counted
            shared = (belief * targets).sum((1, 2))
            iou = shared / ((belief + targets).sum((1, 2)) - shared + 1)
            return F.binary_cross_entropy_with_logits(logits, targets, counted.float()) + (1 - iou).mean() / 2

        self._descend("refiner", refiner, loss, self.settings.refiner_steps, 6e-3, 0.1)
        refiner.to("cpu", memory_format=torch.contiguous_format)

    def _scorer_rows(self) -> Iterator[dict[str, np.ndarray]]:
        for example, truth, likelihoods in self._images("refining the candidates"):
            given = example.detections
            labels = labels_of(given.category_ids, self.labels)
            measured, refined = measure(self.model.refiner, example.pixels, given, labels, likelihoods)
            iou, counted = truth.matches([each.mask for each in refined], given.category_ids)
            weights = counted * self._rarity(given.category_ids) * np.sqrt(given.scores.clip(0, 1) + 0.1)
            versions = [
                (np.arange(len(given)), given),
                *(disguise(given, self.rng) for _ in range(DISGUISES)),
            ]
            for which, found in versions:
                if len(which):
                    yield terms_of(replace(measured.subset(which), found=found), example.seen) | {
                        "iou": iou[which].astype(np.float32),
                        "known": measured.known[which],
                        "weight": weights[which] / (1 if found is given else DISGUISES),
                    }

    def _fit_scorer(self) -> None:
        parts = list(self._scorer_rows())
        if not any(part["iou"].any() for part in parts):
            raise InputError("no candidate matches a true thing; are they for these images and categories?")
        table = {name: torch.from_numpy(np.concatenate([part[name] for part in parts])) for name in parts[0]}
        scorer, steps, size = self.model.scorer, self.settings.scorer_steps, 256
        terms: dict[str, Any] = dict(scorer.terms.items())
        for name, term in terms.items():
            term.standardise_like(table[name])
        batches = torch.multinomial(table["weight"], steps * MEMBERS * size, True).view(steps, MEMBERS, size)

        def loss(step: int) -> Tensor:
            rows = {name: column[batches[step]] for name, column in table.items()}
            known = rows["known"] & (torch.rand(MEMBERS, size) > CLASS_FREE_SHARE)
            match, quality = torch.stack(list(scorer(rows, known).values())).sum(0).unbind(-1)
            matched = (rows["iou"] > 0).float()
            return (
                F.binary_cross_entropy_with_logits(match, matched)
                + F.binary_cross_entropy_with_logits(quality, (2 * rows["iou"] - 1).clamp(0, 1), matched)
                + WEIGHT_PENALTY * sum(term.size() for term in terms.values())
            )

        self._descend("scorer", scorer, loss, steps, 1e-2, 0)
