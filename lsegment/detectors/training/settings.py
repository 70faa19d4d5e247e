"""The `detector_training` section of a recipe."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lsegment.detectors.settings import Side
from lsegment.devices import Precision
from lsegment.settings import Settings

FROM_NOTHING = ("scratch", "small")
NEW_NETWORKS = ("backbone", *FROM_NOTHING)


class DetectorTrainingSettings(Settings):
    start: str = "maskrcnn_resnet50_fpn"
    """A torchvision name, a checkpoint, a model folder, or a new network: `backbone`, `scratch` or `small`."""
    occlusion: bool = False
    """Train Faster R-CNN-OC: amodal boxes, and a score for being in front. The truth needs amodal masks."""
    masks: bool = True
    """Whether the network has a mask head."""
    backbone: str | None = None
    """A timm model, for a new network or a checkpoint that does not name its own. By default ResNet-50."""
    width: PositiveInt | None = None
    """Channels of a new network's pyramid and heads; 256 by default, and 64 for `small`."""
    smallest_anchor: PositiveInt | None = None
    """In pixels of the scaled image. By default the start's own, or 32."""
    short_side: Side | None = None
    """Images are scaled to this short side. By default the start's own, or 800."""
    long_side: Side | None = None
    """...unless the long side would pass this. By default the start's own, or 1333."""

    epochs: PositiveInt = 50
    """The most that are run."""
    patience: PositiveInt = 5
    """Training stops after this many epochs with no fall in the validation loss."""
    validation_share: float = Field(0.2, gt=0, lt=1)
    """Of the images."""
    batch_size: PositiveInt = 2
    """Images per step, on each worker."""
    optimiser: Literal["sgd", "adamw"] = "sgd"
    learning_rate: PositiveFloat = 0.005
    momentum: float = Field(0.9, ge=0, lt=1)
    """`adamw` takes it as its first beta."""
    weight_decay: NonNegativeFloat = 0.0005
    warmup_steps: NonNegativeInt = 100
    """The learning rate rises from zero over these."""
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` brings the learning rate down to nothing over `epochs`."""
    precision: Precision = "fp32"
    """Of the convolutions. `auto` is bf16 where the hardware has it."""
    max_gradient_norm: PositiveFloat | None = 10
    """Longer gradients are shortened. Null leaves them."""
    mirror: bool = True
    """Flip half of the training images left to right."""
    regions_per_image: int = Field(512, ge=4)
    """Proposals that the heads are trained on. Fewer are quicker."""
    workers: PositiveInt = 1
    checkpoint_seconds: NonNegativeFloat = 60
    """A checkpoint is saved after the first epoch that ends this long after the last one."""

    @model_validator(mode="after")
    def _fits_the_start(self) -> Self:
        if self.width and self.start not in NEW_NETWORKS:
            raise ValueError(f"width is for a new network; set start to {' or '.join(NEW_NETWORKS)}")
        if self.precision == "fp16":
            raise ValueError("precision: fp16 is for inference; train in bf16 or fp32")
        return self
