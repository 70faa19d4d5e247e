"""One labelled image, as the training loop takes it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from lsegment.structures import Amodal, Categories, Mask, Panoptic

LEAST_SIDE = 32


@dataclass(frozen=True, eq=False)
class Example:
    position: int
    """In the source."""
    pixels: np.ndarray
    """(height, width, 3) uint8"""
    masks: tuple[Mask, ...]
    """None is empty."""
    labels: np.ndarray
    """Of each object, from 1."""
    occlusion: np.ndarray
    """The share of an object's overlaps in which it is in front; NaN if it has none that are known."""

    @classmethod
    def of(
        cls,
        position: int,
        pixels: np.ndarray,
        truth: Panoptic | Amodal,
        things: Categories,
        sides: tuple[int, int],
    ) -> "Example":
        """Crowds are no objects. An image larger than the network's short and long `sides` is shrunk here."""
        is_object, occlusion = np.isin(truth.category_ids, things.ids), np.full(len(truth), np.nan)
        if isinstance(truth, Amodal):
            masks, overlaps = list(truth.whole), (truth.hides | truth.hides.T).sum(axis=1)
            np.divide(truth.hides.sum(axis=1), overlaps, out=occlusion, where=overlaps > 0)
        else:
            masks = [truth.mask(k) for k in range(len(truth))]
            is_object &= ~truth.iscrowd
        height, width = truth.size
        scale = min(sides[0] / min(height, width), sides[1] / max(height, width), 1)
        size = (max(round(width * scale), LEAST_SIDE), max(round(height * scale), LEAST_SIDE))
        if size != (width, height):
            # `resize` would blur first, and torchvision does not when it scales an image to detect in.
            whole = (size, Image.Transform.EXTENT, (0, 0, width, height))
            pixels = np.asarray(Image.fromarray(pixels).transform(*whole, Image.Resampling.BILINEAR))
            masks = [mask.resized(size[::-1]) for mask in masks]
        kept = [k for k in np.flatnonzero(is_object) if masks[k].area]
        labels = things.positions(truth.category_ids[kept]) + 1
        return cls(position, pixels, tuple(masks[k] for k in kept), labels, occlusion[kept])
