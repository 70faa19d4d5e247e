"""One labelled image, as the training loop takes it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from lsegment.structures import Categories, Panoptic

LEAST_SIDE = 32


@dataclass(frozen=True, eq=False)
class Example:
    position: int
    """In the source."""
    pixels: np.ndarray
    """(height, width, 3) uint8"""
    objects: np.ndarray
    """(height, width) uint16: k + 1 on object k, else 0. Every object has a pixel."""
    labels: np.ndarray
    """Of each object, from 1."""

    @classmethod
    def of(
        cls, position: int, pixels: np.ndarray, truth: Panoptic, things: Categories, sides: tuple[int, int]
    ) -> "Example":
        """Crowds are no objects. An image larger than the network's short and long `sides` is shrunk here."""
        is_object = np.isin(truth.category_ids, things.ids) & ~truth.iscrowd
        objects = truth.to_map(np.cumsum(is_object) * is_object).astype(np.uint16)
        height, width = truth.size
        scale = min(sides[0] / min(height, width), sides[1] / max(height, width), 1)
        size = (max(round(width * scale), LEAST_SIDE), max(round(height * scale), LEAST_SIDE))
        if size != (width, height):
            # `resize` would blur first, and torchvision does not when it scales an image to detect in.
            whole = (size, Image.Transform.EXTENT, (0, 0, width, height))
            pixels = np.asarray(Image.fromarray(pixels).transform(*whole, Image.Resampling.BILINEAR))
            objects = np.asarray(Image.fromarray(objects).resize(size, Image.Resampling.NEAREST))
        labels = things.positions(truth.category_ids[is_object]) + 1
        seen = np.bincount(objects.ravel(), minlength=len(labels) + 1)[1:] > 0
        renumbered = np.append(0, np.cumsum(seen)).astype(np.uint16)
        return cls(position, pixels, renumbered[objects], labels[seen])
