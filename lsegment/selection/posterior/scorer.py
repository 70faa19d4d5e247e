"""From terms to the log odds that a candidate matches a true segment, and the IoU if it does.

Each group of terms has its own small network and their outputs add, as a log prior and log likelihood
ratios do. So each contribution can be read off, and a missing likelihood is simply left out.
"""

from collections.abc import Iterable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lsegment.selection.posterior.terms import GROUPS

MEMBERS, HIDDEN = 8, 32
MOST_DEVIATIONS = 4
"""Inputs are clipped here, so that unfamiliar images are not extrapolated to."""


class Term(nn.Module):
    """An ensemble of one-layer networks, each with a linear shortcut."""

    centre: Tensor
    scale: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.first = nn.Parameter(torch.randn(MEMBERS, inputs, HIDDEN) / (2 * inputs**0.5))
        self.second = nn.Parameter(torch.randn(MEMBERS, HIDDEN, 2) / 20)
        self.shortcut = nn.Parameter(torch.zeros(MEMBERS, inputs, 2))
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, HIDDEN))

    def standardise_like(self, inputs: Tensor) -> None:
        """An input that never varies is ignored from then on."""
        deviation = inputs.std(0, correction=0)
        self.centre, self.scale = inputs.mean(0), (deviation > 1e-6) / (deviation + 0.01)

    def size(self) -> Tensor:
        return (
            torch.stack([w.square().sum() for w in (self.first, self.second, self.shortcut)]).sum() / MEMBERS
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """(n, inputs) or (MEMBERS, n, inputs) to (MEMBERS, n, 2)."""
        inputs = ((inputs - self.centre) * self.scale).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return F.silu(inputs @ self.first + self.bias) @ self.second + inputs @ self.shortcut


class Scorer(nn.Module):
    def __init__(self, groups: Iterable[str]) -> None:
        super().__init__()
        self.terms = nn.ModuleDict({name: Term(GROUPS[name]) for name in groups})
        self.base = nn.Parameter(torch.zeros(MEMBERS, 1, 2))

    def forward(self, inputs: Mapping[str, Tensor], known: Tensor) -> dict[str, Tensor]:
        """Each group's (MEMBERS, n, 2) share of two logits: of a match, and of 2 IoU - 1 given a match."""
        shares = {name: term(inputs[name]) for name, term in self.terms.items()}
        shares["prior"] = shares["prior"] + self.base
        if "class_likelihood" in shares:
            shares["class_likelihood"] = shares["class_likelihood"] * known[..., None]
        return shares
