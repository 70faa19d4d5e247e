"""A frame is the square of an image that the decoder draws: centre x, centre y, side and angle, in a row."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from lsegment.generative.decoder.settings import DecoderArchitecture
from lsegment.structures import Amodal

X, Y, SIDE, ANGLE = range(4)
LEAST_VISIBLE = 0.25
"""Of an object that is trained on."""


def frame_around(box_xyxy: Sequence[float], margin: float) -> np.ndarray:
    x0, y0, x1, y1 = box_xyxy
    return np.array([(x0 + x1) / 2, (y0 + y1) / 2, margin * max(x1 - x0, y1 - y0), 0])


def log_sides(sides: np.ndarray, labels: np.ndarray) -> list[list[float]]:
    """The mean and the deviation of the log of a frame's side, for each class."""
    logs = (np.log(sides[labels == label]) for label in range(labels.max() + 1))
    return [[float(each.mean()), float(np.hypot(each.std(), 1 / np.sqrt(len(each))))] for each in logs]


def training_frames(
    pixels: np.ndarray, truth: Amodal, labels: np.ndarray, architecture: DecoderArchitecture
) -> dict[str, np.ndarray]:
    """Each object alone on black: `crop` (n, side, side, 5) uint8, `label`, and its frame's `side`.

    The channels are the visible part's RGB, the visible mask and the whole mask. An object that the image's
    border may cut is left out.
    """
    side, crops, kept, lengths = architecture.side, [], [], []
    for visible, whole, label in zip(truth.visible, truth.whole, labels.tolist(), strict=True):
        x0, y0, x1, y1 = whole.extent
        is_inside = min(x0, y0) > 0 and x1 < truth.size[1] and y1 < truth.size[0]
        if not is_inside or visible.area < LEAST_VISIBLE * whole.area:
            continue
        shows = visible.to_array()[y0:y1, x0:x1] & whole.crop()
        planes = np.dstack([pixels[y0:y1, x0:x1] * shows[..., None], shows * 255, whole.crop() * 255])
        x, y, length, _ = frame_around((0, 0, x1 - x0, y1 - y0), architecture.margin)
        pad = int(length)
        box = (x + pad - length / 2, y + pad - length / 2, x + pad + length / 2, y + pad + length / 2)
        padded = np.pad(planes.astype(np.uint8), ((pad, pad), (pad, pad), (0, 0)))
        resized = (
            Image.fromarray(padded[..., k]).resize((side, side), Image.Resampling.BILINEAR, box)
            for k in range(5)
        )
        crops.append(np.dstack([np.asarray(plane) for plane in resized]))
        kept.append(label)
        lengths.append(length)
    return {
        "crop": np.array(crops, dtype=np.uint8).reshape(-1, side, side, 5),
        "label": np.array(kept, dtype=np.int64),
        "side": np.array(lengths, dtype=np.float64),
    }
