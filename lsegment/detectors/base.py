"""What every detector is."""

from typing import Protocol

import numpy as np

from lsegment.structures import Categories, Detections


class Detector(Protocol):
    categories: Categories
    """What the ids in its detections mean. They are matched to the dataset's by name."""

    def detect(self, images: list[np.ndarray]) -> list[Detections]:
        """Candidates for each (height, width, 3) uint8 RGB image, whatever else is in the batch."""
        ...
