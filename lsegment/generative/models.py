"""GLF and the VAE with a flow prior: one autoencoder for all objects, and one for background."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from lsegment.generative.autoencoder import Decoder, Encoder
from lsegment.generative.flows import ClassPriors
from lsegment.generative.settings import Architecture, Kind

FLOW_ROWS = 3200
"""Latent samples per pass through a flow: more would fall out of the processor's cache."""


def masked_log_likelihood(images: Tensor, reconstructions: Tensor, masks: Tensor, sigma: float) -> Tensor:
    """Equation 4.18: the mean squared error under the mask stands for that of the whole crop."""
    values = images[0].numel()
    error = ((images - reconstructions).square() * masks).sum((1, 2, 3)) / (
        3 * masks.sum((1, 2, 3))
    ).clamp_min(1e-6)
    return -values / 2 * math.log(2 * math.pi * sigma**2) - values * error / (2 * sigma**2)


def to_images(crops: Tensor) -> Tensor:
    """(n, side, side, channels) uint8 to (n, channels, side, side) in [0, 1]."""
    return crops.permute(0, 3, 1, 2).float() / 255


class LatentModel(nn.Module):
    """An autoencoder with a prior for each class. A VAE's encoder gives a deviation too; GLF's does not."""

    def __init__(self, architecture: Architecture, kind: Kind, classes: int) -> None:
        super().__init__()
        self.variational = kind == "vae"
        self.encoder = Encoder(architecture, architecture.latent * (2 if self.variational else 1))
        self.decoder = Decoder(architecture)
        self.priors = ClassPriors(architecture, architecture.flow_blocks[kind], classes)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The code or posterior mean, and the posterior's log deviation if there is one."""
        if not self.variational:
            return self.encoder(images), None
        mean, log_deviation = self.encoder(images).chunk(2, dim=1)
        return mean, log_deviation.clamp(-10, 3)

    def latent_terms(
        self, mean: Tensor, log_deviation: Tensor | None, labels: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        """The terms of equation 4.17 or 5.2 beside the reconstruction. `noise` is ([n,] samples, latent)."""
        if log_deviation is None:
            return dict(zip(("gauss_ll", "log_jacob"), self.priors(mean[:, None], labels), strict=True))
        samples = mean[:, None] + log_deviation.exp()[:, None] * noise
        step = max(FLOW_ROWS // samples.shape[1], 1) if mean.is_cpu else len(samples)
        parts = [self.priors(*rows) for rows in zip(samples.split(step), labels.split(step), strict=True)]
        gauss_ll, log_jacob = (torch.cat(part) for part in zip(*parts, strict=True))
        entropy = log_deviation.sum(1) + mean.shape[1] / 2 * (1 + math.log(2 * math.pi))
        return {"gauss_ll": gauss_ll, "log_jacob": log_jacob, "entropy": entropy}

    def explain(self, images: Tensor, labels: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Algorithms 4 and 7: each reconstruction (of the posterior mean), and the sum of its latent terms."""
        mean, log_deviation = self.encode(images)
        terms = self.latent_terms(mean, log_deviation, labels, noise)
        return self.decoder(mean), torch.stack(list(terms.values())).sum(0)

    def objective(self, images: Tensor, masks: Tensor, labels: Tensor, sigma: float) -> dict[str, Tensor]:
        """The parts of the ELBO (4.17), from one sample, or of GLF's objective (5.2)."""
        mean, log_deviation = self.encode(images)
        noise = torch.randn_like(mean)
        latents = mean if log_deviation is None else mean + log_deviation.exp() * noise
        recon_ll = masked_log_likelihood(images, self.decoder(latents), masks, sigma)
        return {"recon_ll": recon_ll, **self.latent_terms(mean, log_deviation, labels, noise[:, None])}


class GenerativeModel(nn.Module):
    """Labels of `objects` are the model's categories in order, then one for an object of any class."""

    def __init__(self, architecture: Architecture, kind: Kind, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.objects = LatentModel(architecture, kind, classes + 1)
        self.background = LatentModel(architecture, kind, 1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        half = self.architecture.half_weights
        return {
            name: (tensor.half() if half and tensor.ndim > 1 else tensor).cpu().numpy()
            for name, tensor in self.state_dict().items()
        }

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> "GenerativeModel":
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return self.eval()
