"""Boxes, scores and classes from a Hugging Face object detector."""

import inspect

import numpy as np
import torch

from lsegment.detectors.networks.convolutions import streamline
from lsegment.detectors.settings import DetectorSettings
from lsegment.hub import HubModel
from lsegment.pretrained import Pretrained
from lsegment.structures import Categories, Size

DETR_SHORT_SIDE = 704
"""The size that the shipped selectors' candidates were made at. DETR's own is 800."""


class BoxNetwork:
    def __init__(
        self, model: HubModel, categories: Categories, settings: DetectorSettings, device: str
    ) -> None:
        self.categories = categories
        self.settings = settings
        self.pretrained = Pretrained(model, "AutoModelForObjectDetection", "fp32", device)
        self.is_detr = model.config.get("model_type") == "detr"
        usual = DETR_SHORT_SIDE if self.is_detr else None
        self.pretrained.set_sides(settings.short_side or usual, settings.long_side)
        body = self.pretrained.network.base_model
        if hasattr(body, "backbone"):
            streamline(body.backbone, settings.precision, device)
        self.decode = self.pretrained.processor.post_process_object_detection
        self.has_own_cap = "top_k" in inspect.signature(self.decode).parameters

    @torch.inference_mode()
    def detect(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Boxes (xyxy, inside the image), scores and category ids, best first. Nothing is suppressed."""
        height, width = pixels.shape[:2]
        cap = {"top_k": max(100, self.settings.max_candidates)} if self.has_own_cap else {}
        outputs = self.pretrained.run(pixels, self._input_size(height, width))
        (found,) = self.decode(
            outputs, threshold=self.settings.min_score, target_sizes=[(height, width)], **cap
        )
        boxes, scores, labels = (found[key].cpu().numpy() for key in ("boxes", "scores", "labels"))
        ranked = np.argsort(-scores, kind="stable")
        kept = ranked[np.isin(labels[ranked], self.categories.ids)][: self.settings.max_candidates]
        return boxes[kept].clip(0, [width, height] * 2), scores[kept], labels[kept]

    def _input_size(self, height: int, width: int) -> Size | None:
        """DETR's sides are rounded, as for the shipped selectors' candidates; its processor truncates."""
        limits = self.pretrained.processor.size
        if not (self.is_detr and limits.shortest_edge and limits.longest_edge):
            return None
        scale = min(limits.shortest_edge / min(height, width), limits.longest_edge / max(height, width))
        return max(32, round(height * scale)), max(32, round(width * scale))
