"""A score threshold, then panopticapi's fusion (Kirillov et al. 2019, section 7)."""

from typing import ClassVar

import numpy as np

from lsegment.selection.base import Evidence, Order, Selection, Selector, SelectorSettings, Span
from lsegment.selection.fusion import paint, ranking, shown
from lsegment.settings import Share
from lsegment.structures import Detections

COVERED = "the share of its mask that was already taken when its turn to be painted came"


class HeuristicSettings(SelectorSettings):
    name: str = "heuristic"
    min_score: float = 0.5
    """Candidates that score lower are discarded."""
    overlap: Share = 0.5
    """A candidate is discarded if those before it took more than this share of its mask."""
    order: Order = "score"
    """Who takes pixels first."""


class Heuristic(Selector[HeuristicSettings]):
    settings_class = HeuristicSettings
    search_space: ClassVar = {
        "min_score": Span(0.05, 0.99),
        "overlap": Span(0.05, 0.95),
        "order": ["score", "occlusion", "small-first"],
    }
    runs_networks = False
    term_meanings: ClassVar = {"covered": COVERED}

    def decide(self, detections: Detections, evidence: Evidence, settings: HeuristicSettings) -> Selection:
        ranked = ranking(detections, evidence.cells, settings.order)
        owners, covered = paint(
            evidence.cells, ranked[detections.scores[ranked] >= settings.min_score], settings.overlap
        )
        decisions = shown(owners, len(detections)).astype(np.int8)
        return Selection(decisions, owners, detections.category_ids, {"covered": covered})
