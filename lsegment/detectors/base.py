"""What every detector is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from lsegment.detectors.settings import DetectorSettings
from lsegment.structures import Categories, Detections


class Detector(Protocol):
    categories: Categories
    """What the ids in its detections mean. They are matched to the dataset's by name."""

    def detect(self, images: Iterable[np.ndarray]) -> list[Detections]:
        """Candidates for each (height, width, 3) uint8 RGB image, whatever else is in the batch."""
        ...


class Family(ABC):
    """One kind of detector, before it is loaded: built on the driver, then pickled to the workers.

    The constructor checks the settings, fetches the weights and raises `InputError`. It refuses a wrong
    name or path without importing torch.
    """

    name: str
    """Short and stable, for people."""
    categories: Categories
    """The things that it reports, under its own names."""
    identity: Any
    """JSON that changes with the weights, and with each setting of its own that changes the output."""
    has_masks: bool = True
    """Without, each candidate's mask is its box."""
    fitted_images: frozenset[str] = frozenset()
    """Digests of the images that it was trained on, where they are known."""

    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings

    @abstractmethod
    def load(self, device: str) -> Detector: ...
