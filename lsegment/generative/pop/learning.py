"""Templates from few examples, by EM. An example's subclass and its parts' moves are hidden."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.special import logsumexp, softmax

from lsegment.generative.pop.edges import edge_features, resample, unpack
from lsegment.generative.pop.model import PopModel, frame, window_side
from lsegment.generative.pop.patchwork import CHANNELS, SILHOUETTE
from lsegment.generative.pop.settings import PopTrainingSettings
from lsegment.structures import Mask

RESTARTS = 8
RIGID_ITERATIONS = 10
OUTLINE = 2
"""How far outside its mask an object's own edges lie, once spread."""
FIRST_VARIANCE = 1.0
LEAST_VARIANCE = 0.25


class Example(NamedTuple):
    """One whole object, resampled to its window."""

    grey: np.ndarray
    silhouette: np.ndarray
    size: float
    """The longer side of its box, in pixels."""

    @classmethod
    def cut(cls, grey: np.ndarray, mask: Mask, settings: PopTrainingSettings) -> "Example":
        box, shape = np.array(mask.extent, dtype=float), (window_side(settings),) * 2
        around = frame(box, settings)
        silhouette = resample(mask.to_array(), around, shape)
        return cls(resample(grey, around, shape), silhouette, float(max(mask.bbox[2:])))

    def mirrored(self) -> "Example":
        return Example(self.grey[:, ::-1], self.silhouette[:, ::-1], self.size)

    def window(self, contrast: float) -> np.ndarray:
        """Without the edges of its neighbours."""
        own = binary_dilation(self.silhouette >= 0.5, np.ones((3, 3)), OUTLINE)
        return np.asarray(edge_features(self.grey, contrast) * own)


def learn_class(
    examples: Sequence[Example], label: int, settings: PopTrainingSettings, seed: int
) -> PopModel:
    """The subclasses of one class. The E step is soft in the subclass, and takes the likeliest moves."""
    examples = [*examples, *(example.mirrored() for example in examples if settings.mirror)]
    windows = np.stack([example.window(settings.contrast) for example in examples])
    silhouettes = np.stack([example.silhouette for example in examples])
    features = np.concatenate([unpack(windows), silhouettes[..., None]], axis=-1)
    sizes = np.array([example.size for example in examples])

    parts = settings.grid // settings.step - 1
    unmoved = np.stack([_aligned(each, np.zeros((parts, parts, 2), int), settings) for each in features])
    weights = _rigid_mixture(unmoved[..., :SILHOUETTE], settings, np.random.default_rng([seed, label]))
    moves = np.zeros((*weights.shape, parts, parts, 2), dtype=np.int64)
    model = _maximise(features, sizes, weights, moves, label, settings)
    model = replace(model, variances=np.full(len(model), FIRST_VARIANCE))
    for _ in range(settings.iterations):
        posteriors, moves = _expect(model, windows)
        model = _maximise(features, sizes, softmax(posteriors, axis=1), moves, label, settings)
    usual = _expect(model, windows)[0].max(axis=1).mean()
    return replace(model, usual=np.full(len(model), usual))


def _rigid_mixture(edges: np.ndarray, settings: PopTrainingSettings, rng: np.random.Generator) -> np.ndarray:
    """(examples, subclasses) responsibilities under the likeliest of several mixtures of rigid templates."""
    edges = edges.reshape(len(edges), -1)
    edges = edges[:, edges.any(axis=0)]
    common = edges @ edges.T
    distances = (common.diagonal()[:, None] + common.diagonal() - 2 * common).astype(float)
    tries = []
    for _ in range(RESTARTS):
        seeds = [int(rng.integers(len(edges)))]
        while len(seeds) < settings.subclasses and (apart := distances[:, seeds].min(axis=1) ** 2).any():
            seeds.append(int(rng.choice(len(edges), p=apart / apart.sum())))
        weights = np.eye(len(seeds), dtype=np.float32)[distances[:, seeds].argmin(axis=1)]
        for _ in range(RIGID_ITERATIONS):
            weights = weights[:, _living(weights)]
            means = weights.T @ edges / weights.sum(axis=0)[:, None]
            chances = settings.background + (settings.ceiling - settings.background) * means
            absent = np.log(1 - chances)
            joint = edges @ (np.log(chances) - absent).T + absent.sum(axis=1) + np.log(weights.mean(axis=0))
            weights, before = softmax(joint, axis=1), weights
            if np.allclose(weights, before, atol=1e-3):
                break
        tries.append((logsumexp(joint, axis=1).sum(), weights))
    return np.asarray(max(tries, key=lambda tried: tried[0])[1])


def _living(weights: np.ndarray) -> np.ndarray:
    """The subclasses that are some example's likeliest."""
    return np.unique(weights.argmax(axis=1))


def _expect(model: PopModel, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log posteriors (examples, subclasses), and the moves that give them."""
    fits = [[model.fit(window, [t])[0] for t in range(len(model))] for window in windows]
    posteriors = [[model.log_posterior(w, fit) for fit in own] for w, own in zip(windows, fits, strict=True)]
    return np.array(posteriors), np.array([[fit.moves for fit in own] for own in fits])


def _maximise(
    features: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    moves: np.ndarray,
    label: int,
    settings: PopTrainingSettings,
) -> PopModel:
    living, likeliest = _living(weights), weights.argmax(axis=1)
    frequencies, variances = [], []
    for m in living:
        members = np.flatnonzero(weights[:, m] >= min(1e-3, weights[:, m].max()))
        aligned = [_aligned(features[n], moves[n, m], settings) for n in members]
        frequencies.append(np.average(aligned, axis=0, weights=weights[members, m]))
        variances.append(np.average((moves[:, m] ** 2).mean(axis=(1, 2, 3)), weights=weights[:, m]))
    return PopModel(
        settings,
        np.rint(255 * np.clip(frequencies, 0, 1)).astype(np.uint8),
        np.full(len(living), label),
        np.log(weights[:, living].sum(axis=0) / weights[:, living].sum()).astype(float),
        np.maximum(variances, LEAST_VARIANCE),
        np.array([[sizes[likeliest == m].min(), sizes[likeliest == m].max()] for m in living]),
        np.zeros(len(living)),
    )


def _aligned(features: np.ndarray, moves: np.ndarray, settings: PopTrainingSettings) -> np.ndarray:
    """What lies under each moved part, brought back to the part's own place. Overlaps are averaged."""
    grid, step = settings.grid, settings.step
    total, covering = np.zeros((grid, grid, CHANNELS), np.float32), np.zeros((grid, grid, 1), np.float32)
    for i, row in enumerate((moves + (len(features) - grid) // 2).tolist()):
        for j, (dy, dx) in enumerate(row):
            y, x, side = i * step, j * step, 2 * step
            total[y : y + side, x : x + side] += features[y + dy : y + dy + side, x + dx : x + dx + side]
            covering[y : y + side, x : x + side] += 1
    return total / covering
