"""Candidates from a segmenter that gives a mask and class scores for each of its queries."""

from collections.abc import Iterable

import numpy as np
import torch

from lsegment.detectors.networks.upsampling import Upsampler
from lsegment.detectors.settings import DetectorSettings
from lsegment.hub import HubModel
from lsegment.pretrained import Pretrained
from lsegment.structures import Categories, Detections


class QuerySegmenter:
    """Every pair of a query and a class is a candidate, so masks overlap and may repeat under two labels.

    As in Mask2Former, the score is the class's probability times the mean probability inside the mask.
    """

    def __init__(
        self, model: HubModel, categories: Categories, settings: DetectorSettings, device: str
    ) -> None:
        self.categories = categories
        self.settings = settings
        self.pretrained = Pretrained(model, "AutoModelForUniversalSegmentation", settings.precision, device)
        self.pretrained.set_sides(settings.short_side, settings.long_side)
        self.pretrained.processor.pad_size = None

    def detect(self, images: Iterable[np.ndarray]) -> list[Detections]:
        return [self._detect(image) for image in images]

    @torch.inference_mode()
    def _detect(self, image: np.ndarray) -> Detections:
        outputs = self.pretrained.run(image)
        logits = outputs.masks_queries_logits[0]
        inside = logits > 0
        certainty = (logits.sigmoid() * inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)
        by_label = outputs.class_queries_logits[0].softmax(-1) * certainty[:, None]
        scores = by_label.cpu().numpy()[:, self.categories.ids].ravel()
        best = np.argsort(-scores, kind="stable")[: self.settings.max_candidates]
        best = best[scores[best] > self.settings.min_score]
        queries, positions = np.divmod(best, len(self.categories))

        used, slots = np.unique(queries, return_inverse=True)
        upsampler = Upsampler((logits.shape[1], logits.shape[2]), image.shape[:2])
        packed = [upsampler.mask(one) for one in logits[used.tolist()].cpu().numpy()]
        masks = tuple(packed[slot] for slot in slots)
        boxes = np.array([mask.extent for mask in masks])
        found = Detections(image.shape[:2], boxes, scores[best], self.categories.ids[positions], masks)
        return found[found.areas > 0]
