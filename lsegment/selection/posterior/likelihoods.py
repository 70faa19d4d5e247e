"""What the backbone's features say about each candidate: as maps for the refiner, and as terms."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lsegment.generative.feature_model import FeatureModel, on_sphere, pooled
from lsegment.selection.posterior.raster import box_coverage, patch_coverage
from lsegment.structures import Detections, Mask

UNKNOWN = -1
"""The label of a category that the model lacks."""
FREE_MAPS, CLASS_MAPS = 4, 3
CLASS_TERMS, CONTRAST_TERMS = 12, 4
PATCH_TEMPERATURE = 4
"""Neighbouring channels are far from independent, so raw patch likelihoods are too sure of themselves."""


def labels_of(category_ids: np.ndarray, labels: Mapping[int, int]) -> np.ndarray:
    return np.array([labels.get(i, UNKNOWN) for i in category_ids.tolist()], dtype=np.int64)


class ImageLikelihoods:
    """One image's patch features under a fitted model."""

    def __init__(self, model: FeatureModel, features: np.ndarray) -> None:
        self.model, self.shape = model, (features.shape[0], features.shape[1])
        self.features = torch.from_numpy(features.astype(np.float32)).flatten(0, 1)
        self.directions = model.directions(self.features)
        self.patches = model.patches(self.features)

    def known(self, labels: np.ndarray) -> np.ndarray:
        """Whether the model was fitted on an object of each label."""
        return np.asarray((labels != UNKNOWN) & (self.model.counts.numpy()[labels] > 0))

    @cached_property
    def _kernel(self) -> Tensor:
        """(patches, patches) Each column weighs the other patches by their likeness to its own."""
        kernel = (self.directions @ self.directions.T).sub_(1).mul_(8).exp_().fill_diagonal_(0)
        return kernel.div_(kernel.sum(0) + 1e-6)

    def _ring(self, coverage: Tensor, width: int) -> Tensor:
        """The patches within `width` of a covered one."""
        near = F.max_pool2d(coverage.view(-1, 1, *self.shape), 2 * width + 1, 1, width)
        return (near.flatten(1) * 5).clamp_max(1)

    def maps(self, found: Detections, labels: np.ndarray) -> Tensor:
        """(N, FREE_MAPS + CLASS_MAPS, rows, columns) How much each patch is like each candidate."""
        mask = torch.from_numpy(patch_coverage(found.masks, self.shape))
        box = torch.from_numpy(box_coverage(found.boxes_xyxy, found.size, self.shape))
        core, ring = mask * (0.1 + box), self._ring(mask.maximum(box), 2) * (1 - mask) * (1 - 0.7 * box)
        inside, outside = pooled(core, self.directions), pooled(ring, self.directions)
        # The log ratio of two Gaussians, the candidate's and its surroundings', in units of their distance.
        apart = inside - outside
        ratio = apart @ self.directions.T - (apart * (inside + outside) / 2).sum(1, keepdim=True)
        ratio /= apart.square().sum(1, keepdim=True) + 0.02
        # A kernel estimate of the same: the share of similar patches that the candidate holds.
        held = (mask * box) @ self._kernel
        held /= (core * held).sum(1, keepdim=True) / (core.sum(1, keepdim=True) + 1e-6) + 0.02

        tempered, classes = self.patches / PATCH_TEMPERATURE, self.model.classes
        background, own = tempered[:, classes:].logsumexp(1), tempered.T[labels]
        posterior = own - tempered.logsumexp(1)
        free = [
            2 * ratio,
            2 * F.normalize(inside, dim=1) @ self.directions.T,
            held,
            ((tempered[:, :classes].logsumexp(1) - background) / 4).expand_as(held),
        ]
        known = torch.from_numpy(self.known(labels))[:, None]
        by_class = [2 * posterior.exp(), (posterior / 4).clamp_min(-3) + 1, (own - background) / 4]
        planes = torch.stack(free + [plane * known for plane in by_class], dim=1)
        return planes.clamp(-3, 3).unflatten(2, self.shape)

    def terms(self, masks: Sequence[Mask], labels: np.ndarray) -> dict[str, np.ndarray]:
        """`class` and `contrast` terms of each mask; `similarity` and `margin` (N, N) between masks."""
        mask = torch.from_numpy(patch_coverage(masks, self.shape))
        ring = self._ring(mask, 1) * (1 - mask)
        classes, own = self.model.classes, (torch.arange(len(masks)), torch.from_numpy(labels.clip(0)))

        def log_ratios(each: Tensor) -> Tensor:
            """Own class against background, own against the other classes, and any against background."""
            background = each[:, classes:].logsumexp(1)
            others = each[:, :classes].index_put(own, each.min(1).values).logsumexp(1)
            things = each[:, :classes].logsumexp(1)
            return torch.stack([each[own] - background, each[own] - others, things - background])

        whole = self.model.objects(on_sphere(pooled(mask, self.features)))
        posteriors = (self.patches / PATCH_TEMPERATURE).softmax(1)
        within, around = pooled(mask, posteriors), pooled(ring, posteriors)
        by_class = [
            *(log_ratios(whole) / 20).asinh(),
            *(log_ratios(pooled(mask, self.patches)) / 10).asinh(),
            *(torch.stack([within[own], within[:, classes:].sum(1), around[own]]) + 0.003).log(),
            (whole[:, :classes] > whole[own][:, None]).sum(1).log1p(),
            (self.patches.log_softmax(1).amax(0)[own[1]] / 5).asinh(),
            self.model.counts[own[1]].log1p(),
        ]
        inside, outside = pooled(mask, self.directions), pooled(ring, self.directions)
        heading = F.normalize(inside, dim=1)
        alike = ((heading @ self.directions.T - 1) * 6).exp()
        contrast = [
            (heading * F.normalize(outside, dim=1)).sum(1),
            inside.norm(dim=1),
            (inside - outside).norm(dim=1),
            ((alike * mask).sum(1) / alike.sum(1) + 0.01).log(),
        ]
        return {
            "class": torch.stack(by_class, 1).numpy(),
            "contrast": torch.stack(contrast, 1).numpy(),
            "similarity": (heading @ heading.T).numpy(),
            "margin": (whole[own][:, None] - whole[:, own[1]]).numpy(),
        }
