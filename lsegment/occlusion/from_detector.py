"""The detector's own scores: Faster R-CNN-OC's, or the `occlusion` of each entry in a results file."""

import numpy as np

from lsegment.occlusion.ground_plane import GroundPlane
from lsegment.structures import Detections


class FromDetector(GroundPlane):
    """An image in which any candidate lacks a score goes by the ground plane."""

    fingerprint = "detector"

    def scores(
        self, detections: Detections, pixels: np.ndarray | None, image_path: str, file_name: str, device: str
    ) -> np.ndarray:
        if detections.occlusion is None:
            return super().scores(detections, pixels, image_path, file_name, device)
        return detections.occlusion
