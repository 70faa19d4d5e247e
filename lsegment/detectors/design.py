"""Which R-CNN a set of weights is for. Nothing here imports torch."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from lsegment.errors import malformed
from lsegment.settings import Settings
from lsegment.storage import files
from lsegment.storage.models import MANIFEST, ModelFolder


class Design(Settings):
    """All that is needed, beside the weights, to rebuild a model. The defaults are torchvision's."""

    version: Literal["v1", "v2", "small"] = "v1"
    """`v2` has batch norm in its pyramid and heads, and deeper heads. `small` has a backbone of its own."""
    masks: bool = True
    occlusion: bool = False
    """Faster R-CNN-OC: it has the occlusion branch, and its boxes and masks are amodal."""
    backbone: str | None = None
    """A timm model; by default torchvision's ResNet-50."""
    width: PositiveInt = 256
    """Channels of the pyramid and the heads."""
    smallest_anchor: PositiveInt = 32
    short_side: PositiveInt = 800
    long_side: PositiveInt = 1333
    frozen_eps: NonNegativeFloat = 1e-5
    """Of the frozen batch norms in `v1`'s ResNet-50. The published weights were trained with zero."""


def described(folder: ModelFolder) -> tuple[str, Design, tuple[str, ...]]:
    """The weights' digest, the design and the class names of what `train detector` wrote."""
    with malformed(files.join(folder.path, MANIFEST)):
        classes = tuple(str(category["name"]) for category in folder.manifest["categories"])
        return folder.manifest["weights"]["maskrcnn"], Design(**folder.manifest["design"]), classes
