"""DSA's evidence: F fits of the N candidates, with their errors in each cell.

The cells are cut by N empty masks, as a candidate has none of its own, and then by the fits' supports. Arrays:

- `candidates`, `category_ids`, `scores`, `divergences` (F,), in the order of trial. A score is the detector's
  for that label at that place.
- `oddities` (F,), minus the log prior of each size, and `extents` (F, 4).
- `errors` (M,) for each of `Cells.members`, and `blank` (C,), the error of black.
- `labels`, `codes`, `tints` and `frames`, as in `Fit`, to draw them again.
- `brightness`, `is_on_black`, and `stack`: the fits that were kept last while fitting.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lsegment.generative.decoder.fits import Fit, Patch
from lsegment.selection.base import Evidence
from lsegment.selection.dsa import search
from lsegment.selection.dsa.settings import DsaSettings
from lsegment.structures import Cells, Detections, Mask
from lsegment.structures.boxes import box_iou

_DRAWN_FROM = ("label", "code", "tint", "frame")


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """One fit of one candidate."""

    candidate: int
    category_id: int
    score: float
    fit: Fit
    patch: Patch
    mask: Mask
    errors: np.ndarray
    """Of each pixel of `mask`, in its order."""


def evidence_of(
    detections: Detections,
    hypotheses: Sequence[Hypothesis],
    oddities: np.ndarray,
    blank: np.ndarray,
    brightness: float,
) -> Evidence:
    empty = Mask(detections.size, np.zeros((0, 2), dtype=np.int32))
    cells = Cells.cut([empty] * len(detections) + [each.mask for each in hypotheses], detections.size)
    cell_of = np.repeat(cells.span_cell, np.diff(cells.bounds))
    errors = [
        np.bincount(cell_of[each.mask.pixels()], each.errors, len(cells))[cells.of(k)]
        for k, each in enumerate(hypotheses, len(detections))
    ]
    arrays = {
        "candidates": np.array([each.candidate for each in hypotheses], dtype=np.int64),
        "category_ids": np.array([each.category_id for each in hypotheses], dtype=np.int64),
        "scores": np.array([each.score for each in hypotheses], dtype=np.float64),
        "divergences": np.array([each.fit.divergence for each in hypotheses], dtype=np.float64),
        "oddities": oddities,
        "extents": np.array([each.mask.extent for each in hypotheses], dtype=np.float64).reshape(-1, 4),
        "errors": np.concatenate([np.zeros(0), *errors]),
        "blank": np.bincount(cell_of, blank.T.ravel(), len(cells)),
        **{f"{name}s": np.array([getattr(each.fit, name) for each in hypotheses]) for name in _DRAWN_FROM},
        "brightness": np.array(brightness),
    }
    return Evidence(cells, arrays)


def pool_of(detections: Detections, evidence: Evidence, settings: DsaSettings) -> search.Pool:
    cells, arrays, first = evidence.cells, evidence.arrays, len(detections)
    candidates, unit = arrays["candidates"], arrays["brightness"].item() ** 2 if settings.relative else 1.0
    assert detections.occlusion is not None
    nearness = np.lexsort((-np.arange(first), detections.scores, detections.occlusion)).argsort()
    boxes = detections.boxes_xyxy[candidates]
    costs = settings.penalty + 2 * settings.sigma**2 * arrays["divergences"]
    classes, extents = arrays["category_ids"], arrays["extents"]
    is_double = (classes[:, None] == classes) & (box_iou(extents[:, None], extents) > settings.max_iou)
    return search.Pool(
        cells.offsets[first:],
        cells.members,
        cells.areas,
        arrays["errors"] / unit,
        arrays["blank"] / unit,
        costs + settings.score_weight * (arrays["oddities"] - np.log(arrays["scores"].clip(1e-9))),
        np.maximum(settings.min_visible_share * cells.mask_areas[first:], settings.min_visible),
        candidates,
        (candidates[:, None] == candidates) | is_double,
        nearness[candidates],
        box_iou(boxes[:, None], boxes),
    )


def best_stack(pool: search.Pool, start: np.ndarray, settings: DsaSettings) -> np.ndarray:
    return search.greedy(pool) if settings.search == "greedy" else search.local(pool, start)
