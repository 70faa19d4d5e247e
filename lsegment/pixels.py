"""From an image's pixels to a network's input. Importing this imports torch."""

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as transforms

from lsegment.structures import Size

MAX_ASPECT = 16


def channels_first(pixels: np.ndarray, device: str) -> torch.Tensor:
    """A (3, height, width) uint8 copy on the device; the array may be read-only, or any view."""
    return torch.from_numpy(np.array(pixels, order="C")).to(device).permute(2, 0, 1)


def resized(image: torch.Tensor, size: Size) -> torch.Tensor:
    """Bilinear, from (3, height, width) uint8 to fp32 on the same scale.

    An enlargement is not rounded to whole values: the rounding moves DETR's weaker scores by 0.01.
    """
    shrinks = size[0] * size[1] < image.shape[1] * image.shape[2]
    return transforms.resize(image if shrinks else image.float(), list(size)).float()


def proportioned(pixels: np.ndarray) -> np.ndarray:
    """A very thin image, stretched so that scaling it leaves some rows; any other as it is.

    Networks answer in shares of the image's sides, so nothing has to undo the stretch.
    """
    height, width = pixels.shape[:2]
    least = max(-(-max(height, width) // MAX_ASPECT), 32)
    if min(height, width) >= least:
        return pixels
    size = (max(width, least), max(height, least))
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
