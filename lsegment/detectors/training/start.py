"""The network that a training starts from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lsegment.detectors.design import Design
from lsegment.detectors.maskrcnn import PUBLISHED, locate, read_checkpoint
from lsegment.detectors.training.settings import FROM_NOTHING, NEW_NETWORKS, DetectorTrainingSettings
from lsegment.errors import InputError, describe
from lsegment.structures.categories import name_key

if TYPE_CHECKING:
    from torchvision.models.detection import FasterRCNN

    from lsegment.detectors.networks.rcnn_checkpoint import Checkpoint

_ROWS_PER_LABEL = {
    "roi_heads.box_predictor.cls_score.": 1,
    "roi_heads.box_predictor.bbox_pred.": 4,
    "roi_heads.mask_predictor.mask_fcn_logits.": 1,
}


class Start:
    """Built on the driver, which fetches and checks the weights, then pickled without them."""

    def __init__(self, settings: DetectorTrainingSettings, old_classes: Sequence[str] | None) -> None:
        """`old_classes` names those of a checkpoint that does not."""
        self.settings, self.old_classes = settings, old_classes
        self.is_new = settings.start in NEW_NETWORKS
        self.source = settings.start if self.is_new else locate(settings.start)
        if settings.backbone and self.source in (*PUBLISHED, "small"):
            raise InputError(
                f"{self.source} has its own backbone; for {settings.backbone}, "
                "set detector_training.start to backbone or scratch"
            )
        checkpoint = None if self.is_new else self._checkpoint()
        # v1's ResNet-50 has frozen batch norms, which only trained weights can fill.
        version = "v2" if self.source == "scratch" and not settings.backbone else "v1"
        new = Design(version="small", width=64) if self.source == "small" else Design(version=version)
        design = checkpoint.design if checkpoint else new
        asked = settings.model_dump(include=set(Design.model_fields), exclude_none=True)
        asked.setdefault("long_side", max(design.long_side, settings.short_side or 0))
        self.design = design.model_copy(update=asked)
        self.digest = checkpoint.digest if checkpoint else None
        self.fitted_images = checkpoint.fitted_images if checkpoint else frozenset()

    @property
    def is_pretrained(self) -> bool:
        return self.source not in FROM_NOTHING

    def network(self, classes: Sequence[str]) -> "FasterRCNN":
        """For these classes. Those that the start knew, by name, keep their rows of the last layers."""
        from lsegment.detectors.networks.rcnn_design import build

        try:
            network = build(self.design, len(classes), pretrained_backbone=self.source == "backbone")
        except OSError as error:
            name = self.design.backbone or "ResNet-50"
            raise InputError(f"cannot fetch ImageNet weights for {name}: {describe(error)[:200]}") from error
        if self.is_new:
            return network
        checkpoint = self._checkpoint()
        if checkpoint.digest != self.digest:
            raise InputError(f"{self.source}: the checkpoint changed after the training began")
        known = {name_key(name): label for label, name in enumerate(checkpoint.classes, 1)}
        pairs = [(0, 0)] + [
            (k, known[key]) for k, key in enumerate(map(name_key, classes), 1) if key in known
        ]
        state = network.state_dict()
        for key, old in checkpoint.network().state_dict().items():
            if key not in state:  # Of a head that this network goes without.
                continue
            if rows := _ROWS_PER_LABEL.get(key.rpartition(".")[0] + "."):
                for new_label, old_label in pairs:
                    state[key].unflatten(0, (-1, rows))[new_label] = old.unflatten(0, (-1, rows))[old_label]
            else:
                state[key].copy_(old)
        return network

    def _checkpoint(self) -> "Checkpoint":
        return read_checkpoint(self.source, self.old_classes, self.settings.backbone)
