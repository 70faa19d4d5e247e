"""The sizes of the decoder, and how it is trained."""

from pydantic import Field, PositiveFloat, PositiveInt

from lsegment.settings import Settings


class DecoderArchitecture(Settings):
    """Stored in a model folder, so that the folder opens whatever the presets become."""

    side: int
    margin: float
    """A frame's side, over the longer side of its object's box."""
    latent: int
    hidden: tuple[int, ...]
    per_class: bool
    """One network for each class; else one for all, told the class."""
    tinted: bool
    """It draws a shade and a support, and the colour is fitted; else it draws RGB, supported where not black."""
    starts: int = 256
    """Codes of training objects that are kept for each class. A fit begins at the one that matches best."""


DECODER_SIZES = {
    "thesis": DecoderArchitecture(side=50, margin=1, latent=10, hidden=(300,), per_class=True, tinted=False),
    "small": DecoderArchitecture(
        side=40, margin=1.15, latent=8, hidden=(192, 384, 256), per_class=False, tinted=True
    ),
}


class DecoderTrainingSettings(Settings):
    epochs: PositiveInt = 120
    batch_size: PositiveInt = 100
    learning_rate: PositiveFloat = 0.003
    latent_learning_rate: PositiveFloat = 0.03
    """Both rates fall to nothing along a cosine."""
    latent_steps: PositiveInt = 1
    """For each step of the decoder."""
    sigma: PositiveFloat = 0.1
    """The pixel noise of equation 3.3."""
    mirror: bool = True
    """Train on each object's mirror image too."""
    validation_share: float = Field(0.04, gt=0, lt=1)
    """Of the objects."""
