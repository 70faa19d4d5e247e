"""Algorithm 1 for many objects at once: the code and frame that best explain an object's visible pixels.

A pixel is explained as `gain * colour + (1 - support) * behind`. A fit starts at the training object that
matches best, and takes a few Gauss-Newton steps. Its unknowns are the code, the frame's shift, scale and
angle, and for a tinted decoder the gain. The posterior's variances come from the last step's curvature.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lsegment import devices
from lsegment.generative.decoder.fits import Fit, FitSettings, Start, View
from lsegment.generative.decoder.frames import ANGLE, SIDE
from lsegment.generative.decoder.network import Decoder

PROBE = 0.15
"""The step in each latent of the finite differences."""
SPREADS = (0.08, 0.08, 0.08, 0.15)
"""The prior deviations of shift (in sides), log scale and angle, from the frame of the detector's box."""
DAMPING = 3.0
REACH = 1.35
"""A code stays this near some start, in units of the starts' usual distance from each other.

Farther from all training objects, the decoder draws blots that can cover two objects at once.
"""


@dataclass(frozen=True)
class Staged:
    """Views as tensors, in the decoder's channels."""

    planes: Tensor
    """(V, 2 * channels + 1, side, side): what is seen, what is behind, and the weight of each pixel."""
    places: Tensor
    """(V, 3) The x and y of each view's corner, and the image pixels across it."""
    tints: Tensor
    """(V, 3, channels) From the decoder's channels to RGB."""

    def __getitem__(self, rows: Sequence[int]) -> "Staged":
        return Staged(self.planes[list(rows)], self.places[list(rows)], self.tints[list(rows)])


class Fitter:
    @torch.inference_mode()
    def __init__(self, decoder: Decoder, settings: FitSettings, device: str) -> None:
        self.decoder, self.settings, self.device = decoder.to(device), settings, device
        decoder.networks.to(devices.compute_dtype(device, settings.precision))
        side = decoder.architecture.side
        along = (torch.arange(side, device=device) + 0.5) / side - 0.5
        self.x, self.y = torch.meshgrid(along, along, indexing="xy")
        self.points = torch.stack([self.x, self.y], dim=-1).flatten(0, 1)
        latent = decoder.architecture.latent
        self.probes = F.pad(PROBE * torch.eye(latent, device=device), (0, 0, 1, 0))
        spreads = [1.0] * latent + [*SPREADS, 1e3]
        apart = (decoder.starts[:, None] - decoder.starts[:, :, None]).norm(dim=3)
        self.reaches = REACH * apart.where(apart > 0, torch.inf).amin(dim=2).median(dim=1).values
        self.precisions = torch.tensor(spreads, device=device) ** -2
        self.is_free = torch.tensor(
            [True] * (latent + 3) + [settings.rotation, decoder.architecture.tinted], device=device
        )
        colour, support = (
            _halved(planes.flatten(0, 1))
            for planes in decoder(decoder.starts, torch.arange(decoder.classes, device=device))
        )
        support = support.repeat(1, decoder.channels)
        self.start_terms = torch.stack(
            [colour, colour * support, colour**2, support, support**2]
        ).mT.contiguous()

    @torch.inference_mode()
    def stage(self, views: Sequence[View]) -> Staged:
        side = max(view.planes.shape[-1] for view in views)
        padded = np.zeros((len(views), 7, side, side), dtype=np.float32)
        for into, view in zip(padded, views, strict=True):
            into[:, : view.planes.shape[1], : view.planes.shape[2]] = view.planes
        planes = torch.from_numpy(padded).to(self.device)
        places = self._tensor([(view.left, view.top, side * view.stride) for view in views])
        if not self.decoder.architecture.tinted:
            return Staged(planes, places, torch.eye(3, device=self.device).expand(len(views), 3, 3))
        tints = F.normalize(self._tensor([view.tint for view in views]) + 1e-6)
        shades = tints[:, None, None] @ planes[:, :6].flatten(2).unflatten(1, (2, 3))
        return Staged(torch.cat([shades.view(-1, 2, side, side), planes[:, 6:]], 1), places, tints[..., None])

    @torch.inference_mode()
    def best_starts(self, staged: Staged, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each view and class, the squared error and the code of the best start: (V, classes, ...)."""
        seen, behind, weights = map(_halved, self._sample(staged, self._tensor(frames)))
        weights, wanted = weights.repeat(1, self.decoder.channels), seen - behind
        factors = torch.stack([wanted, behind, torch.ones_like(seen), wanted * behind, behind**2]) * weights
        sums = factors @ self.start_terms
        shared, own = sums[0] + sums[1], sums[2] + 1e-6
        gains = shared.clamp(min=0) / own if self.decoder.architecture.tinted else 1
        errors = gains * (gains * own - 2 * shared) + 2 * sums[3] + sums[4]
        errors, best = errors.unflatten(1, (self.decoder.classes, -1)).min(dim=2)
        codes = self.decoder.starts[torch.arange(self.decoder.classes), best]
        return 4 * errors.cpu().numpy(), codes.cpu().numpy()

    @torch.inference_mode()
    def fit(self, staged: Staged, starts: Sequence[Start], brightness: float) -> list[Fit]:
        """One view for each start. Pixel noise is taken relative to `brightness`."""
        labels = torch.tensor([start.label for start in starts], device=self.device)
        codes, frames, anchors = (
            self._tensor([getattr(start, name) for start in starts]) for name in ("code", "frame", "anchor")
        )
        latent, gains = codes.shape[1], None
        for _ in range(self.settings.steps):
            seen, behind, weights = self._sample(staged, frames)
            colour, support = self.decoder(codes[:, None] + self.probes, labels)
            if gains is None:
                gains = self._first_gains(seen, weights, colour[:, 0], support[:, 0])
            drawn = gains[:, None, None, None] * colour[:, 0]
            residuals = seen - drawn - (1 - support[:, 0]) * behind
            # A large misfit on a lit pixel is more likely another object in front than noise.
            misfit = (
                residuals.square().sum(1, True)
                * (behind.sum(1, True) > 0.1 * seen.sum(1, True))
                * (seen.sum(1, True) > 0.02 * brightness)
                * support[:, 0]
            )
            weights = weights / (1 + misfit / (self.settings.outlier * brightness) ** 2)
            slopes = self._slopes(colour, support, gains, behind).flatten(2)
            weighted = slopes * weights.expand_as(seen).flatten(1)[:, None]
            both = weighted @ torch.cat([slopes, residuals.flatten(1)[:, None]], dim=1).mT
            both /= (self.settings.sigma * brightness) ** 2
            curvature = both[..., :-1] * self.is_free * self.is_free[:, None] + self.precisions.diag()
            offsets = torch.cat([codes, _offsets(frames, anchors), torch.zeros_like(codes[:, :1])], dim=1)
            pull = (both[..., -1] - self.precisions * offsets) * self.is_free
            steps = torch.linalg.solve(curvature + DAMPING * self.precisions.diag(), pull)
            steps /= (steps * self.precisions.sqrt()).abs().amax(1, True).clamp(min=1)
            codes, frames, gains = (
                codes + steps[:, :latent],
                _moved(frames, steps[:, latent:-1]),
                gains + steps[:, -1],
            )
            codes = self._within_reach(codes, labels)
        assert gains is not None
        variances = 1 / curvature.diagonal(dim1=1, dim2=2)[:, :latent]
        divergences = (codes.square() + variances - variances.log()).sum(1) / 2
        divergences += (_offsets(frames, anchors).square() * self.precisions[latent:-1]).sum(1) / 2
        results = [
            values.cpu().numpy()
            for values in (codes, staged.tints * gains[:, None, None], frames, divergences)
        ]
        pictures = self.pictures([start.label for start in starts], *results[:2])
        return [Fit(start.label, *row) for start, *row in zip(starts, *results, pictures, strict=True)]

    @torch.inference_mode()
    def pictures(self, labels: Sequence[int], codes: np.ndarray, tints: np.ndarray) -> np.ndarray:
        """(B, side, side, 4) uint8 RGB and support."""
        drawn = self.decoder(self._tensor(codes)[:, None], torch.tensor(labels, device=self.device))
        colour, support = (planes[:, 0].flatten(2) for planes in drawn)
        planes = torch.cat([self._tensor(tints) @ (colour / support.clamp(min=1e-4)), support], dim=1)
        return np.asarray(
            (planes.mT.clamp(0, 1) * 255).round().byte().unflatten(1, self.x.shape).contiguous().cpu()
        )

    def _tensor(self, values: object) -> Tensor:
        return torch.from_numpy(np.asarray(values, dtype=np.float32)).to(self.device)

    def _sample(self, staged: Staged, frames: Tensor) -> Sequence[Tensor]:
        """What is seen, what is behind and the weights, at the decoder's pixels."""
        points = frames[:, None, :2] + self.points @ _axes(frames)
        grid = 2 * (points - staged.places[:, None, :2]) / staged.places[:, None, 2:] - 1
        planes = F.grid_sample(staged.planes, grid.unflatten(1, self.x.shape), align_corners=False)
        return planes.split([self.decoder.channels] * 2 + [1], dim=1)

    def _within_reach(self, codes: Tensor, labels: Tensor) -> Tensor:
        away = codes[:, None] - self.decoder.starts[labels]
        distances, nearest = away.norm(dim=2).min(dim=1)
        excess = (1 - self.reaches[labels] / (distances + 1e-9)).clamp(min=0)
        return codes - away[torch.arange(len(codes), device=self.device), nearest] * excess[:, None]

    def _first_gains(self, seen: Tensor, weights: Tensor, colour: Tensor, support: Tensor) -> Tensor:
        if not self.decoder.architecture.tinted:
            return seen.new_ones(len(seen))
        inside = weights * support * (seen > 0)
        return (inside * seen).sum((1, 2, 3)) / ((inside * colour).sum((1, 2, 3)) + 1e-6)

    def _slopes(self, colour: Tensor, support: Tensor, gains: Tensor, behind: Tensor) -> Tensor:
        """(B, unknowns, channels, side, side) How the explained pixels change with each unknown."""
        gains, side = gains[:, None, None, None], len(self.x)
        probed = torch.addcmul(gains[:, None] * colour, support, behind[:, None], value=-1)
        edged = F.pad(torch.cat([gains * colour[:, 0], support[:, 0]], dim=1), (1, 1, 1, 1), "replicate")
        across, down = (
            (change[:, -1:] * behind - change[:, :-1]) * side / 2
            for change in (
                edged[..., 1:-1, 2:] - edged[..., 1:-1, :-2],
                edged[..., 2:, 1:-1] - edged[..., :-2, 1:-1],
            )
        )
        of_frame = [across, down, across * self.x + down * self.y, down * self.x - across * self.y]
        return torch.cat(
            [(probed[:, 1:] - probed[:, :1]) / PROBE, torch.stack([*of_frame, colour[:, 0]], 1)], 1
        )


def _halved(planes: Tensor) -> Tensor:
    return F.avg_pool2d(planes, 2).flatten(1)


def _axes(frames: Tensor) -> Tensor:
    """(B, 2, 2) Each frame's rightward and downward sides, in the image."""
    cosine, sine = frames[:, ANGLE].cos(), frames[:, ANGLE].sin()
    return (torch.stack([cosine, sine, -sine, cosine], dim=1) * frames[:, SIDE, None]).view(-1, 2, 2)


def _offsets(frames: Tensor, anchors: Tensor) -> Tensor:
    shifts = (frames[:, :2] - anchors[:, :2]) / anchors[:, SIDE, None]
    return torch.column_stack([shifts, (frames[:, SIDE] / anchors[:, SIDE]).log(), frames[:, ANGLE]])


def _moved(frames: Tensor, steps: Tensor) -> Tensor:
    centres = frames[:, :2] + (steps[:, None, :2] @ _axes(frames))[:, 0]
    return torch.column_stack(
        [centres, frames[:, SIDE] * steps[:, SIDE].exp(), frames[:, ANGLE] + steps[:, ANGLE]]
    )
