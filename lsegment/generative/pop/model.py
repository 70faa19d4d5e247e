"""The templates of every subclass (equation 2.5), and matching them to one place (2.7)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lsegment.generative.pop.edges import edge_features, resample
from lsegment.generative.pop.patchwork import (
    CHANNELS,
    SILHOUETTE,
    best_moves,
    log_ratios,
    part_scores,
    patchwork,
    ratio_tables,
)
from lsegment.generative.pop.settings import PopTrainingSettings

SLACK = 2
"""How far along each axis the shift r is searched, around a place that is known only roughly."""
_PER_TEMPLATE = ("classes", "log_shares", "variances", "sizes", "usual")


def window_side(settings: PopTrainingSettings) -> int:
    return settings.grid + 2 * (settings.reach + SLACK)


def frame(box_xyxy: np.ndarray, settings: PopTrainingSettings) -> np.ndarray:
    """The square of the image that is the window of an object in this box. Also for (N, 4) boxes."""
    low, high = box_xyxy[..., :2], box_xyxy[..., 2:]
    half = (high - low).max(axis=-1, keepdims=True) / 2 * window_side(settings) / settings.side
    return np.concatenate([(low + high) / 2 - half, (low + high) / 2 + half], axis=-1)


def cut_window(grey: np.ndarray, box_xyxy: np.ndarray, settings: PopTrainingSettings) -> np.ndarray:
    side = window_side(settings)
    return edge_features(resample(grey, frame(box_xyxy, settings), (side, side)), settings.contrast)


class Fit(NamedTuple):
    template: int
    moves: np.ndarray
    log_prior: float
    """Of the subclass and of v."""
    estimate: float
    """The log posterior, with each part scored alone."""


@dataclass(frozen=True, eq=False)
class PopModel:
    """T templates, one for each subclass."""

    settings: PopTrainingSettings
    frequencies: np.ndarray
    """(T, grid, grid, 9) uint8: how often, in 255ths, a point of the aligned examples has each edge, and is
    on the object."""
    classes: np.ndarray
    """(T,) Positions among the model's categories."""
    log_shares: np.ndarray
    """(T,) Of each subclass in its class."""
    variances: np.ndarray
    """(T,) Of each coordinate of a part's v."""
    sizes: np.ndarray
    """(T, 2) The least and the greatest longer side of the examples' boxes, in pixels."""
    usual: np.ndarray
    """(T,) The examples' mean log posterior."""

    def __len__(self) -> int:
        return len(self.classes)

    @cached_property
    def templates(self) -> np.ndarray:
        settings, templates = self.settings, self.frequencies / np.float32(255)
        edges = templates[..., :SILHOUETTE]
        edges[:] = np.maximum(edges, settings.reversal * np.roll(edges, 4, axis=-1))
        edges[:] = settings.background + (settings.ceiling - settings.background) * edges
        edges[edges.max(axis=-1) < settings.rho] = settings.background
        return np.asarray(templates)

    @cached_property
    def _tables(self) -> np.ndarray:
        return ratio_tables(self.templates, self.settings.background)

    @cached_property
    def _has_edges(self) -> np.ndarray:
        return np.asarray(self.templates[..., :SILHOUETTE].max(axis=-1) >= self.settings.rho)

    @cached_property
    def _move_priors(self) -> np.ndarray:
        """(T, 2 reach + 1, 2 reach + 1) A Gaussian's logarithm, normalised over the moves within reach."""
        squares = np.arange(-self.settings.reach, self.settings.reach + 1) ** 2
        exponents = -(squares[:, None] + squares) / (2 * self.variances[:, None, None])
        return np.asarray(exponents - np.log(np.exp(exponents).sum(axis=(1, 2), keepdims=True)))

    def fit(self, window: np.ndarray, templates: Iterable[int], slack: int = 0) -> list[Fit]:
        """Each template's best instantiation with r within `slack` (at most `SLACK`), the best first."""
        fits, far = [], self.settings.reach + min(slack, SLACK)
        for t in templates:
            scores = part_scores(window, self._tables[t], self._has_edges[t], self.settings.step, far)
            estimate, log_prior, moves = best_moves(scores, self._move_priors[t])
            fits.append(Fit(int(t), moves, log_prior + self.log_shares[t], estimate + self.log_shares[t]))
        return sorted(fits, key=lambda fit: -fit.estimate)

    def instantiate(self, fit: Fit) -> np.ndarray:
        """Equation 2.2: (side, side, 9) probabilities on the window."""
        settings, template = self.settings, self.templates[fit.template]
        return patchwork(template, fit.moves, settings.step, window_side(settings), settings.background)

    def log_posterior(self, window: np.ndarray, fit: Fit) -> float:
        """The logarithm of equation 2.4 and of the prior."""
        same, settings = np.arange(len(window)), self.settings
        ratios = log_ratios(window, self.instantiate(fit), same, same, settings.background, settings.rho)
        return float(np.nansum(ratios)) + fit.log_prior

    def classify(self, window: np.ndarray) -> int:
        """Equation 2.7, for an object at the window's centre."""
        fits = self.fit(window, range(len(self)))
        return int(self.classes[max(fits, key=lambda fit: self.log_posterior(window, fit)).template])

    @classmethod
    def join(cls, models: Sequence["PopModel"]) -> "PopModel":
        names = ("frequencies", *_PER_TEMPLATE)
        return cls(models[0].settings, *(np.concatenate([getattr(m, n) for m in models]) for n in names))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Most frequencies are 0, and are left out."""
        present = self.frequencies > 0
        packed = {"present": np.packbits(present), "frequencies": self.frequencies[present]}
        return packed | {name: getattr(self, name) for name in _PER_TEMPLATE}

    @classmethod
    def from_arrays(cls, settings: PopTrainingSettings, arrays: Mapping[str, np.ndarray]) -> "PopModel":
        frequencies = np.zeros((len(arrays["classes"]), settings.grid, settings.grid, CHANNELS), np.uint8)
        present = np.unpackbits(arrays["present"], count=frequencies.size).reshape(frequencies.shape)
        frequencies[present > 0] = arrays["frequencies"]
        return cls(settings, frequencies, *(arrays[name] for name in _PER_TEMPLATE))
