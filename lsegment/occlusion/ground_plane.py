"""Objects stand on the ground, so the one whose bottom edge is lower in the image is nearer."""

import numpy as np

from lsegment.occlusion.base import Occlusion
from lsegment.structures import Detections


class GroundPlane(Occlusion):
    runs_network = False
    fingerprint = "ground-plane"

    def scores(
        self, detections: Detections, pixels: np.ndarray | None, image_path: str, file_name: str, device: str
    ) -> np.ndarray:
        """The bottom of each mask as a share of the image's height; zero for an empty mask."""
        return np.array([mask.extent[3] for mask in detections.masks], dtype=np.float64) / detections.size[0]
