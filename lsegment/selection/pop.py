"""POP (section 2.3): templates are placed in the detector's boxes, and chosen by their likelihood ratio."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt
from scipy.special import logit

from lsegment.generative.pop.configuration import Patch, Supports, search
from lsegment.generative.pop.edges import UNSEEN, brightness
from lsegment.generative.pop.lattice import MAX_POINTS, Lattice, silhouette
from lsegment.generative.pop.model import SLACK, Fit, PopModel, frame, window_side
from lsegment.generative.pop.settings import PopTrainingSettings
from lsegment.selection.base import (
    NOBODY,
    Evidence,
    Scene,
    Selection,
    SelectorSettings,
    Span,
)
from lsegment.selection.fusion import paint, shown
from lsegment.selection.learned import GenerativeSelector
from lsegment.settings import Share
from lsegment.structures import Categories, Cells, Detections, Mask
from lsegment.structures.boxes import box_iou

SAME_PLACE = 0.5
"""Boxes that overlap by more may be one object's, so neither is taken to hide the other when it is refitted."""
SURE = 0.3
"""To count as an occluder in that refit, an object must bring this share of its class's usual log posterior."""
OVERHANG = 10
"""A box that leaves the image by more than this many times its size is discarded."""
SCORE_MARGIN = 1e-4
"""Keeps the log odds of scores 0 and 1 finite."""


class PopSettings(SelectorSettings):
    name: str = "pop"
    model: str = "shapes-pop"
    """A folder from `lsegment train generative` with `generative.kinds=[pop]`, or the shipped model's name."""
    penalty: float = 75.0
    """Taken from the log posterior for each object."""
    score_weight: NonNegativeFloat = 25.0
    """Of the detector's log odds, which are the prior on an object's place. At 0 the edges alone decide."""
    max_iou: Share = 0.8
    """The prior bars two objects whose boxes overlap by more."""
    min_score: float = 0.0
    max_candidates: PositiveInt = 100
    """Templates are placed in this many boxes at most, the highest scores first."""


class _Instance(NamedTuple):
    candidate: int
    fit: Fit
    canvas: np.ndarray
    patch: Patch


class Pop(GenerativeSelector[PopSettings]):
    """Each candidate has up to two instantiations: as if in front, and fitted to what others leave in view."""

    settings_class, kind = PopSettings, "pop"
    search_space: ClassVar = {
        "penalty": Span(-50.0, 400.0),
        "score_weight": Span(0.0, 100.0),
        "max_iou": Span(0.4, 1.0),
        "min_score": Span(0.0, 0.5),
    }
    needs_masks, completes_masks = False, True
    term_meanings: ClassVar = {
        "log_ratio": "the log likelihood ratio of its template against background, if nothing hid it",
        "gain": "what the scene's log posterior owes to it if selected, or would gain from it if not",
        "known_category": "whether the model has its class; if not, it took the best template of any",
    }

    def __init__(self, settings: PopSettings, categories: Categories, seed: int = 0) -> None:
        super().__init__(settings, categories, seed)
        trained_with = PopTrainingSettings.model_validate(self.folder.manifest["pop"])
        self.model = PopModel.from_arrays(trained_with, self.folder.arrays("pop"))
        self._templates = {i: np.flatnonzero(self.model.classes == label) for i, label in self.labels.items()}

    def gather(self, scenes: Sequence[Scene], device: str) -> list[Evidence]:
        return [self._gather(scene) for scene in scenes]

    def _gather(self, scene: Scene) -> Evidence:
        found, places = scene.detections, _usable(scene.detections)[: self.settings.max_candidates]
        instances, size = self._instantiate(scene, places) if len(places) else ([], (1, 1))
        frames = frame(found.boxes_xyxy, self.model.settings)
        masks = [Mask.from_box(np.zeros(4), found.size)] * len(found)
        for k, instance in enumerate(instances):
            mask = silhouette(instance.canvas, frames[instance.candidate], found.size)
            if k < len(places):
                masks[instance.candidate] = mask
            else:
                masks.append(mask)
        arrays = {
            "candidates": np.array([instance.candidate for instance in instances], dtype=np.int64),
            "masks": np.append(places, np.arange(len(found), len(masks))),
            "log_priors": np.array([instance.fit.log_prior for instance in instances], dtype=float),
            "log_ratios": np.array([np.nansum(instance.patch.ratios) for instance in instances], dtype=float),
        }
        supports = Supports.of([instance.patch for instance in instances], size)
        return Evidence(Cells.cut(masks, found.size), arrays | supports.to_arrays())

    def _instantiate(self, scene: Scene, places: np.ndarray) -> tuple[list[_Instance], tuple[int, int]]:
        """One for each place, in order, then those fitted behind others; and the lattice's size."""
        model, found, side = self.model, scene.detections, window_side(self.model.settings)
        frames = frame(found.boxes_xyxy, model.settings)
        zoom = _zoom(found[places], frames[places], side)
        lattice = Lattice.of(brightness(scene.image), zoom, model.settings.contrast)

        def best(i: int, window: np.ndarray) -> _Instance:
            templates = self._templates.get(int(found.category_ids[i]), range(len(model)))
            fit = model.fit(window, templates, SLACK)[0]
            canvas = model.instantiate(fit)
            return _Instance(i, fit, canvas, lattice.place(canvas, frames[i], model.settings))

        windows = [lattice.window(frames[i], side) for i in places]
        alone = [best(i, window) for i, window in zip(places.tolist(), windows, strict=True)]
        ious = box_iou(found.boxes_xyxy[places][:, None], found.boxes_xyxy[places])
        costs = SURE * model.usual[[instance.fit.template for instance in alone]]
        supports = Supports.of([instance.patch for instance in alone], lattice.size)
        sure, _ = search(supports, -costs, ious > SAME_PLACE)
        behind = []
        for k, i in enumerate(places.tolist()):
            before = sure[: np.append(sure, k).tolist().index(k)]
            if occluders := [alone[j].patch for j in before if 0 < ious[k, j] <= SAME_PLACE]:
                window = lattice.hiding(occluders).window(frames[i], side)
                if (window != windows[k]).any() and (window != UNSEEN).any():
                    behind.append(best(i, window))
        return alone + behind, lattice.size

    def decide(self, detections: Detections, evidence: Evidence, settings: PopSettings) -> Selection:
        cells, arrays, count = evidence.cells, evidence.arrays, len(detections)
        candidates, masks = arrays["candidates"], arrays["masks"]
        scores, boxes = detections.scores[candidates], detections.boxes_xyxy[candidates]
        odds = logit(scores.clip(SCORE_MARGIN, 1 - SCORE_MARGIN))
        log_priors = arrays["log_priors"] + settings.score_weight * odds - settings.penalty
        log_priors[(scores < settings.min_score) | (cells.mask_areas[masks] == 0)] = -np.inf
        rivals = (candidates[:, None] == candidates) | (box_iou(boxes[:, None], boxes) > settings.max_iou)
        chosen, gains = search(Supports.from_arrays(arrays), log_priors, rivals)

        painted, _ = paint(cells, masks[chosen], 1.0)
        candidate_of = np.full(len(cells.offsets), NOBODY, dtype=np.int32)
        candidate_of[masks] = candidates
        owners = candidate_of[painted]
        selected = shown(owners, count)
        log_ratio, gain = np.full((2, count), np.nan)
        np.fmax.at(log_ratio, candidates, arrays["log_ratios"])
        np.fmax.at(gain, candidates, np.where(np.isfinite(gains), gains, np.nan))
        gain[candidates[chosen]] = gains[chosen]
        known = np.isin(detections.category_ids, list(self._templates))
        return Selection(
            selected.astype(np.int8),
            owners,
            detections.category_ids,
            {"log_ratio": log_ratio, "gain": gain, "known_category": known},
            amodal={int(candidates[h]): cells.mask(masks[h]) for h in chosen if selected[candidates[h]]},
        )


def _usable(found: Detections) -> np.ndarray:
    """The candidates whose boxes are a pixel wide and high inside the image, the highest scores first."""
    inside = found.boxes_xyxy.clip(0, found.size[::-1] * 2)
    near = np.abs(found.boxes_xyxy - inside) <= OVERHANG * max(found.size)
    usable = (inside[:, 2:] - inside[:, :2] >= 1).all(axis=1) & near.all(axis=1)
    ranked = np.argsort(-found.scores, kind="stable")
    return ranked[usable[ranked]]


def _zoom(found: Detections, frames: np.ndarray, side: int) -> float:
    """The lattice has a point for each of a template's in the median box, unless the frames would be too large."""
    weights = found.scores.clip(SCORE_MARGIN, 1)
    median = np.quantile(frames[:, 2] - frames[:, 0], 0.5, method="inverted_cdf", weights=weights)
    inside = frames.clip(0, found.size[::-1] * 2)
    return float(
        min(side / median, math.sqrt(MAX_POINTS / (inside[:, 2:] - inside[:, :2]).prod(axis=1).sum()))
    )
