"""From settings to a source of occlusion scores. Nothing here imports torch."""

from lsegment.occlusion.base import Occlusion, OcclusionSettings
from lsegment.occlusion.depth_files import DepthFiles
from lsegment.occlusion.depth_network import DepthNetwork
from lsegment.occlusion.from_detector import FromDetector
from lsegment.occlusion.ground_plane import GroundPlane

__all__ = ["Occlusion", "OcclusionSettings", "plan_occlusion"]


def plan_occlusion(settings: OcclusionSettings) -> Occlusion:
    """Check the settings and fetch any weights, or raise `InputError`."""
    if settings.method == "network":
        return DepthNetwork(settings)
    if settings.method == "detector":
        return FromDetector()
    return DepthFiles(settings) if settings.method == "files" else GroundPlane()
