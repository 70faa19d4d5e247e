"""From a request for a candidate to its fits: the labels to try, and where each fit starts."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lsegment.generative.decoder.fits import Start, place
from lsegment.generative.decoder.frames import ANGLE, SIDE, frame_around
from lsegment.selection.dsa.canvas import NOBODY, Canvas
from lsegment.selection.dsa.evidence import Hypothesis
from lsegment.structures import Detections, Mask
from lsegment.structures.boxes import box_iou

if TYPE_CHECKING:
    from lsegment.generative.decoder.fitting import Fitter, Staged

SAME_OBJECT = 0.5
"""The IoU of two boxes."""
UNLISTED = 0.01
"""The score of a label that the detector gave no box there."""
BOX_SLACK = 0.06
"""How far a fit may be drawn out of its box once it has neighbours, in sides; twice that at a score of 0."""
JOLTS = np.array(
    [(x, y, s, 0) for x, y, s in itertools.product((-0.08, 0, 0.08), (-0.08, 0, 0.08), (-0.16, -0.04, 0.1))]
)
"""Changes to a frame, in its own sides."""


@dataclass(frozen=True)
class Request:
    candidate: int
    lifted: int = NOBODY
    """The place in the stack of the object that this one would replace."""
    earlier: Hypothesis | None = None
    """Fitted on from where it stopped. Without, the candidate's label starts afresh in its box."""
    rivals: int = 0
    jolted: bool = False
    """Fresh starts look around the box too, as it may be wrong."""


class Proposer:
    def __init__(
        self, found: Detections, scores: np.ndarray, labels: Mapping[int, int], fitter: "Fitter"
    ) -> None:
        """`scores` are those after suppression. `labels` gives the decoder's class for each id that it knows."""
        self.found, self.scores, self.labels, self.fitter = found, scores, labels, fitter
        self.category_ids = {label: category_id for category_id, label in labels.items()}
        margin = fitter.decoder.architecture.margin
        self.anchors = np.array([frame_around(box, margin) for box in found.boxes_xyxy]).reshape(-1, 4)
        self.overlaps = np.array([box_iou(box, found.boxes_xyxy) for box in found.boxes_xyxy])

    def fit(
        self, requests: Sequence[Request], canvas: Canvas, stack: Sequence[Hypothesis]
    ) -> list[Hypothesis]:
        """`canvas` shows `stack`."""
        frames = self.anchors[[request.candidate for request in requests]]
        frames[:, ANGLE] = np.median([each.fit.frame[ANGLE] for each in stack] or [0])
        views = [
            canvas.view(
                r.earlier.fit.frame if r.earlier else frame, r.lifted, self._bounds(r.candidate, bool(stack))
            )
            for r, frame in zip(requests, frames, strict=True)
        ]
        staged = self.fitter.stage(views)
        errors, codes = self.fitter.best_starts(staged, frames)
        rows, starts = list[int](), list[Start]()
        for row, request in enumerate(requests):
            fresh = (errors[row], codes[row], np.tile(frames[row], (errors.shape[1], 1)))
            new = self._starts(
                request, *(self._jolted(staged, row, frames[row]) if request.jolted else fresh)
            )
            rows, starts = rows + [row] * len(new), starts + new
        fits = self.fitter.fit(staged[rows], starts, canvas.brightness)

        hypotheses = []
        for row, fit in zip(rows, fits, strict=True):
            candidate, category_id = requests[row].candidate, self.category_ids[fit.label]
            patch = place(fit.picture, fit.frame, self.found.size)
            mask = Mask.from_array(patch.support, self.found.size, (patch.left, patch.top))
            score, pixel_errors = (
                self._score(candidate, category_id),
                canvas.errors_of(patch).T[patch.support.T],
            )
            hypotheses.append(Hypothesis(candidate, category_id, score, fit, patch, mask, pixel_errors))
        return hypotheses

    def _bounds(self, candidate: int, has_neighbours: bool) -> np.ndarray:
        """The pixels of neighbours that are not yet found must not draw an object out of its box."""
        slack = BOX_SLACK * self.anchors[candidate, SIDE] * (2 - self.scores[candidate].clip(0, 1))
        return np.asarray(
            self.found.boxes_xyxy[candidate] + has_neighbours * slack * np.array([-1, -1, 1, 1])
        )

    def _jolted(self, staged: "Staged", row: int, frame: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each class's best error, code and frame."""
        frames = frame + JOLTS * frame[SIDE]
        errors, codes = self.fitter.best_starts(staged[[row] * len(frames)], frames)
        errors = errors * frames[:, SIDE, None] ** 2
        best, classes = errors.argmin(axis=0), np.arange(errors.shape[1])
        return errors[best, classes], codes[best, classes], frames[best]

    def _starts(
        self, request: Request, errors: np.ndarray, codes: np.ndarray, frames: np.ndarray
    ) -> list[Start]:
        anchor, earlier = self.anchors[request.candidate], request.earlier and request.earlier.fit
        own = earlier.label if earlier else self.labels.get(int(self.found.category_ids[request.candidate]))
        others = [label for label in errors.argsort().tolist() if label != own and label in self.category_ids]
        labels = others[: max(request.rivals, own is None)]
        if own is not None and (request.rivals or request.jolted or not earlier):
            labels.insert(0, own)
        fresh = [Start(label, codes[label], frames[label], anchor) for label in labels]
        return [*fresh, Start(earlier.label, earlier.code, earlier.frame, anchor)] if earlier else fresh

    def _score(self, candidate: int, category_id: int) -> float:
        if self.found.category_ids[candidate] == category_id:
            return float(self.scores[candidate])
        alike = (self.overlaps[candidate] > SAME_OBJECT) & (self.found.category_ids == category_id)
        return float(self.found.scores[alike].max(initial=UNLISTED))
