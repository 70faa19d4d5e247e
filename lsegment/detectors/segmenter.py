"""A Hugging Face instance segmenter with a mask for each query: Mask2Former or MaskFormer."""

from lsegment import hub
from lsegment.detectors import labels
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.settings import DetectorSettings

ARCHITECTURES = ("Mask2FormerForUniversalSegmentation", "MaskFormerForInstanceSegmentation")


class Segmenter(Family):
    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self.model = hub.resolve(
            settings.model, check=hub.expect("Mask2Former or MaskFormer", *ARCHITECTURES)
        )
        self.model.require_processor()
        self.name = self.model.name
        table = labels.label_table(self.name, self.model.config)
        self.categories = labels.things_of(self.name, table, settings.things)
        self.identity = [self.model.fingerprint, settings.pick("short_side", "long_side", "precision")]

    def load(self, device: str) -> Detector:
        from lsegment.detectors.networks.queries import QuerySegmenter

        return QuerySegmenter(self.model, self.categories, self.settings, device)
