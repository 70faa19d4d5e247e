"""Binary oriented edge features (Amit and Geman 1999), eight to a lattice point, packed as bits."""

import math

import numba
import numpy as np
from PIL import Image

from lsegment.structures import Size

DIRECTIONS = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)])
"""Bit e is set where the image gets darker along (dy, dx) = `DIRECTIONS[e]`."""
UNSEEN = -1
"""In place of the bits of a point that is outside the image, or hidden. It counts for nothing."""
NOISE = 2.0
"""Grey levels that a step must exceed, however dark the place."""


def brightness(pixels: np.ndarray) -> np.ndarray:
    """The mean of the channels, so that no hue is darker than another."""
    return np.asarray((pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2]) / 3)


def resample(grey: np.ndarray, box_xyxy: np.ndarray, size: Size) -> np.ndarray:
    """The box at another size. Beyond the image its border goes on, which makes no edge."""
    x0, y0, x1, y1 = box_xyxy.tolist()
    spare_x, spare_y = math.ceil((x1 - x0) / size[1]), math.ceil((y1 - y0) / size[0])
    left, top = math.floor(x0) - spare_x, math.floor(y0) - spare_y
    crop = grey.take(np.arange(top, math.ceil(y1) + spare_y), axis=0, mode="clip")
    crop = crop.take(np.arange(left, math.ceil(x1) + spare_x), axis=1, mode="clip")
    box = (x0 - left, y0 - top, x1 - left, y1 - top)
    image = Image.fromarray(crop.astype(np.float32, copy=False))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, box))


def edge_features(grey: np.ndarray, contrast: float) -> np.ndarray:
    """(height, width) int16: the edges of each point and of its 3x3 neighbourhood.

    Two neighbours make an edge if they differ by more than `contrast` of the brighter, and by no less than
    either differs from its three other neighbours. Neither test changes with the light's strength.
    """
    return _spread_edges(np.pad(grey.astype(np.float32, copy=False), 2, mode="edge"), contrast)


def unpack(edges: np.ndarray) -> np.ndarray:
    """(..., 8) zeros and ones."""
    return np.unpackbits(edges.clip(0).astype(np.uint8)[..., None], axis=-1, bitorder="little")


@numba.njit(cache=True)
def _spread_edges(padded: np.ndarray, contrast: float) -> np.ndarray:
    height, width = padded.shape[0] - 4, padded.shape[1] - 4
    edges = np.zeros((height, width), dtype=np.int16)
    for y in range(2, height + 2):
        for x in range(2, width + 2):
            light, bits = padded[y, x], 0
            least = max(contrast * light, NOISE)
            if light <= least:
                continue
            for e in range(8):
                dy, dx = DIRECTIONS[e, 0], DIRECTIONS[e, 1]
                dark = padded[y + dy, x + dx]
                if light - dark > least and light - dark >= max(
                    abs(light - padded[y - dy, x - dx]),
                    abs(light - padded[y + dx, x - dy]),
                    abs(light - padded[y - dx, x + dy]),
                    abs(dark - padded[y + 2 * dy, x + 2 * dx]),
                    abs(dark - padded[y + dy + dx, x + dx - dy]),
                    abs(dark - padded[y + dy - dx, x + dx + dy]),
                ):
                    bits |= 1 << e
            if bits:
                for row in range(max(y - 3, 0), min(y, height)):
                    for column in range(max(x - 3, 0), min(x, width)):
                        edges[row, column] |= bits
    return edges
