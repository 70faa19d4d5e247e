"""Normalising-flow priors over latent codes, one for each class."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from zuko.flows import GeneralCouplingTransform
from zuko.lazy import LazyComposedTransform
from zuko.transforms import MonotonicAffineTransform

from lsegment.generative.settings import Architecture

_CLAMPED_AFFINE = partial(MonotonicAffineTransform, slope=math.exp(-2))  # Log scales stay within 2.


def _real_nvp(architecture: Architecture, blocks: int) -> LazyComposedTransform:
    """A block is two couplings, over the two halves of a random split. It starts as the identity."""
    couplings = []
    for _ in range(blocks):
        half = torch.randperm(architecture.latent) % 2 == 0
        for mask in (half, ~half):
            coupling = GeneralCouplingTransform(
                architecture.latent,
                architecture.class_embedding,
                mask,
                univariate=_CLAMPED_AFFINE,
                hidden_features=(architecture.flow_hidden,) * 2,
            )
            for parameter in coupling.hyper[-1].parameters():
                nn.init.zeros_(parameter)
            couplings.append(coupling)
    return LazyComposedTransform(*couplings)


class ClassPriors(nn.Module):
    """p(z | class): a fixed standardisation, then a flow to unit Gaussian noise."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: Architecture, blocks: int, classes: int) -> None:
        super().__init__()
        width = architecture.class_embedding
        self.embedding = nn.Embedding(classes, width) if width else None
        if self.embedding:
            nn.init.normal_(self.embedding.weight, std=0.1)
        self.flows = nn.ModuleList(_real_nvp(architecture, blocks) for _ in range(1 if width else classes))
        self.register_buffer("mean", torch.zeros(architecture.latent))
        self.register_buffer("deviation", torch.ones(architecture.latent))

    def standardise_like(self, latents: Tensor) -> None:
        self.mean.copy_(latents.mean(0))
        self.deviation.copy_(latents.std(0, correction=0).clamp_min(1e-3))

    def to_noise(self, latents: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """f(z) and log |det df/dz|, for latents (n, samples, latent) and labels (n,)."""
        standard = (latents - self.mean) / self.deviation
        if self.embedding:
            noise, log_jacobian = self.flows[0](self.embedding(labels)[:, None]).call_and_ladj(standard)
        else:
            noise, log_jacobian = torch.empty_like(standard), standard.new_empty(standard.shape[:-1])
            for label in labels.unique().tolist():
                rows = labels == label
                noise[rows], log_jacobian[rows] = self.flows[label]().call_and_ladj(standard[rows])
        return noise, log_jacobian - self.deviation.log().sum()

    def forward(self, latents: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The two parts of log p(z | class), latentLL and logD, each averaged over the samples."""
        noise, log_jacobian = self.to_noise(latents, labels)
        gaussian = -(noise.square() + math.log(2 * math.pi)).sum(-1) / 2
        return gaussian.mean(1), log_jacobian.mean(1)
