"""torchvision's Mask R-CNN, with published weights or a user's checkpoint."""

from pathlib import Path
from typing import TYPE_CHECKING

from lsegment.detectors import labels
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.settings import DetectorSettings
from lsegment.errors import InputError
from lsegment.storage import files

if TYPE_CHECKING:
    from lsegment.detectors.networks.rcnn_checkpoint import Checkpoint

PUBLISHED = ("maskrcnn_resnet50_fpn_v2", "maskrcnn_resnet50_fpn")
CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors")


def claims(name: str) -> bool:
    """Whether `--detector name` means a Mask R-CNN."""
    if name in PUBLISHED:
        return True
    path = files.absolute(name)
    return not files.is_folder(path) and (name.lower().endswith(CHECKPOINT_SUFFIXES) or files.exists(path))


class MaskRcnn(Family):
    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        published = settings.model in PUBLISHED
        self.source = settings.model if published else files.absolute(settings.model)
        if not published and (files.is_folder(self.source) or not files.exists(self.source)):
            raise InputError(
                f"{settings.model}: no such checkpoint file, nor one of torchvision's {', '.join(PUBLISHED)}"
            )
        checkpoint = self._checkpoint()
        checkpoint.network()  # Weights that do not fit are refused here, not on a worker.
        self.name = Path(self.source).name
        self.categories = labels.things_of(self.name, dict(enumerate(checkpoint.classes, 1)), settings.things)
        self.weights_digest = checkpoint.digest
        self.identity = [
            checkpoint.digest,
            checkpoint.design.model_dump(),
            settings.pick("short_side", "long_side", "nms_iou", "precision"),
        ]

    def load(self, device: str) -> Detector:
        from lsegment.detectors.networks.rcnn import RcnnDetector

        checkpoint = self._checkpoint()
        if checkpoint.digest != self.weights_digest:
            raise InputError(f"{self.source}: the checkpoint changed after the run began")
        return RcnnDetector(checkpoint.network(), self.categories, self.settings, device)

    def _checkpoint(self) -> "Checkpoint":
        from lsegment.detectors.networks.rcnn_checkpoint import Checkpoint

        if self.source in PUBLISHED:
            return Checkpoint.published(self.source)
        return Checkpoint.read(self.source, self.settings.classes, self.settings.backbone)
