"""The scorer's inputs, in three groups: the prior's, the class likelihood's and the contrast's."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from lsegment.selection.posterior import raster
from lsegment.selection.posterior.likelihoods import CLASS_TERMS, CONTRAST_TERMS
from lsegment.structures import Detections
from lsegment.structures.boxes import box_iou

GROUPS = {"prior": 41, "class_likelihood": CLASS_TERMS + 2, "contrast_likelihood": CONTRAST_TERMS + 3}
"""The number of inputs of each."""


@dataclass(frozen=True)
class Measured:
    """N candidates after refinement. The refiner and the backbone are not needed beyond this."""

    found: Detections
    """As the detector gave them."""
    shared: np.ndarray
    """(N, N) `intersections` of the refined masks."""
    extents: np.ndarray
    quality: np.ndarray
    """(N, 4), as in `Refined`."""
    known: np.ndarray
    """Whether each has a class likelihood."""
    likelihoods: dict[str, np.ndarray]
    """`ImageLikelihoods.terms`; empty for a model without a backbone."""

    def subset(self, which: np.ndarray) -> "Measured":
        pairs = np.ix_(which, which)
        likelihoods = {
            name: values[pairs if name in ("similarity", "margin") else which]
            for name, values in self.likelihoods.items()
        }
        extents, quality, known = (values[which] for values in (self.extents, self.quality, self.known))
        return Measured(self.found[which], self.shared[pairs], extents, quality, known, likelihoods)


def _log_odds(scores: np.ndarray) -> np.ndarray:
    return np.asarray(logit(scores.clip(1e-5, 1 - 1e-4)))


def _geometry(measured: Measured) -> list[np.ndarray]:
    found, areas = measured.found, measured.shared.diagonal()
    boxes, (height, width) = found.boxes_xyxy, found.size
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    return [
        np.log1p(areas),
        np.log(sides.min(1)),
        np.log(sides.prod(1) / (height * width)),
        np.minimum(areas / sides.prod(1), 1.5),
        np.minimum(found.areas / sides.prod(1), 1.5),
        box_iou(boxes, raster.extents(found.masks)),
        box_iou(boxes, measured.extents),
        np.minimum(boxes[:, :2], [width, height] - boxes[:, 2:]).min(1) < 3,
        np.zeros(len(found)) if found.mask_iou is None else found.mask_iou - 0.85,
        np.full(len(found), found.mask_iou is not None),
        *measured.quality.T,
    ]


def terms_of(measured: Measured, seen: bool = False) -> dict[str, np.ndarray]:
    """(N, inputs) for each group, for N > 0. `seen`: the detector was trained on this image."""
    found, count = measured.found, len(measured.found)
    scores, areas = found.scores.clip(0, 1).astype(np.float32), measured.shared.diagonal()
    others = ~np.eye(count, dtype=bool)
    same = (found.category_ids[:, None] == found.category_ids) & others
    rival, better = others & ~same, scores > scores[:, None]
    iou, covered = raster.ious(measured.shared), measured.shared / np.maximum(areas[:, None], 1)
    boxes = box_iou(found.boxes_xyxy[:, None], found.boxes_xyxy) * same
    distinct, votes = scores * (iou < 0.5), iou * same * scores

    # The lowest and the mean score reveal how a detector's scores are warped, or where they were cut.
    of_image = (np.log(scores.min() + 1e-5), scores.min(), scores.mean(), np.log(count), seen)
    prior = [
        _log_odds(scores),
        scores,
        np.log(scores + 1e-5),
        better.mean(1),
        _log_odds(scores) * seen,
        *(np.full(count, value) for value in of_image),
        *_geometry(measured),
        *((iou * kind * weight).max(1) for kind in (same, rival) for weight in (better, scores)),
        *((part * kind * distinct).max(1) for kind in (same, rival) for part in (covered, covered.T)),
        *(np.log1p((iou**2 * kind * scores).sum(1)) for kind in (same, rival)),
        (boxes * better).max(1),
        np.log1p(boxes.sum(1)),
        _log_odds(np.maximum(scores, (same * scores * (iou > 0.6)).max(1))),
        np.log1p((same * scores).sum(1)),
        (same * scores * (iou < 0.3)).max(1),
        np.log1p((covered.T * same * distinct).sum(1)),
        (iou * votes).sum(1) / (votes.sum(1) + 0.05),
    ]
    columns = {"prior": prior}
    if likelihoods := measured.likelihoods:
        # Labels compete: a mask's class against the likeliest one that another candidate gives the same mask.
        contest = rival & (iou > 0.5) & measured.known
        margin = np.where(contest, likelihoods["margin"], np.inf).min(1)
        peers = likelihoods["similarity"] * scores**2 * (covered < 0.3) * (covered.T < 0.3)
        columns["class_likelihood"] = [
            *likelihoods["class"].T,
            np.arcsinh(np.where(contest.any(1), margin, 0) / 20),
            np.log1p(areas),
        ]
        columns["contrast_likelihood"] = [
            *likelihoods["contrast"].T,
            (peers * same).max(1),
            (peers * rival).max(1),
            np.log1p(areas),
        ]
    return {name: np.stack(group, axis=1).astype(np.float32) for name, group in columns.items()}
