"""Training of the pixel models, stage by stage, on one worker of a team. It can stop after any epoch."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lsegment.early_stopping import EarlyStopping
from lsegment.generative.models import GenerativeModel, LatentModel, masked_log_likelihood, to_images
from lsegment.generative.settings import SIZES, GenerativeSettings, Kind
from lsegment.team import Team

Part = Literal["objects", "background"]
Stage = Literal["autoencoder", "flow", "joint"]
PARTS: tuple[Part, ...] = ("objects", "background")
STAGES: dict[Kind, tuple[Stage, ...]] = {"glf": ("autoencoder", "flow"), "vae": ("joint",)}
CLASS_FREE_SHARE = 0.1
"""Of the object crops in each step, this share trains the prior for objects of any class."""


@dataclass(frozen=True)
class Crops:
    pixels: Tensor
    """(n, side, side, 4) uint8; the last channel is the mask."""
    labels: Tensor

    def batches(self, order: Tensor, size: int, device: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Near-equal batches, so that none is too small for batch norm."""
        for rows in order.tensor_split(max(len(order) // size, 1)):
            yield to_images(self.pixels[rows].to(device)), self.labels[rows].to(device)

    def in_order(self, device: str) -> Iterator[tuple[Tensor, Tensor]]:
        return self.batches(torch.arange(len(self.labels)), 128, device)


def augment(crops: Tensor) -> Tensor:
    """Mirror half of the crops; zoom and shift all, by about the error of a detector's box."""
    draws = torch.rand(len(crops), 4, device=crops.device) * 2 - 1
    transform = crops.new_zeros(len(crops), 2, 3)
    transform[:, 1, 1] = 1 + 0.15 * draws[:, 0]
    transform[:, 0, 0] = transform[:, 1, 1] * draws[:, 1].sign()
    transform[:, :, 2] = 0.12 * draws[:, 2:]
    grid = F.affine_grid(transform, list(crops.shape), align_corners=False)
    return F.grid_sample(crops, grid, padding_mode="border", align_corners=False)


class StageObjective(nn.Module):
    """What one stage maximises for each crop. Only the networks that it trains are its submodules."""

    def __init__(self, model: LatentModel, stage: Stage, sigma: float) -> None:
        super().__init__()
        self.networks = nn.ModuleList([] if stage == "flow" else [model.encoder, model.decoder])
        self.priors = nn.ModuleList([] if stage == "autoencoder" else [model.priors])
        self.whole, self.stage, self.sigma = [model], stage, sigma

    def forward(self, crops: Tensor, labels: Tensor) -> Tensor:
        [model], images, masks = self.whole, crops[:, :3], crops[:, 3:]
        if self.stage == "autoencoder":
            return masked_log_likelihood(images, model.decoder(model.encoder(images)), masks, self.sigma)
        if self.stage == "flow":
            with torch.no_grad():
                latents = model.encoder(images)
            return torch.stack(model.priors(latents[:, None], labels)).sum(0)
        return torch.stack(list(model.objective(images, masks, labels, self.sigma).values())).sum(0)


class Training:
    def __init__(self, settings: GenerativeSettings, classes: int, seed: int, team: Team) -> None:
        self.settings, self.classes, self.seed, self.team = settings, classes, seed, team
        torch.manual_seed(seed)
        self.kinds = {
            kind: GenerativeModel(SIZES[settings.size], kind, classes) for kind in settings.autoencoders
        }
        self.models = nn.ModuleDict({str(kind): model for kind, model in self.kinds.items()}).to(team.device)
        self.state: dict[str, Any] = team.restore() or {"stage": 0, "history": []}
        if "models" in self.state:
            self.models.load_state_dict(self.state["models"])
        self.saved_at = time.monotonic()

    def run(self, training: dict[Part, Crops], validation: dict[Part, Crops]) -> None:
        stages = [(kind, part, stage) for kind in self.kinds for part in PARTS for stage in STAGES[kind]]
        while self.state["stage"] < len(stages):
            kind, part, stage = stages[self.state["stage"]]
            model = getattr(self.models[kind], part).eval()
            self._run_stage(
                f"{kind} {part} {stage}", model, stage, training[part], validation[part], part == "objects"
            )
            self.state = {"stage": self.state["stage"] + 1, "history": self.state["history"]}

    def _run_stage(
        self,
        name: str,
        model: LatentModel,
        stage: Stage,
        training: Crops,
        validation: Crops,
        has_classes: bool,
    ) -> None:
        settings, state, device = self.settings, self.state, self.team.device
        if stage == "flow" and "epoch" not in state:
            with torch.no_grad():
                model.priors.standardise_like(
                    torch.cat([model.encoder(c[:, :3]) for c, _ in training.in_order(device)])
                )
        objective = StageObjective(model, stage, settings.sigma)
        shared = self.team.share(objective)
        optimiser = torch.optim.Adam(
            [
                {"params": objective.networks.parameters(), "lr": settings.learning_rate},
                {"params": objective.priors.parameters(), "lr": settings.flow_learning_rate},
            ],
            fused=True,
        )
        if "epoch" in state:
            optimiser.load_state_dict(state["optimiser"])
        stopping = EarlyStopping(state, settings.epochs, settings.patience)

        while stopping.goes_on:
            # Seeded by position, so that a resumed run takes the same steps as an unbroken one.
            torch.manual_seed(hash((self.seed, state["stage"], state["epoch"], self.team.rank)))
            objective.train()
            total = torch.zeros((), device=device)
            for crops, labels in training.batches(
                torch.randperm(len(training.labels)), settings.batch_size, device
            ):
                if has_classes:
                    labels = labels.masked_fill(
                        torch.rand(len(labels), device=device) < CLASS_FREE_SHARE, self.classes
                    )
                values = shared(augment(crops) if settings.augment else crops, labels)
                optimiser.zero_grad()
                (-values.mean()).backward()
                optimiser.step()
                total += values.detach().sum()
            self._end_epoch(
                name, stopping, objective, optimiser, float(total) / len(training.labels), validation
            )
        stopping.restore_best(objective)
        objective.eval()

    def _end_epoch(
        self,
        name: str,
        stopping: EarlyStopping,
        objective: StageObjective,
        optimiser: torch.optim.Optimizer,
        trained: float,
        validation: Crops,
    ) -> None:
        state = self.state
        objective.eval()
        torch.manual_seed(self.seed)
        with torch.no_grad():
            values = torch.cat([objective(*batch) for batch in validation.in_order(self.team.device)])
        due = time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds
        value, due = self.team.agree((float(values.mean()), due))
        stale = stopping.end_epoch(name, value, objective)
        if stale and stale % max(self.settings.patience // 3, 1) == 0:
            for group in optimiser.param_groups:
                group["lr"] /= 2
        state["history"].append(
            {"stage": name, "epoch": state["epoch"], "training": trained, "validation": value}
        )
        self.team.tell(f"{name}: epoch {state['epoch']}, validation {value:,.1f} (best {state['best']:,.1f})")
        if due:
            self.team.checkpoint(
                state | {"models": self.models.state_dict(), "optimiser": optimiser.state_dict()}
            )
            self.saved_at = time.monotonic()
