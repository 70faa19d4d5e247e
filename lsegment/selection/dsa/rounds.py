"""Which fits an image needs. A fit depends on the objects around it, so fits and searches take turns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lsegment.generative.decoder.fits import Start, place
from lsegment.generative.decoder.frames import SIDE, frame_around
from lsegment.selection.base import Evidence, Scene
from lsegment.selection.dsa.canvas import NOBODY, Canvas
from lsegment.selection.dsa.evidence import Hypothesis, best_stack, evidence_of, pool_of
from lsegment.selection.dsa.settings import DsaSettings
from lsegment.selection.suppression import Suppression, box_ious, suppressed_scores
from lsegment.structures import Mask

if TYPE_CHECKING:
    from lsegment.generative.decoder.fitting import Fitter

LEAST_SIDE = 4
SURE = 0.3
"""The first round fits the boxes that score this much and that no better one of their class overlaps."""
SAME_OBJECT = 0.5
"""The IoU of two boxes."""
UNLISTED = 0.01
"""The score of a label that the detector gave no box there."""
GOOD_FIT = 0.003
"""An object with a lower mean error in view, in units of the brightness squared, is left as it is."""
CLEAR_SHARE = 0.6
"""...and if less of it is in view, other labels are tried however well it fits."""
MISFIT = 0.2
"""A pixel is unexplained if it is off by this share of the brightness."""
LEAST_UNEXPLAINED = 8
"""Pixels, in a candidate's box and not on a mere outline, for it to be worth a fit."""
BOX_SLACK = 0.06
"""After the first round, in sides of a frame; up to twice this for a low score."""
MOST_NEW = 6
AT_ONCE = 32


@dataclass(frozen=True)
class Request:
    candidate: int
    lifted: int = NOBODY
    """The place in the stack of the object that this one would replace."""
    earlier: Hypothesis | None = None
    """Fitted on from where it stopped. Without, the candidate's label starts afresh in its box."""
    rivals: int = 0


class Rounds:
    def __init__(
        self, scene: Scene, labels: Mapping[int, int], fitter: "Fitter", settings: DsaSettings
    ) -> None:
        """`labels` gives the decoder's class for each category id that it knows."""
        self.found, self.labels, self.fitter, self.settings = scene.detections, labels, fitter, settings
        self.category_ids = {label: category_id for category_id, label in labels.items()}
        self.canvas = Canvas(scene.image, settings.leniency)
        found, margin = self.found, fitter.decoder.architecture.margin
        self.scores = (
            suppressed_scores(found, settings.suppression, settings) if settings.suppression else found.scores
        )
        self.anchors = np.array([frame_around(box, margin) for box in found.boxes_xyxy]).reshape(-1, 4)
        is_usable = (self.scores >= settings.min_score) & (self.anchors[:, SIDE] >= LEAST_SIDE)
        self.usable = [i for i in np.argsort(-self.scores, kind="stable").tolist() if is_usable[i]]
        self.overlaps = box_ious(found.boxes_xyxy, found.boxes_xyxy)
        self.hypotheses: list[Hypothesis] = []
        self.stack: list[Hypothesis] = []
        self.tried: set[tuple[object, ...]] = set()

    def run(self) -> Evidence:
        evidence = self._evidence()
        for number in range(self.settings.rounds):
            requests = [*self._doubts(), *self._gaps()] if number else self._first()
            if number and not requests:
                break
            for start in range(0, len(requests), AT_ONCE):
                self._fit(requests[start : start + AT_ONCE])
            self.hypotheses.sort(key=lambda each: -each.score)
            evidence = self._evidence()
            stack = best_stack(pool_of(self.found, evidence, self.settings), evidence, self.settings)
            self.stack = [self.hypotheses[k] for k in stack]
            evidence = Evidence(evidence.cells, {**evidence.arrays, "stack": stack})
            self.canvas.paint([each.patch for each in self.stack])
        return evidence

    def _evidence(self) -> Evidence:
        return evidence_of(self.found, self.hypotheses, self.stack, self.canvas.blank, self.canvas.brightness)

    def _first(self) -> list[Request]:
        apart = suppressed_scores(self.found, "nms", Suppression(iou=SAME_OBJECT))
        return [Request(i) for i in self.usable if apart[i] >= SURE]

    def _is_new(self, purpose: str, candidate: int, category_id: int, lifted: int) -> bool:
        """Whether this has not been asked yet among the same neighbours."""
        neighbours = frozenset(
            (each.candidate, each.category_id)
            for k, each in enumerate(self.stack)
            if k != lifted and self.overlaps[candidate, each.candidate] > 0
        )
        count = len(self.tried)
        self.tried.add((purpose, candidate, category_id, neighbours))
        return len(self.tried) > count

    def _doubts(self) -> list[Request]:
        """The kept objects that fit badly or are much hidden."""
        canvas, requests = self.canvas, []
        for k, each in enumerate(self.stack):
            shows = canvas.owners[0][each.patch.window] == k
            error = canvas.errors[each.patch.window][shows].sum() / max(shows.sum(), 1) / canvas.brightness**2
            is_poor, is_hidden = error > GOOD_FIT, shows.sum() < CLEAR_SHARE * each.mask.area
            if not (is_poor or is_hidden or each.score < 0.9):
                continue
            if self._is_new("refit", each.candidate, each.category_id, k):
                is_doubtful = is_hidden or each.score < 0.9 or error > 4 * GOOD_FIT
                requests.append(Request(each.candidate, k, each, self.settings.rivals * is_doubtful))
            elif (is_hidden or error > 2 * GOOD_FIT) and self._is_new(
                "again", each.candidate, each.category_id, k
            ):
                requests.append(
                    Request(each.candidate, k, each, self.settings.rivals * (error > 2 * GOOD_FIT))
                )
        return requests

    def _gaps(self) -> list[Request]:
        """Other candidates, whose boxes hold pixels that the stack does not explain."""
        off = self.canvas.errors > (MISFIT * self.canvas.brightness) ** 2
        off = off[1:, 1:] & off[:-1, 1:] & off[1:, :-1] & off[:-1, :-1]
        kept, requests = [each.candidate for each in self.stack], list[Request]()
        for i in self.usable:
            x0, y0, x1, y1 = self.found.boxes_xyxy[i].clip(0).astype(int).tolist()
            if i in kept or np.count_nonzero(off[y0:y1, x0:x1]) < LEAST_UNEXPLAINED:
                continue
            rival = int(self.overlaps[i, kept].argmax()) if kept else NOBODY
            lifted = rival if kept and self.overlaps[i, kept[rival]] > SAME_OBJECT else NOBODY
            for each in {lifted, NOBODY}:
                if len(requests) < MOST_NEW + len(kept) and self._is_new("gap", i, 0, each):
                    requests.append(Request(i, each, rivals=min(self.settings.rivals, 1)))
        return requests

    def _bounds(self, candidate: int) -> np.ndarray:
        """The pixels of neighbours that are not yet found must not draw an object out of its box."""
        slack = (
            BOX_SLACK
            * self.anchors[candidate, SIDE]
            * bool(self.stack)
            * (2 - self.scores[candidate].clip(0, 1))
        )
        return self.found.boxes_xyxy[candidate] + slack * np.array([-1, -1, 1, 1])

    def _fit(self, requests: Sequence[Request]) -> None:
        frames = np.array([r.earlier.fit.frame if r.earlier else self.anchors[r.candidate] for r in requests])
        views = [
            self.canvas.view(frame, r.lifted, self._bounds(r.candidate))
            for frame, r in zip(frames, requests, strict=True)
        ]
        staged = self.fitter.stage(views)
        fresh = frames.copy()
        fresh[:, :3] = [self.anchors[r.candidate][:3] for r in requests]
        fresh[:, 3] = np.median([each.fit.frame[3] for each in self.stack] or [0])
        errors, codes = self.fitter.best_starts(staged, fresh)
        rows, starts = [], []
        for row, request in enumerate(requests):
            anchor, earlier = self.anchors[request.candidate], request.earlier
            own = (
                earlier.fit.label
                if earlier
                else self.labels.get(int(self.found.category_ids[request.candidate]))
            )
            others = [k for k in errors[row].argsort().tolist() if k != own and k in self.category_ids]
            labels = others[: max(request.rivals, own is None)]
            if own is not None and (request.rivals or not earlier):
                labels.insert(0, own)
            new = [Start(label, codes[row, label], fresh[row], anchor) for label in labels]
            new += [Start(earlier.fit.label, earlier.fit.code, earlier.fit.frame, anchor)] if earlier else []
            rows, starts = rows + [row] * len(new), starts + new
        for row, fit in zip(rows, self.fitter.fit(staged[rows], starts, self.canvas.brightness), strict=True):
            candidate, category_id = requests[row].candidate, self.category_ids[fit.label]
            patch = place(fit.picture, fit.frame, self.found.size)
            mask = Mask.from_array(patch.support, self.found.size, (patch.left, patch.top))
            alike = (self.overlaps[candidate] > SAME_OBJECT) & (self.found.category_ids == category_id)
            is_own = self.found.category_ids[candidate] == category_id
            score = self.scores[candidate] if is_own else self.found.scores[alike].max(initial=UNLISTED)
            pixel_errors = self.canvas.errors_of(patch).T[patch.support.T]
            self.hypotheses.append(Hypothesis(candidate, category_id, score, fit, patch, mask, pixel_errors))
