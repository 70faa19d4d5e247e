"""Generative models of backbone features: a Gaussian for each class, and a mixture for the background.

All components share one covariance, and class means are shrunk towards the mean of all objects, so
that a rare class borrows from the others. Fitting is closed-form apart from a few rounds of k-means.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BACKGROUND_COMPONENTS = 24
COVARIANCE_SHRINKAGE = 0.2
WHITENED = 128
PATCHES_PER_OBJECT, PATCHES_PER_BACKGROUND = 8, 48


def pooled(coverage: Tensor, values: Tensor) -> Tensor:
    """(n, patches) shares and (patches, d) values to (n, d) means that favour wholly covered patches."""
    weights = coverage.square()
    return weights @ values / weights.sum(1, keepdim=True).clamp_min(1e-12)


def on_sphere(features: Tensor) -> Tensor:
    """Pooling shortens the features of large objects; this undoes it."""
    return F.normalize(features, dim=-1) * features.shape[-1] ** 0.5


@dataclass(frozen=True)
class FeatureSample:
    """What one labelled image adds to a fit."""

    objects: Tensor
    """(n, d) Pooled over each true object."""
    labels: Tensor
    patches: Tensor
    """(n * PATCHES_PER_OBJECT, d), object by object."""
    background: Tensor

    @classmethod
    def draw(cls, features: Tensor, coverage: Tensor, labels: Tensor, background: Tensor) -> "FeatureSample":
        """`coverage` is (n, patches), and `background` (patches,)."""
        inside = torch.multinomial(coverage.square() + 1e-12, PATCHES_PER_OBJECT, True)
        outside = torch.multinomial(background.square() + 1e-12, PATCHES_PER_BACKGROUND, True)
        return cls(pooled(coverage, features), labels, features[inside.ravel()], features[outside])


class Gaussians(nn.Module):
    """Log densities under each class and then each background component, up to a term common to all."""

    weight: Tensor
    bias: Tensor

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("weight", torch.zeros(channels, classes + BACKGROUND_COMPONENTS))
        self.register_buffer("bias", torch.zeros(classes + BACKGROUND_COMPONENTS))

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias

    def fit(self, features: Tensor, labels: Tensor, background: Tensor, prior_count: float) -> None:
        centre, channels = features.mean(0), features.shape[1]
        centred = features - centre
        counts = torch.bincount(labels, minlength=self.classes)[:, None]
        sums = torch.zeros(self.classes, channels).index_add(0, labels, centred)
        residuals = centred - (sums / counts.clamp_min(1))[labels]
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
        floor = COVARIANCE_SHRINKAGE * variances.mean() + 1e-3
        whiten = axes / ((1 - COVARIANCE_SHRINKAGE) * variances.clamp_min(0) + floor).sqrt()
        means = torch.cat([sums / (counts + prior_count) @ whiten, _k_means((background - centre) @ whiten)])
        self.weight = whiten @ means.T
        self.bias = -means.square().sum(1) / 2 - centre @ self.weight


def _k_means(points: Tensor, rounds: int = 6) -> Tensor:
    centres = points[torch.randint(len(points), (BACKGROUND_COMPONENTS,))]
    for _ in range(rounds):
        nearest = torch.cdist(points, centres).argmin(1)
        sizes = torch.bincount(nearest, minlength=len(centres))[:, None]
        centres = torch.zeros_like(centres).index_add(0, nearest, points) / (sizes + 1)
    return centres


class FeatureModel(nn.Module):
    counts: Tensor
    centre: Tensor
    axes: Tensor
    novelty_limit: Tensor
    """Set by whoever has held-out images to measure it on."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.objects, self.patches = Gaussians(channels, classes), Gaussians(channels, classes)
        self.register_buffer("counts", torch.zeros(classes))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("axes", torch.zeros(channels, min(WHITENED, channels)))
        self.register_buffer("novelty_limit", torch.tensor(torch.inf))

    def novelty(self, features: Tensor) -> float:
        """How much of an image's mean feature lies off the principal axes of the images fitted on."""
        mean = features.flatten(0, -2).float().mean(0) - self.centre
        return float(mean.square().sum() - (mean @ F.normalize(self.axes, dim=0)).square().sum())

    def directions(self, features: Tensor) -> Tensor:
        """Whitened unit vectors, in which patches of one image are compared without regard to class."""
        return F.normalize((features - self.centre) @ self.axes, dim=-1)

    def fit(self, samples: Sequence[FeatureSample]) -> "FeatureModel":
        objects, labels, patches, background = (
            torch.cat([getattr(sample, name) for sample in samples])
            for name in ("objects", "labels", "patches", "background")
        )
        self.counts = torch.bincount(labels, minlength=self.classes).float()
        self.objects.fit(on_sphere(objects), labels, on_sphere(background), 1)
        self.patches.fit(
            patches, labels.repeat_interleave(PATCHES_PER_OBJECT), background, PATCHES_PER_OBJECT
        )
        everything = torch.cat([patches, background])
        variances, axes = torch.linalg.eigh(everything.T.cov())
        self.centre = everything.mean(0)
        self.axes = (axes / (variances + variances.mean() / 10 + 1e-6).sqrt())[:, -self.axes.shape[1] :]
        return self
