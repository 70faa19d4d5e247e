"""The detector's own scores: Faster R-CNN-OC's, or the `occlusion` of each entry in a results file."""

import numpy as np

from lsegment.errors import RunError
from lsegment.occlusion.base import Occlusion
from lsegment.structures import Detections


class FromDetector(Occlusion):
    runs_network = False
    fingerprint = "detector"

    def scores(
        self, detections: Detections, pixels: np.ndarray | None, image_path: str, file_name: str, device: str
    ) -> np.ndarray:
        if detections.occlusion is not None:
            return detections.occlusion
        if len(detections):
            raise RunError(
                f"{image_path}: its candidates have no occlusion scores; set occlusion.method to ground-plane"
            )
        return np.zeros(0)
