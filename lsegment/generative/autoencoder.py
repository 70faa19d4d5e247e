"""InfoGAN's generator and its mirror image, as GLF (Xiao et al. 2019) and the thesis use them."""

from itertools import pairwise

from torch import Tensor, nn

from lsegment.generative.settings import Architecture


def _grid(architecture: Architecture) -> tuple[int, int, int]:
    side = architecture.side >> len(architecture.channels)
    return (architecture.channels[-1], side, side)


class Encoder(nn.Sequential):
    """(n, 3, side, side) in [0, 1] to (n, outputs)."""

    def __init__(self, architecture: Architecture, outputs: int) -> None:
        channels, height, width = _grid(architecture)
        layers: list[nn.Module] = [nn.Conv2d(3, architecture.channels[0], 4, 2, 1), nn.ReLU(inplace=True)]
        for before, after in pairwise(architecture.channels):
            layers += [nn.Conv2d(before, after, 4, 2, 1), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        super().__init__(
            *layers,
            nn.Flatten(),
            nn.Linear(channels * height * width, architecture.hidden),
            nn.BatchNorm1d(architecture.hidden),
            nn.ReLU(inplace=True),
            nn.Linear(architecture.hidden, outputs),
        )


class Decoder(nn.Sequential):
    """(n, latent) to (n, 3, side, side) in [0, 1]."""

    def __init__(self, architecture: Architecture) -> None:
        channels, height, width = grid = _grid(architecture)
        layers: list[nn.Module] = []
        for before, after in pairwise((architecture.latent, architecture.hidden, channels * height * width)):
            layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(inplace=True)]
        layers.append(nn.Unflatten(1, grid))
        for before, after in pairwise(reversed(architecture.channels)):
            layers += [
                nn.ConvTranspose2d(before, after, 4, 2, 1),
                nn.BatchNorm2d(after),
                nn.ReLU(inplace=True),
            ]
        super().__init__(*layers, nn.ConvTranspose2d(architecture.channels[0], 3, 4, 2, 1))

    def forward(self, latents: Tensor) -> Tensor:
        return (super().forward(latents).tanh() + 1) / 2
