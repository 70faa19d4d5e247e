"""NMS, Soft-NMS (Bodla et al. 2017) and DIoU-NMS (Zheng et al. 2020): rescoring boxes by their overlaps."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveFloat

from lsegment.selection.base import Evidence, Order, Selection, Selector, SelectorSettings, Span
from lsegment.selection.fusion import paint, ranking, shown
from lsegment.settings import Settings, Share
from lsegment.structures import Detections
from lsegment.structures.boxes import box_iou

Method = Literal["nms", "soft-nms", "diou-nms"]


class Suppression(Settings):
    iou: Share = 0.5
    """`nms` and `diou-nms` drop a box that overlaps a better one by more."""
    decay: PositiveFloat = 0.5
    """`soft-nms` multiplies a score by exp(-IoU^2 / decay) for each better box."""
    per_class: bool = True
    """Whether only boxes of one class suppress each other."""


def suppressed_scores(detections: Detections, method: Method, settings: Suppression) -> np.ndarray:
    """Each candidate's score afterwards; NaN if it was dropped."""
    boxes, labels, scores = detections.boxes_xyxy, detections.category_ids, detections.scores.copy()
    waiting = np.ones(len(boxes), dtype=bool)
    while waiting.any():
        best = np.where(waiting, scores, -np.inf).argmax()
        waiting[best] = False
        rivals = np.flatnonzero(waiting & (labels == labels[best]) if settings.per_class else waiting)
        overlaps = box_iou(boxes[best], boxes[rivals])
        if method == "soft-nms":
            scores[rivals] *= np.exp(-(overlaps**2) / settings.decay)
            continue
        if method == "diou-nms":
            overlaps = overlaps - _centre_distances(boxes[best], boxes[rivals])
        dropped = rivals[overlaps > settings.iou]
        scores[dropped], waiting[dropped] = np.nan, False
    return scores


def _centre_distances(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared, and as a share of the squared diagonal of the box around both."""
    apart = (box[:2] + box[2:] - others[:, :2] - others[:, 2:]) / 2
    around = np.maximum(box[2:], others[:, 2:]) - np.minimum(box[:2], others[:, :2])
    return np.asarray((apart**2).sum(axis=1) / np.maximum((around**2).sum(axis=1), 1e-12))


class NmsSettings(Suppression, SelectorSettings):
    name: Method = "nms"
    min_score: float = 0.5
    """Candidates that score lower after suppression are discarded."""
    order: Order = "occlusion"
    """Who takes pixels first."""


class Nms(Selector[NmsSettings]):
    settings_class = NmsSettings
    search_space: ClassVar = {
        "min_score": Span(0.01, 0.99),
        "iou": Span(0.2, 0.8),
        "per_class": [True, False],
    }
    runs_networks = needs_masks = False
    term_meanings: ClassVar = {
        "suppressed_score": "its score after suppression; none if a better box dropped it"
    }

    def decide(self, detections: Detections, evidence: Evidence, settings: NmsSettings) -> Selection:
        scores = suppressed_scores(detections, settings.name, settings)
        ranked = ranking(detections, evidence.cells, settings.order)
        kept = ranked[scores[ranked] >= settings.min_score]
        owners, _ = paint(evidence.cells, kept, 1.0)
        # Boxes are larger than their objects, and may bury one that is in view. It then goes in front.
        buried = ~shown(owners, len(detections))[kept]
        if buried.any():
            owners, _ = paint(evidence.cells, np.concatenate([kept[buried], kept[~buried]]), 1.0)
        decisions = shown(owners, len(detections)).astype(np.int8)
        return Selection(decisions, owners, detections.category_ids, {"suppressed_score": scores})


class SoftNms(Nms):
    search_space: ClassVar = {
        "min_score": Span(0.01, 0.99),
        "decay": Span(0.05, 2, log=True),
        "per_class": [True, False],
    }
