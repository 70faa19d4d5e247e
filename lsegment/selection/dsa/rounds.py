"""Which fits an image needs. A fit depends on the objects around it, so fits and searches take turns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lsegment.generative.decoder.frames import SIDE
from lsegment.selection.base import Evidence, Scene
from lsegment.selection.dsa import search
from lsegment.selection.dsa.canvas import NOBODY, Canvas
from lsegment.selection.dsa.evidence import Hypothesis, best_stack, evidence_of, pool_of
from lsegment.selection.dsa.proposals import SAME_OBJECT, Proposer, Request
from lsegment.selection.dsa.settings import DsaSettings
from lsegment.selection.suppression import Suppression, suppressed_scores

if TYPE_CHECKING:
    from lsegment.generative.decoder.fitting import Fitter

LEAST_SIDE = 4
SURE, CONFIDENT = 0.3, 0.9
"""Scores: of the boxes that the first round fits, and of those whose label needs no rival if it fits well."""
GOOD_FIT = 0.003
"""A mean error in view, in units of the brightness squared."""
CLEAR_SHARE = 0.6
"""If less of an object is in view, other labels are tried however well it fits."""
MISFIT = 0.2
"""A pixel is unexplained if it is off by this share of the brightness."""
LEAST_UNEXPLAINED = 8
"""Pixels, in a candidate's box and not on a mere outline, for it to be worth a fit."""
MOST_NEW = 6
"""Requests for other candidates in a round, beyond one for each kept object."""
NEAR, HEARING_ROUNDS = 0.25, 2
"""The IoU of boxes that may swallow each other, and how often each side is then fitted."""
ODD, MOST_ODDITY = 3, 12
"""Minus the log prior of a size: above which its label is in doubt, and the most that it costs."""
MOST_FITS = 300
"""No new round begins after this many, and three more for each sure box."""
AT_ONCE = 32


class Rounds:
    def __init__(
        self, scene: Scene, labels: Mapping[int, int], fitter: "Fitter", settings: DsaSettings
    ) -> None:
        self.found, self.settings = (found := scene.detections), settings
        scores = (
            suppressed_scores(found, settings.suppression, settings) if settings.suppression else found.scores
        )
        self.proposer, self.canvas = (
            Proposer(found, scores, labels, fitter),
            Canvas(scene.image, settings.leniency),
        )
        self.overlaps = self.proposer.overlaps
        is_usable = (scores >= settings.min_score) & (self.proposer.anchors[:, SIDE] >= LEAST_SIDE)
        self.usable = [i for i in np.argsort(-scores, kind="stable").tolist() if is_usable[i]]
        del self.usable[settings.max_candidates :]
        apart = suppressed_scores(found, "nms", Suppression(iou=SAME_OBJECT))
        self.sure = [i for i in self.usable if apart[i] >= SURE]
        self.hypotheses: list[Hypothesis] = []
        self.stack: list[Hypothesis] = []
        self.tried: set[tuple[object, ...]] = set()

    def run(self) -> Evidence:
        self._fit([Request(i) for i in self.sure])
        if not self.canvas.is_on_black:  # Every fit is poor, and no number of rounds would mend that.
            self.settings = self.settings.model_copy(update={"rounds": 1, "search": "greedy"})
        self._search()
        self._refine()
        if self.settings.search == "local" and self.settings.rounds > 1 and (dropped := self._swallowed()):
            self._hear(dropped)
            self._refine()
        arrays = {**self.evidence.arrays, "stack": self._places(self.stack)}
        arrays["is_on_black"] = np.array(self.canvas.is_on_black)
        return Evidence(self.evidence.cells, arrays)

    def _fit(self, requests: Sequence[Request]) -> None:
        for start in range(0, len(requests), AT_ONCE):
            self.hypotheses += self.proposer.fit(requests[start : start + AT_ONCE], self.canvas, self.stack)
        self.hypotheses.sort(key=lambda each: -each.score)
        canvas = self.canvas
        self.evidence = evidence_of(
            self.found, self.hypotheses, self._oddities(), canvas.blank, canvas.brightness
        )
        self.pool = pool_of(self.found, self.evidence, self.settings)

    def _oddities(self) -> np.ndarray:
        """How unlike its class's each size is. The kept objects give the scene's own scale, so it needs three."""
        labels = [each.fit.label for each in self.hypotheses]
        means, deviations = self.proposer.fitter.decoder.log_sides[labels].T
        offsets = np.log([each.fit.frame[SIDE] for each in self.hypotheses]) - means
        if len(self.stack) < 3:
            return np.zeros(len(labels))
        surprises = (offsets - np.median(offsets[self._places(self.stack)])) / deviations
        return np.asarray(np.minimum(surprises**2 / 2, MOST_ODDITY))

    def _places(self, stack: Sequence[Hypothesis]) -> np.ndarray:
        return np.array([self.hypotheses.index(each) for each in stack], dtype=np.int64)

    def _show(self, places: np.ndarray) -> None:
        self.stack = [self.hypotheses[k] for k in places]
        self.canvas.paint([each.patch for each in self.stack])

    def _search(self) -> None:
        self._show(best_stack(self.pool, self._places(self.stack), self.settings))

    @property
    def _is_spent(self) -> bool:
        return len(self.hypotheses) > MOST_FITS + 3 * len(self.sure)

    def _refine(self) -> None:
        for _ in range(self.settings.rounds - 1):
            if self._is_spent or not (requests := [*self._doubts(), *self._gaps()]):
                break
            self._fit(requests)
            self._search()

    def _misfits(self) -> list[tuple[float, float]]:
        """Each kept object's mean error in view, and the share of it that is in view."""
        canvas, misfits = self.canvas, []
        for k, each in enumerate(self.stack):
            errors = canvas.errors[each.patch.window][canvas.owners[0][each.patch.window] == k]
            misfits.append(
                (
                    errors.sum() / max(len(errors), 1) / canvas.brightness**2,
                    len(errors) / max(each.mask.area, 1),
                )
            )
        return misfits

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
        """The kept objects that fit badly or are much hidden. If a second try is needed, it looks around."""
        requests, rivals = [], self.settings.rivals
        for k, (each, (error, in_view)) in enumerate(zip(self.stack, self._misfits(), strict=True)):
            is_odd = self.evidence.arrays["oddities"][self.hypotheses.index(each)] > ODD
            is_doubtful, is_poor = (
                in_view < CLEAR_SHARE or each.score < CONFIDENT or is_odd,
                error > 2 * GOOD_FIT,
            )
            asked = (each.candidate, each.category_id, k)
            if (is_doubtful or error > GOOD_FIT) and self._is_new("refit", *asked):
                requests.append(
                    Request(each.candidate, k, each, rivals * (is_doubtful or error > 4 * GOOD_FIT))
                )
            elif (is_poor or is_odd or in_view < CLEAR_SHARE) and self._is_new("again", *asked):
                requests.append(
                    Request(each.candidate, k, each, rivals * (is_poor or is_odd), jolted=is_poor or is_odd)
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
            for lifted in {rival if kept and self.overlaps[i, kept[rival]] > SAME_OBJECT else NOBODY, NOBODY}:
                if len(requests) < MOST_NEW + len(kept) and self._is_new("gap", i, 0, lifted):
                    requests.append(Request(i, lifted, rivals=min(self.settings.rivals, 1)))
        return requests

    def _swallowed(self) -> list[int]:
        """Sure candidates that were dropped beside an object that fits badly, and may have spread over them."""
        kept = [each.candidate for each in self.stack]
        poor = [i for i, (error, _) in zip(kept, self._misfits(), strict=True) if error > 2 * GOOD_FIT]
        return [i for i in self.sure if i not in kept and (self.overlaps[i, poor] > NEAR).any()][:MOST_NEW]

    def _hear(self, dropped: list[int]) -> None:
        """Each is held in the stack while its neighbours and it are fitted in turn. The best stack of all stays."""
        stacks, rivals = [self.stack], min(self.settings.rivals, 1)
        for i in dropped:
            self._show(self._places(stacks[0]))
            for is_own_turn in (False, True) * (0 if self._is_spent else HEARING_ROUNDS):
                self._show(search.local(self._holding(i), self._places(self.stack)))
                is_asked = np.arange(len(self.found)) == i if is_own_turn else self.overlaps[i] > NEAR
                is_asked[i] = is_own_turn
                asked = [(k, each) for k, each in enumerate(self.stack) if is_asked[each.candidate]]
                self._fit([Request(each.candidate, k, each, rivals, jolted=True) for k, each in asked])
            stacks.append(self.stack)
        settled = [search.local(self.pool, self._places(stack)) for stack in stacks]
        self._show(min(settled, key=lambda places: search.painted(self.pool, places)[2]))

    def _holding(self, candidate: int) -> search.Pool:
        """The pool, with a reward for this candidate that no error outweighs."""
        pool, is_held = self.pool, self.pool.candidates == candidate
        return pool._replace(
            costs=pool.costs - pool.blank.sum() * is_held, least_visible=pool.least_visible * ~is_held
        )
