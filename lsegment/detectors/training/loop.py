"""Training of Mask R-CNN on one worker of a team. It can stop after any epoch."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN

from lsegment import devices
from lsegment.detectors.networks.convolutions import run_in_half
from lsegment.detectors.networks.rcnn_design import costly_parts
from lsegment.detectors.training.examples import Example
from lsegment.detectors.training.settings import DetectorTrainingSettings
from lsegment.early_stopping import EarlyStopping
from lsegment.errors import RunError
from lsegment.team import Team

Examples = Callable[[int], Iterable[Example]]
"""This worker's images for an epoch. Every worker gets the same number."""
TELL_SECONDS = 5
SETTLING_BATCHES = 20


def tensors_of(
    example: Example, mirror: bool, device: str, masks: bool = True
) -> tuple[Tensor, dict[str, Tensor]]:
    """The image and its target, as torchvision takes them."""
    columns = slice(None, None, -1 if mirror else 1)
    image = torch.from_numpy(example.pixels[:, columns].copy()).to(device).permute(2, 0, 1) / 255
    boxes = np.array([mask.extent for mask in example.masks], dtype=np.float32).reshape(-1, 4)
    if mirror:
        boxes[:, ::2] = image.shape[2] - boxes[:, 2::-2]
    target = {"boxes": boxes, "labels": example.labels, "occlusion": example.occlusion.astype(np.float32)}
    if masks:
        planes = np.array([mask.to_array()[:, columns] for mask in example.masks], dtype=np.uint8)
        target["masks"] = planes.reshape(-1, *image.shape[1:])
    return image, {name: torch.tensor(values, device=device) for name, values in target.items()}


class Training:
    def __init__(
        self, network: FasterRCNN, pretrained: bool, settings: DetectorTrainingSettings, seed: int, team: Team
    ) -> None:
        self.network, self.pretrained = network.to(team.device), pretrained
        self.settings, self.seed, self.team = settings, seed, team
        network.roi_heads.fg_bg_sampler.batch_size_per_image = settings.regions_per_image
        # Gradients in fp16 would need scaling, so a GPU that lacks bf16 trains in fp32.
        if devices.compute_dtype(team.device, settings.precision) == torch.bfloat16:
            for part in costly_parts(network):
                run_in_half(part, "bf16", team.device)
        if pretrained:
            self._freeze_first_layers()
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        rates: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
        self.optimiser = (
            torch.optim.SGD(trained, momentum=settings.momentum, **rates)
            if settings.optimiser == "sgd"
            else torch.optim.AdamW(trained, betas=(settings.momentum, 0.999), fused=True, **rates)
        )
        self.state: dict[str, Any] = team.restore() or {"steps": 0, "history": []}
        if "network" in self.state:
            network.load_state_dict(self.state.pop("network"))
            self.optimiser.load_state_dict(self.state.pop("optimiser"))

    def _freeze_first_layers(self) -> None:
        """Of a ResNet, as torchvision does: they hold edges and colours, and cost the most memory."""
        for name, parameter in self.network.backbone.body.named_parameters():
            if name.startswith(("conv1.", "bn1.", "layer1.")):
                parameter.requires_grad_(False)

    def run(self, training: Examples, validation: Examples, images: int) -> None:
        """Leaves the network with the weights of its best epoch. `images` is this worker's, in an epoch."""
        state, team = self.state, self.team
        stopping = EarlyStopping(state, self.settings.epochs, self.settings.patience)
        shared, saved_at = team.share(self.network), time.monotonic()
        while stopping.goes_on:
            trained = self._train(shared, training(state["epoch"]), images)
            loss = self._validate(validation(state["epoch"]))
            stopping.end_epoch("the detector", -loss, self.network)
            state["history"].append({"epoch": state["epoch"], "training": trained, "validation": loss})
            team.tell(f"epoch {state['epoch']}: validation loss {loss:.3f} (best {-state['best']:.3f})")
            if team.agree(time.monotonic() - saved_at >= self.settings.checkpoint_seconds):
                team.checkpoint(
                    state | {"network": self.network.state_dict(), "optimiser": self.optimiser.state_dict()}
                )
                saved_at = time.monotonic()
        stopping.restore_best(self.network)

    def _train(self, shared: nn.Module, examples: Iterable[Example], images: int) -> float:
        settings, state, team = self.settings, self.state, self.team
        # Seeded by position, so that a resumed run draws what an unbroken one would.
        torch.manual_seed(hash((self.seed, state["epoch"], team.rank)))
        self.network.train()
        if self.pretrained:  # A batch of one or two images would spoil statistics that many have set.
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        total, count, told_at, remaining = 0.0, 0, time.monotonic(), iter(examples)
        last_batches: deque[list[Example]] = deque(maxlen=0 if self.pretrained else SETTLING_BATCHES)
        while batch := list(itertools.islice(remaining, settings.batch_size)):
            last_batches.append(batch)
            state["steps"] += 1
            rate = settings.learning_rate * min(state["steps"] / max(settings.warmup_steps, 1), 1)
            if settings.schedule == "cosine":
                rate *= (1 + math.cos(math.pi * (state["epoch"] + count / images) / settings.epochs)) / 2
            for group in self.optimiser.param_groups:
                group["lr"] = rate
            loss = self._loss(shared, batch, settings.mirror)
            if not loss.isfinite():
                raise RunError(
                    f"the loss diverged in epoch {state['epoch'] + 1}; lower detector_training.learning_rate"
                )
            self.optimiser.zero_grad()
            loss.backward()
            if settings.max_gradient_norm:
                nn.utils.clip_grad_norm_(self.network.parameters(), settings.max_gradient_norm)
            self.optimiser.step()
            total, count = total + loss.item() * len(batch), count + len(batch)
            if time.monotonic() - told_at >= TELL_SECONDS:
                team.tell(f"epoch {state['epoch'] + 1}, image {count:,}: loss {total / count:.3f}")
                told_at = time.monotonic()
        self._settle_batch_norms(last_batches)
        return team.total(total) / team.total(count)

    @torch.no_grad()
    def _settle_batch_norms(self, batches: Iterable[list[Example]]) -> None:
        """Running statistics lag behind the weights, by enough to ruin a network that sees plain backgrounds."""
        norms = {norm: norm.momentum for norm in self.network.modules() if isinstance(norm, nn.BatchNorm2d)}
        for number, batch in enumerate(batches, 1):
            for norm in norms:
                norm.momentum = 1 / number
            self._loss(self.network, batch, self.settings.mirror)
        for norm, momentum in norms.items():
            norm.momentum = momentum

    @torch.no_grad()
    def _validate(self, examples: Iterable[Example]) -> float:
        """The training loss, with no layer learning, and with each image's regions drawn alike every time."""
        network = self.network.eval()
        self.team.align(network)
        network.training = network.rpn.training = network.roi_heads.training = True
        total, count = 0.0, 0
        for example in examples:
            torch.manual_seed(hash((self.seed, example.position)))
            total, count = total + self._loss(network, [example], mirror=False).item(), count + 1
        return self.team.total(total) / self.team.total(count)

    def _loss(self, network: nn.Module, batch: list[Example], mirror: bool) -> Tensor:
        device, masks = self.team.device, self.settings.masks
        pairs = [tensors_of(each, mirror and bool(torch.rand(()) < 0.5), device, masks) for each in batch]
        losses = network([image for image, _ in pairs], [target for _, target in pairs])
        return torch.stack(list(losses.values())).sum()
