"""Stochastic variational inference: each object has a posterior of its own, stepped in turn with the decoder."""

import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lsegment import devices
from lsegment.errors import RunError
from lsegment.generative.decoder.network import Decoder
from lsegment.generative.decoder.settings import DECODER_SIZES
from lsegment.generative.settings import GenerativeSettings
from lsegment.team import Team

MEAN_SHADE = 0.4
"""A tinted decoder draws every object about this bright."""
FIRST_LOG_DEVIATION = -2.5
SHEET_COLUMNS = 12


class DecoderTraining:
    def __init__(
        self, crops: Tensor, labels: Tensor, classes: int, settings: GenerativeSettings, seed: int, team: Team
    ) -> None:
        """`crops` and `labels` are those of `training_frames`. Every class has one."""
        self.settings, self.seed, self.team = settings.decoder, seed, team
        self.checkpoint_seconds = settings.checkpoint_seconds
        torch.manual_seed(seed)
        self.decoder = Decoder(DECODER_SIZES[settings.size], classes).to(team.device)
        self.labels, self.planes = labels.to(team.device), self._planes(crops).to(team.device)
        order = torch.randperm(len(labels), device=team.device)
        is_held = torch.arange(len(order), device=team.device) < len(order) * self.settings.validation_share
        is_held[[int((self.labels[order] == k).nonzero()[-1]) for k in range(classes)]] = False
        self.training, self.validation = order[~is_held], order[is_held]
        if self.settings.mirror:
            mirrored = self.training
            self.training = torch.cat(
                [mirrored, len(order) + torch.arange(len(mirrored), device=team.device)]
            )
            self.planes = torch.cat([self.planes, self.planes[mirrored].flip(3)])
            self.labels = torch.cat([self.labels, self.labels[mirrored]])
        self.posteriors = nn.Embedding.from_pretrained(self._first_posteriors(), freeze=False, sparse=True)
        self.parts: dict[str, Any] = {
            "decoder": self.decoder,
            "posteriors": self.posteriors,
            "optimiser": torch.optim.Adam(self.decoder.parameters(), betas=(0.9, 0.99), fused=True),
            "latent optimiser": torch.optim.SparseAdam(self.posteriors.parameters(), betas=(0.7, 0.95)),
        }
        saved = team.restore() or {}
        self.history: list[dict[str, float]] = saved.pop("history", [])
        for name, state in saved.items():
            self.parts[name].load_state_dict(state)

    def _planes(self, crops: Tensor) -> Tensor:
        """(n, channels + 2, side, side): the colour, where it is known, and the whole mask."""
        colour, visible, whole = (crops.permute(0, 3, 1, 2) / 255).split([3, 1, 1], dim=1)
        if self.decoder.architecture.tinted:
            tint = colour.sum((2, 3), keepdim=True) / visible.sum((2, 3), keepdim=True).clamp(min=1)
            colour = (colour * tint).sum(1, keepdim=True) * MEAN_SHADE / (tint.square().sum(1, True) + 1e-6)
        return torch.cat([colour, (whole - visible < 0.05).float(), whole], dim=1).contiguous()

    def _first_posteriors(self) -> Tensor:
        """Means start as each class's principal components, so that like objects begin near each other."""
        latent = self.decoder.architecture.latent
        posteriors = self.planes.new_zeros(len(self.labels), 2 * latent)
        posteriors[:, latent:] = FIRST_LOG_DEVIATION
        for label in range(self.decoder.classes):
            rows = (self.labels == label).nonzero()[:, 0]
            colour, known, whole = self.planes[rows].split([self.decoder.channels, 1, 1], dim=1)
            filled = torch.where(
                known > 0, colour, whole * colour.sum(0) / (known * whole).sum(0).clamp(min=1)
            )
            values = F.avg_pool2d(torch.cat([filled, whole], dim=1), 2).flatten(1)
            scores, spreads, _ = torch.pca_lowrank(values, min(latent, len(rows)), niter=4)
            weights = (spreads / (spreads[0] + 1e-6)).sqrt() * len(rows) ** 0.5
            posteriors[rows, : len(spreads)] = scores * weights
        return posteriors

    def run(self) -> None:
        settings, saved_at = self.settings, time.monotonic()
        for epoch in range(len(self.history), settings.epochs):
            torch.manual_seed(hash((self.seed, epoch)))
            fall = (1 + math.cos(math.pi * epoch / settings.epochs)) / 2
            self.parts["optimiser"].param_groups[0]["lr"] = settings.learning_rate * fall
            self.parts["latent optimiser"].param_groups[0]["lr"] = settings.latent_learning_rate * fall
            trained, held = self._epoch(self.training, learn=True), self._epoch(self.validation, learn=False)
            if not math.isfinite(trained):
                raise RunError(
                    f"the loss diverged in epoch {epoch + 1}; lower generative.decoder.learning_rate"
                )
            self.history.append({"epoch": epoch + 1, "training": trained, "validation": held})
            self.team.tell(
                f"decoder: epoch {epoch + 1}, negative ELBO {trained:,.1f}, on validation {held:,.1f}"
            )
            if time.monotonic() - saved_at >= self.checkpoint_seconds:
                states = {name: part.state_dict() for name, part in self.parts.items()}
                self.team.checkpoint(states | {"history": self.history})
                saved_at = time.monotonic()
        means = self.posteriors.weight.detach().chunk(2, dim=1)[0]
        for label, starts in enumerate(self.decoder.starts):
            rows = self.training[self.labels[self.training] == label]
            starts[:] = means[rows[torch.arange(len(starts)) % len(rows)]]

    def _epoch(self, rows: Tensor, learn: bool) -> float:
        """Validation objects fit their posteriors too, but the decoder learns nothing from them."""
        total, steps = self.planes.new_zeros(()), self.settings.latent_steps
        for batch in rows[torch.randperm(len(rows))].split(self.settings.batch_size) if len(rows) else ():
            for step in range(1, steps + 1):
                stepping = ["latent optimiser", *["optimiser"] * (learn and step == steps)]
                self.decoder.requires_grad_("optimiser" in stepping)
                losses = self._negative_elbo(batch)
                losses.mean().backward()
                for name in stepping:
                    self.parts[name].step()
                    self.parts[name].zero_grad()
            total += losses.detach().sum()
        return float(total) / max(len(rows), 1)

    def _negative_elbo(self, rows: Tensor) -> Tensor:
        """Equation 3.3 without its constant. A tinted decoder's support is held to the whole mask as well."""
        means, log_deviations = self.posteriors(rows).chunk(2, dim=1)
        codes = means + log_deviations.exp() * torch.randn_like(means)
        with devices.autocast(self.team.device, "auto" if self.team.device == "cpu" else "fp32"):
            drawn, support = (planes[:, 0] for planes in self.decoder(codes[:, None], self.labels[rows]))
        colour, known, whole = self.planes[rows].split([self.decoder.channels, 1, 1], dim=1)
        errors: Tensor | float = 0.0
        if self.decoder.architecture.tinted:
            with torch.no_grad():  # The visible part's brightness only roughly tells the whole's.
                seen = known * drawn
                gain = ((seen * colour).sum((2, 3), True) + 1) / ((seen * drawn).sum((2, 3), True) + 1)
            drawn, errors = (
                drawn * gain.clamp(0.7, 1.4),
                (MEAN_SHADE * (support - whole)).square().sum((1, 2, 3)),
            )
        errors += (known * (drawn - colour).square()).sum((1, 2, 3))
        divergence = ((means.square() + (2 * log_deviations).exp() - 1) / 2 - log_deviations).sum(1)
        return errors / (2 * self.settings.sigma**2) + divergence

    @torch.no_grad()
    def sheet(self) -> np.ndarray:
        """A picture with a row of decoded objects for each class."""
        labels = torch.arange(self.decoder.classes, device=self.team.device)
        drawn, _ = self.decoder(self.decoder.starts[:, :SHEET_COLUMNS], labels)
        tiles = drawn.expand(-1, -1, 3, -1, -1).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
        return np.asarray((tiles * 255).byte().cpu().numpy())
