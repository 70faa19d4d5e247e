"""torchvision's Mask R-CNN, with published weights or a user's checkpoint."""

from dataclasses import asdict
from pathlib import Path

from lsegment.detectors import labels
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.settings import DetectorSettings
from lsegment.errors import InputError
from lsegment.storage import files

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
        from lsegment.detectors.networks.checkpoints import Checkpoint

        checkpoint = (
            Checkpoint.published(self.source) if published else Checkpoint.read(self.source, settings)
        )
        checkpoint.network()
        self.name = Path(self.source).name
        table = dict(enumerate(("N/A", *checkpoint.classes)))
        self.categories = labels.things_of(self.name, table, settings.things)
        self.weights_digest = checkpoint.digest
        self.identity = [
            checkpoint.digest,
            asdict(checkpoint.design),
            settings.pick("short_side", "long_side", "nms_iou", "precision"),
        ]

    def load(self, device: str) -> Detector:
        from lsegment.detectors.networks.checkpoints import Checkpoint
        from lsegment.detectors.networks.rcnn import RcnnDetector

        published = self.source in PUBLISHED
        checkpoint = (
            Checkpoint.published(self.source) if published else Checkpoint.read(self.source, self.settings)
        )
        if checkpoint.digest != self.weights_digest:
            raise InputError(f"{self.source}: the checkpoint changed after the run began")
        return RcnnDetector(checkpoint.network(), self.categories, self.settings, device)
