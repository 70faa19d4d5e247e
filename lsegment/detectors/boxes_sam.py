"""Any Hugging Face box detector, with SAM to turn each box into a mask."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lsegment import hub
from lsegment.detectors import labels
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.settings import DetectorSettings
from lsegment.errors import InputError
from lsegment.structures import Categories, Detections

if TYPE_CHECKING:
    from lsegment.detectors.networks.boxes import BoxNetwork
    from lsegment.detectors.networks.sam import Sam

ARCHITECTURES = ("ForObjectDetection",)


class BoxesSam(Family):
    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__(settings)
        self.boxes = hub.resolve(settings.model, check=hub.expect("a box detector", *ARCHITECTURES))
        self.boxes.require_processor()
        table = labels.label_table(self.boxes.name, self.boxes.config)
        self.categories = labels.things_of(self.boxes.name, table, settings.things)
        self.sam = hub.resolve(settings.mask_model, check=hub.expect("SAM (SamModel)", "SamModel"))
        limit = self.sam.config.get("vision_config", {}).get("image_size", 1024)
        if settings.mask_side > limit:
            raise InputError(
                f"detector.mask_side is {settings.mask_side}, but {self.sam.name} stops at {limit}"
            )
        self.name = f"{self.boxes.name} + {self.sam.name}"
        self.identity = [
            self.boxes.fingerprint,
            self.sam.fingerprint,
            settings.pick("short_side", "long_side", "mask_side", "precision"),
        ]

    def load(self, device: str) -> Detector:
        from lsegment.detectors.networks.boxes import BoxNetwork
        from lsegment.detectors.networks.sam import Sam

        return BoxesSamDetector(
            self.categories,
            BoxNetwork(self.boxes, self.categories, self.settings, device),
            Sam(self.sam, self.settings.mask_side, self.settings.precision, device),
        )


@dataclass
class BoxesSamDetector:
    categories: Categories
    boxes: "BoxNetwork"
    sam: "Sam"

    def detect(self, images: Iterable[np.ndarray]) -> list[Detections]:
        """One image at a time: padding a batch to one size would change each image's result."""
        return [self._detect(image) for image in images]

    def _detect(self, image: np.ndarray) -> Detections:
        boxes_xyxy, scores, category_ids = self.boxes.detect(image)
        masks, mask_iou = self.sam.masks(image, boxes_xyxy)
        found = Detections(image.shape[:2], boxes_xyxy, scores, category_ids, masks, mask_iou)
        return found[found.areas > 0]
