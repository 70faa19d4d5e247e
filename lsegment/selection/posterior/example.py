"""A labelled image, as the selector is fitted on it."""

from dataclasses import dataclass

import numpy as np

from lsegment.datasets.images import decode_image
from lsegment.structures import Detections, Panoptic


@dataclass(frozen=True, eq=False)
class Example:
    data: bytes
    """The image file."""
    detections: Detections
    truth: Panoptic
    features: np.ndarray | None
    """The backbone's, if there is one."""
    seen: bool = False
    """Whether the detector was trained on this image, so that its scores run high."""

    @property
    def pixels(self) -> np.ndarray:
        return decode_image(self.data, "a training image")
