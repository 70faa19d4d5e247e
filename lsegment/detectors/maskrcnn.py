"""torchvision's Mask R-CNN, with published weights, a user's checkpoint, or `train detector`'s model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lsegment.detectors import labels
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.design import described
from lsegment.detectors.settings import DetectorSettings
from lsegment.errors import InputError
from lsegment.storage import files, models
from lsegment.storage.models import MANIFEST, ModelFolder

if TYPE_CHECKING:
    from lsegment.detectors.networks.rcnn_checkpoint import Checkpoint

PUBLISHED = ("maskrcnn_resnet50_fpn_v2", "maskrcnn_resnet50_fpn")
MODEL_KIND = "detector"
CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors")


def claims(name: str) -> bool:
    """Whether `--detector name` means a Mask R-CNN."""
    if name in PUBLISHED:
        return True
    path = models.locate(name)
    if files.is_folder(path):
        return any(files.exists(files.join(path, mark)) for mark in (MANIFEST, f"train-{MODEL_KIND}.json"))
    return name.lower().endswith(CHECKPOINT_SUFFIXES) or files.exists(path)


def locate(name: str) -> str:
    """A torchvision name, or the full path of a checkpoint or model folder that exists."""
    if name in PUBLISHED:
        return name
    path = models.locate(name)
    if not files.exists(path):
        raise InputError(
            f"{name}: no such checkpoint file or model folder, nor one of torchvision's {', '.join(PUBLISHED)}"
        )
    if files.is_folder(path) and not files.exists(files.join(path, MANIFEST)):
        raise InputError(
            f"{name}: not a checkpoint file, nor a folder that `train {MODEL_KIND}` has finished"
        )
    return path


def read_checkpoint(source: str, classes: Sequence[str] | None, backbone: str | None) -> "Checkpoint":
    from lsegment.detectors.networks.rcnn_checkpoint import Checkpoint

    if source in PUBLISHED:
        return Checkpoint.published(source)
    if files.is_folder(source):
        return Checkpoint.of_folder(ModelFolder.open(source, MODEL_KIND))
    return Checkpoint.read(source, classes, backbone)


class MaskRcnn(Family):
    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self.source = locate(settings.model)
        if self.source not in PUBLISHED and files.is_folder(
            self.source
        ):  # Its digests vouch for it, without torch.
            folder = ModelFolder.open(self.source, MODEL_KIND)
            (self.weights_digest, design, classes), self.fitted_images = (
                described(folder),
                folder.fitted_images,
            )
        else:
            checkpoint = self._checkpoint()
            checkpoint.network()  # Weights that do not fit are refused here, not on a worker.
            self.weights_digest, design, classes = checkpoint.digest, checkpoint.design, checkpoint.classes
        self.name, self.has_masks = Path(self.source).name, design.masks
        self.categories = labels.things_of(self.name, dict(enumerate(classes, 1)), settings.things)
        used = settings.pick("short_side", "long_side", "nms_iou", "precision")
        self.identity = [self.weights_digest, design.model_dump(), used]

    def load(self, device: str) -> Detector:
        from lsegment.detectors.networks.rcnn import RcnnDetector

        checkpoint = self._checkpoint()
        if checkpoint.digest != self.weights_digest:
            raise InputError(f"{self.source}: the checkpoint changed after the run began")
        return RcnnDetector(checkpoint.network(), self.categories, self.settings, device)

    def _checkpoint(self) -> "Checkpoint":
        return read_checkpoint(self.source, self.settings.classes, self.settings.backbone)
