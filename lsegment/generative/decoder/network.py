"""From a latent code and a class to one whole object on black."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from lsegment.generative.decoder.settings import DecoderArchitecture
from lsegment.storage.models import ModelFolder

SUPPORT = 0.1
"""An RGB decoder's support is where its channels add up to more."""


def _layers(sizes: list[int], activation: type[nn.Module]) -> nn.Sequential:
    return nn.Sequential(*[m for pair in pairwise(sizes) for m in (nn.Linear(*pair), activation())][:-1])


class Decoder(nn.Module):
    starts: Tensor

    def __init__(self, architecture: DecoderArchitecture, classes: int) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.log_sides = np.tile([0, np.inf], (classes, 1))
        """As `frames.log_sides` gives them."""
        self.channels = 1 if architecture.tinted else 3
        outputs = (2 if architecture.tinted else 3) * architecture.side**2
        if architecture.per_class:
            sizes = [architecture.latent, *architecture.hidden, outputs]
            self.networks = nn.ModuleList(_layers(sizes, nn.ReLU) for _ in range(classes))
        else:
            # The first layer alone is the class's own: a matrix, and a bias in its last row.
            first = torch.randn(classes, architecture.latent + 1, architecture.hidden[0])
            self.first = nn.Parameter(first / architecture.latent**0.5)
            self.networks = nn.ModuleList([_layers([*architecture.hidden, outputs], nn.SiLU)])
        self.register_buffer("starts", torch.zeros(classes, architecture.starts, architecture.latent))

    def forward(self, codes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """`codes` is (B, K, latent): K for each of B labels.

        Returns colour (B, K, channels, side, side), which is black off the support, and the support
        (B, K, 1, side, side), from 0 to 1.
        """
        side = self.architecture.side
        planes = self._logits(codes, labels).float().sigmoid().unflatten(-1, (-1, side, side))
        if self.architecture.tinted:
            shade, support = planes.split(1, dim=2)
            return shade * support, support
        return planes, (planes.sum(2, keepdim=True) / (2 * SUPPORT)).clamp(max=1)

    def _logits(self, codes: Tensor, labels: Tensor) -> Tensor:
        dtype = next(self.networks.parameters()).dtype
        if not self.architecture.per_class:
            first = self.first.index_select(0, labels)
            hidden = nn.functional.silu(torch.baddbmm(first[:, -1:], codes, first[:, :-1]))
            return self.networks[0](hidden.to(dtype))
        parts = [self.networks[label](codes[labels == label].to(dtype)) for label in labels.unique().tolist()]
        return torch.cat(parts)[labels.argsort(stable=True).argsort()]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: values.cpu().numpy() for name, values in self.state_dict().items()}

    @classmethod
    def of(cls, folder: ModelFolder) -> "Decoder":
        decoder = cls(
            DecoderArchitecture(**folder.manifest["architecture"]), len(folder.manifest["categories"])
        )
        decoder.load_state_dict({name: torch.from_numpy(a) for name, a in folder.arrays("decoder").items()})
        decoder.log_sides = np.array(folder.manifest["log_sides"])
        return decoder.eval().requires_grad_(False)
