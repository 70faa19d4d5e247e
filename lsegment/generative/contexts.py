"""Image contexts (section 4.2): the square around an object, and training crops cut that way."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from lsegment.generative.settings import SIZES, GenerativeSettings
from lsegment.structures import Categories, Mask, Panoptic, Size

BACKGROUND_LABEL = -1


class Square(NamedTuple):
    left: int
    top: int
    side: int

    @classmethod
    def around(cls, mask: Mask, box_xyxy: Sequence[float]) -> "Square":
        """Centred on a mask and its box together, since masks do leave their boxes."""
        x0, y0, x1, y1 = mask.extent
        x0, y0 = min(x0, math.floor(box_xyxy[0])), min(y0, math.floor(box_xyxy[1]))
        x1, y1 = max(x1, math.ceil(box_xyxy[2])), max(y1, math.ceil(box_xyxy[3]))
        side = max(x1 - x0, y1 - y0)
        return cls(x0 - (side - (x1 - x0)) // 2, y0 - (side - (y1 - y0)) // 2, side)

    def inside(self, size: Size) -> bool:
        return (
            min(self.left, self.top) >= 0
            and self.top + self.side <= size[0]
            and self.left + self.side <= size[1]
        )

    def cut(self, image: Image.Image, side: int) -> np.ndarray:
        """Resized to `side`, black beyond the image's border."""
        piece = image.crop((self.left, self.top, self.left + self.side, self.top + self.side))
        return np.asarray(piece.resize((side, side), Image.Resampling.BILINEAR))


def training_crops(
    pixels: np.ndarray,
    truth: Panoptic,
    things: Categories,
    settings: GenerativeSettings,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """`crop` (n, side, side, 4) uint8, whose last channel is the mask, and `label`, a position in `things`.

    Background pieces are drawn as in section 4.7. Their masks are their stuff pixels.
    """
    side = SIZES[settings.size].side
    image, segment_map = Image.fromarray(pixels), truth.to_map()
    is_thing = np.isin(truth.category_ids, things.ids)
    objects = np.flatnonzero(is_thing & ~truth.iscrowd)
    crops, labels = [], []

    def add(square: Square, mask: Image.Image, label: int) -> None:
        weights = square.cut(mask, side)
        if weights.any():
            crops.append(np.dstack([square.cut(image, side), weights]))
            labels.append(label)

    for segment, label in zip(objects.tolist(), things.positions(truth.category_ids[objects]), strict=True):
        mask = truth.mask(segment)
        x0, y0, x1, y1 = mask.extent
        if min(x1 - x0, y1 - y0) >= settings.min_side:
            add(Square.around(mask, mask.extent), Image.fromarray(mask.to_array()).convert("L"), label)

    stuff = Image.fromarray(np.append(False, ~is_thing)[segment_map]).convert("L")
    height, width = truth.size
    for _ in range(len(objects) * settings.background_per_object):
        length = int(rng.integers(min(10, height, width), min(height, width) + 1))
        corner = rng.integers([width - length + 1, height - length + 1])
        add(Square(int(corner[0]), int(corner[1]), length), stuff, BACKGROUND_LABEL)
    return {
        "crop": np.array(crops, dtype=np.uint8).reshape(-1, side, side, 4),
        "label": np.array(labels, dtype=np.int64),
    }
