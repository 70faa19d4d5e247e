"""Occlusion scores: of two candidates that overlap, the one that scores higher is in front."""

from lsegment.occlusion.base import Occlusion, OcclusionSettings
from lsegment.occlusion.plan import plan_occlusion

__all__ = ["Occlusion", "OcclusionSettings", "plan_occlusion"]
