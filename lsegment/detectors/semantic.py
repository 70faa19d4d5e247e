"""A Hugging Face semantic segmenter, as a source of stuff."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lsegment import hub
from lsegment.detectors import labels, segmenter
from lsegment.devices import Precision
from lsegment.storage import files
from lsegment.structures import Categories, Category

if TYPE_CHECKING:
    from lsegment.detectors.networks.dense import DenseSegmenter

ARCHITECTURES = ("ForSemanticSegmentation", *segmenter.ARCHITECTURES)


class SemanticNetwork:
    """Built on the driver without torch, and pickled without its network, which loads on first use."""

    def __init__(self, name: str, precision: Precision = "auto") -> None:
        self.model = hub.resolve(name, check=hub.expect("a semantic segmenter", *ARCHITECTURES))
        self.model.require_processor()
        self.name = self.model.name
        self.precision = precision
        table = labels.label_table(self.name, self.model.config)
        self.categories = Categories(Category(label, text.strip(), False) for label, text in table.items())
        """Every label, marked as stuff: the dataset decides, by name, which of them are."""
        self.fingerprint = files.digest(self.model.fingerprint, precision)
        self._loaded: dict[str, DenseSegmenter] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": {}}

    def labels(self, pixels: np.ndarray, device: str) -> np.ndarray:
        """The id in `categories` of each pixel of a (height, width, 3) uint8 RGB image."""
        if device not in self._loaded:
            from lsegment.detectors.networks.dense import DenseSegmenter

            self._loaded[device] = DenseSegmenter(self.model, self.precision, device)
        return self._loaded[device].labels(pixels)
