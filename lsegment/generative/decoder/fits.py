"""What goes into a fit and what comes out. Nothing here imports torch."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from pydantic import PositiveFloat, PositiveInt

from lsegment.devices import Precision
from lsegment.settings import Settings
from lsegment.structures import Size


class FitSettings(Settings):
    steps: PositiveInt = 5
    sigma: PositiveFloat = 0.2
    """Pixel noise, as a share of the brightness of the image's lit pixels."""
    outlier: PositiveFloat = 0.15
    """A pixel that misfits by this share counts half, as it may belong to an object in front."""
    rotation: bool = True
    precision: Precision = "auto"
    """Of the decoder. `auto` is half precision where the hardware has it."""


@dataclass(frozen=True, eq=False)
class View:
    """A square of the image as one object meets it, with every `stride`-th pixel."""

    planes: np.ndarray
    """(7, side, side) float32: the image's RGB, the RGB behind the object, and each pixel's weight."""
    left: float
    top: float
    stride: int
    tint: np.ndarray
    """The object's RGB, at any brightness."""


@dataclass(frozen=True, eq=False)
class Start:
    label: int
    code: np.ndarray
    frame: np.ndarray
    anchor: np.ndarray
    """The frame of the detector's box."""


@dataclass(frozen=True, eq=False)
class Patch:
    """An object at the image's resolution, inside the image."""

    left: int
    top: int
    colours: np.ndarray
    """(height, width, 3) uint8"""
    support: np.ndarray

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.support.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


@dataclass(frozen=True, eq=False)
class Fit:
    label: int
    code: np.ndarray
    tint: np.ndarray
    """(3, channels) From the decoder's channels to RGB."""
    frame: np.ndarray
    divergence: float
    """Half the bracket of equation 3.17, plus the same for the frame's offset from its box."""
    picture: np.ndarray
    """(side, side, 4) uint8 RGB and support, in the frame."""


def place(picture: np.ndarray, frame: np.ndarray, size: Size) -> Patch:
    """The bilinear sampling of equation 3.7."""
    x, y, side, angle = frame.tolist()
    scale = len(picture) / side
    cosine, sine, middle = scale * math.cos(angle), scale * math.sin(angle), len(picture) / 2
    reach = side / 2 * (abs(math.cos(angle)) + abs(math.sin(angle)))
    left, top = (min(max(int(centre - reach), 0), end - 1) for centre, end in ((x, size[1]), (y, size[0])))
    width = max(min(math.ceil(x + reach), size[1]) - left, 1)
    height = max(min(math.ceil(y + reach), size[0]) - top, 1)
    dx, dy = left - x, top - y
    affine = (cosine, sine, middle + cosine * dx + sine * dy, -sine, cosine, middle - sine * dx + cosine * dy)
    drawn = Image.fromarray(picture).transform(
        (width, height), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
    )
    pixels = np.asarray(drawn)
    return Patch(left, top, pixels[..., :3], pixels[..., 3] > 127)
