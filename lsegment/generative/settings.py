"""The sizes of the pixel models, and how they are trained."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from lsegment.generative.decoder.settings import DecoderTrainingSettings
from lsegment.generative.pop.settings import PopTrainingSettings
from lsegment.settings import Settings

Kind = Literal["glf", "vae"]


class Architecture(Settings):
    """Stored in a model folder, so that the folder opens whatever the presets become."""

    side: int
    """Contexts are resized to this square."""
    channels: tuple[int, ...]
    """Of the stride-2 convolutions."""
    hidden: int
    latent: int
    flow_hidden: int
    flow_blocks: dict[Kind, int]
    class_embedding: int
    """0 gives each class a flow of its own; else one flow is conditioned on an embedding this wide."""
    half_weights: bool
    """Whether matrices are stored as float16."""


SIZES = {
    "thesis": Architecture(
        side=48,
        channels=(64, 128),
        hidden=1024,
        latent=64,
        flow_hidden=256,
        flow_blocks={"glf": 1, "vae": 4},
        class_embedding=0,
        half_weights=False,
    ),
    "small": Architecture(
        side=48,
        channels=(32, 64, 96),
        hidden=128,
        latent=64,
        flow_hidden=96,
        flow_blocks={"glf": 1, "vae": 2},
        class_embedding=16,
        half_weights=True,
    ),
}


class GenerativeSettings(Settings):
    size: Literal["small", "thesis"] = "small"
    kinds: tuple[Literal[Kind, "decoder", "pop"], ...] = Field(("glf", "vae"), min_length=1)
    """`mpps` needs `glf`; `dsam`, `vae`; `dsa`, `decoder`; `pop`, `pop`. The last two are each trained alone."""
    epochs: PositiveInt = 200
    """The most for each stage."""
    patience: PositiveInt = 12
    """A stage stops after this many epochs with no gain on validation; its rates halve after a third of them."""
    batch_size: int = Field(64, ge=2)
    """Crops per step, on each worker."""
    learning_rate: PositiveFloat = 1e-3
    flow_learning_rate: PositiveFloat = 5e-4
    sigma: PositiveFloat = 0.05
    """The pixel noise of equation 4.18."""
    augment: bool = True
    """Mirror, shift and rescale the training crops."""
    min_side: PositiveInt = 10
    """Objects narrower or lower than this are not trained on."""
    background_per_object: PositiveInt = 1
    validation_share: float = Field(0.1, gt=0, lt=1)
    """Of the images."""
    workers: PositiveInt = 1
    checkpoint_seconds: float = Field(60, ge=0)
    """A checkpoint is saved after the first epoch that ends this long after the last one."""
    decoder: DecoderTrainingSettings = DecoderTrainingSettings()
    pop: PopTrainingSettings = PopTrainingSettings()

    @property
    def autoencoders(self) -> list[Kind]:
        return [kind for kind in self.kinds if kind == "glf" or kind == "vae"]

    @model_validator(mode="after")
    def _can_share_a_folder(self) -> Self:
        if len(self.kinds) > max(len(self.autoencoders), 1):
            raise ValueError("kinds: decoder and pop are each trained alone, into a folder of their own")
        return self
