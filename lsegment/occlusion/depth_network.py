"""Depth from a Hugging Face depth estimator, such as MiDaS."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lsegment import hub
from lsegment.occlusion.base import Occlusion, OcclusionSettings
from lsegment.occlusion.inverse_depth import inverted, mask_means
from lsegment.storage import files
from lsegment.structures import Detections

if TYPE_CHECKING:
    from lsegment.pretrained import Pretrained

METRIC_MODEL_TYPES = {"depth_pro", "glpn", "zoedepth"}


def is_metric(config: dict[str, Any]) -> bool:
    """Whether the network's output grows with distance. MiDaS and its heirs give inverse depth."""
    return config.get("depth_estimation_type") == "metric" or config.get("model_type") in METRIC_MODEL_TYPES


class DepthNetwork(Occlusion):
    runs_network = True

    def __init__(self, settings: OcclusionSettings) -> None:
        self.model = hub.resolve(settings.model, check=hub.expect("a depth estimator", "ForDepthEstimation"))
        self.model.require_processor()
        self.precision = settings.precision
        self.metric = (
            is_metric(self.model.config) if settings.values == "auto" else settings.values == "depth"
        )
        self.fingerprint = files.digest("network", self.model.fingerprint, self.metric, self.precision)
        self._loaded: dict[str, Pretrained] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": {}}

    def scores(
        self, detections: Detections, pixels: np.ndarray | None, image_path: str, file_name: str, device: str
    ) -> np.ndarray:
        if pixels is None:
            raise ValueError("a depth network needs the image's pixels")
        return mask_means(self.inverse_depth(pixels, device), detections) if len(detections) else np.zeros(0)

    def inverse_depth(self, pixels: np.ndarray, device: str) -> np.ndarray:
        """For each pixel of a (height, width, 3) uint8 RGB image."""
        from lsegment.pixels import proportioned
        from lsegment.pretrained import Pretrained

        if device not in self._loaded:
            self._loaded[device] = Pretrained(
                self.model, "AutoModelForDepthEstimation", self.precision, device
            )
        network = self._loaded[device]
        pixels_in = proportioned(pixels)
        sizes = {"target_sizes": [pixels.shape[:2]]}
        if self.model.config.get("model_type") == "zoedepth":
            # It pads its input, and needs the size from before that to take the padding off.
            sizes["source_sizes"] = [pixels_in.shape[:2]]
        (result,) = network.processor.post_process_depth_estimation(network.run(pixels_in), **sizes)
        values = result["predicted_depth"].reshape(pixels.shape[:2]).cpu().numpy()
        return inverted(values) if self.metric else values
