"""The `dsa` selector."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from PIL import Image

from lsegment.generative.contexts import Square
from lsegment.generative.decoder.fits import place
from lsegment.selection.base import NOBODY, Evidence, Reconstruction, Scene, Selection, Span
from lsegment.selection.dsa import search
from lsegment.selection.dsa.evidence import best_stack, pool_of
from lsegment.selection.dsa.rounds import Rounds
from lsegment.selection.dsa.settings import DsaSettings
from lsegment.selection.fusion import shown
from lsegment.selection.learned import GenerativeSelector
from lsegment.structures import Detections

if TYPE_CHECKING:
    from lsegment.generative.decoder.fitting import Fitter

MOSTLY_UNEXPLAINED = 0.25
UNEXPLAINED_CAVEAT = "much is left unexplained, as DSA needs known shapes on a black background."
PICTURE_SIDE = 64


class Dsa(GenerativeSelector[DsaSettings]):
    settings_class, kind = DsaSettings, "decoder"
    search_space: ClassVar = {"penalty": Span(4, 100, log=True), "sigma": Span(0.03, 1, log=True)}
    needs_masks, completes_masks = False, True
    term_meanings: ClassVar = {
        "loss_change_selected": "the loss with it less the loss without it, at its best fit; none if no fit could gain",
        "squared_error": "of that fit, over all of its support",
        "divergence": "of that fit's code and frame from their priors",
        "fits": "how many fits of it were made, under all labels",
    }
    _loaded: "Fitter | None" = None

    def notes(self, detector: str) -> list[str]:
        lacking = [c.name for c in self.categories if c.id not in self.labels]
        return [
            f"The decoder lacks {len(lacking)} of the categories (such as {name}); it gives their boxes other labels."
            for name in lacking[:1]
        ]

    def _fitter(self, device: str) -> "Fitter":
        if self._loaded is None:
            from lsegment.generative.decoder.fitting import Fitter
            from lsegment.generative.decoder.network import Decoder

            self._loaded = Fitter(Decoder.of(self.folder), self.settings.fit, device)
        return self._loaded

    def gather(self, scenes: Sequence[Scene], device: str) -> list[Evidence]:
        """The searches between fits take the default penalty and sigma, so that a sweep makes no new fit."""
        usual = self.settings.model_copy(update=DsaSettings().model_dump(include=set(self.search_space)))
        return [Rounds(scene, self.labels, self._fitter(device), usual).run() for scene in scenes]

    def decide(self, detections: Detections, evidence: Evidence, settings: DsaSettings) -> Selection:
        pool, count = pool_of(detections, evidence, settings), len(detections)
        stack = _final_stack(pool, evidence, settings)
        places, errors, _ = search.painted(pool, stack)
        kept = pool.candidates[stack]
        owners = np.append(kept, NOBODY)[places].astype(np.int32)
        decisions, category_ids = shown(owners, count), detections.category_ids.copy()
        category_ids[kept] = evidence.arrays["category_ids"][stack]

        fits, changes = _best_fits(pool, stack, settings)
        own_errors = np.diff(np.append(0, pool.errors.cumsum())[pool.offsets])
        terms = {name: np.full(count, np.nan) for name in self.term_meanings}
        terms["fits"] = np.bincount(pool.candidates, minlength=count).astype(np.float64)
        of_fits = {
            "loss_change_selected": changes,
            "squared_error": own_errors,
            "divergence": evidence.arrays["divergences"],
        }
        for name, values in of_fits.items():
            terms[name][pool.candidates[fits]] = np.where(np.isfinite(values[fits]), values[fits], np.nan)
        unexplained = float(errors.sum() / max(pool.blank.sum(), 1e-9))
        return Selection(
            decisions.astype(np.int8),
            owners,
            category_ids,
            terms,
            uncertainty=unexplained,
            caveat=UNEXPLAINED_CAVEAT
            if unexplained > MOSTLY_UNEXPLAINED or not evidence.arrays["is_on_black"]
            else None,
            amodal={
                i: evidence.cells.mask(count + fit)
                for i, fit in zip(kept.tolist(), stack, strict=True)
                if decisions[i]
            },
        )

    def reconstructions(self, scene: Scene, evidence: Evidence, device: str) -> Mapping[int, Reconstruction]:
        pool, image = pool_of(scene.detections, evidence, self.settings), Image.fromarray(scene.image)
        fits, _ = _best_fits(pool, _final_stack(pool, evidence, self.settings), self.settings)
        if not len(fits):
            return {}
        labels, codes, tints, frames = (
            evidence.arrays[key][fits] for key in ("labels", "codes", "tints", "frames")
        )
        drawn = {}
        for fit, picture, (x, y, side, angle) in zip(
            fits, self._fitter(device).pictures(labels.tolist(), codes, tints), frames.tolist(), strict=True
        ):
            square = Square(round(x - side / 2), round(y - side / 2), max(round(side), 1))
            frame = np.array([PICTURE_SIDE / 2, PICTURE_SIDE / 2, PICTURE_SIDE, angle])
            patch, seen = place(picture, frame, (PICTURE_SIDE, PICTURE_SIDE)), square.cut(image, PICTURE_SIDE)
            as_object = patch.colours * patch.support[..., None]
            drawn[int(pool.candidates[fit])] = Reconstruction(seen, as_object, np.zeros_like(seen))
        return drawn


def _final_stack(pool: search.Pool, evidence: Evidence, settings: DsaSettings) -> np.ndarray:
    on_black = evidence.arrays["is_on_black"]
    return best_stack(pool, evidence.arrays["stack"], settings) if on_black else search.greedy(pool)


def _best_fits(pool: search.Pool, stack: np.ndarray, settings: DsaSettings) -> tuple[np.ndarray, np.ndarray]:
    """One fit of each candidate that has any: the kept one, or the nearest to being kept. Then all fits' changes."""
    changes = search.loss_changes(pool, stack, settings.search == "local")
    ranked = np.lexsort((changes, ~np.isin(np.arange(len(changes)), stack)))
    return ranked[np.unique(pool.candidates[ranked], return_index=True)[1]], changes
