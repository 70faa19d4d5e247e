"""MPPS (chapter 5, with GLF) and DSAM (chapter 4, with a VAE). They differ only in their latent terms."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from lsegment.devices import Precision
from lsegment.generative.settings import Kind
from lsegment.selection.base import (
    Decision,
    Evidence,
    Order,
    Reconstruction,
    Scene,
    Selection,
    SelectorSettings,
    Span,
)
from lsegment.selection.fusion import paint, ranking, shown
from lsegment.selection.greedy import search
from lsegment.selection.heuristic import COVERED
from lsegment.selection.learned import GenerativeSelector
from lsegment.selection.pixel_evidence import (
    AS_BACKGROUND,
    AS_OBJECT,
    BLANK,
    draw_reconstructions,
    gather_pixel_evidence,
)
from lsegment.settings import Share
from lsegment.structures import Categories, Detections

if TYPE_CHECKING:
    from lsegment.generative.reconstruct import Reconstructor


class MppsSettings(SelectorSettings):
    name: str = "mpps"
    model: str = "coco-generative"
    """A folder from `lsegment train generative`, or the shipped model's name."""
    sigma: PositiveFloat = 0.05
    """Pixel noise. Higher gives the latent terms more weight against the squared error."""
    penalty: float = 0.0
    """Added to the loss for each selected object."""
    min_score: float = 0.1
    precision: Precision = "auto"
    """Of the networks. `auto` is half precision where the hardware has it, else fp32."""
    border: Literal["pad", "thesis"] = "pad"
    """A context that leaves the image is padded; or, as in the thesis, is its own reconstruction."""
    order: Order = "score"
    """Of the final fusion. The search always paints by occlusion."""
    overlap: Share = 1.0
    """The final fusion drops a selected candidate if more than this share of it is taken."""


class DsamSettings(MppsSettings):
    name: str = "dsam"
    samples: PositiveInt = 100
    """Posterior draws over which the latent terms are averaged."""


class Mpps(GenerativeSelector[MppsSettings]):
    settings_class: ClassVar[type[SelectorSettings]] = MppsSettings
    search_space: ClassVar = {
        "sigma": Span(0.005, 1.0, log=True),
        "penalty": Span(-30.0, 30.0),
        "min_score": Span(0.05, 0.99),
        "overlap": Span(0.05, 1.0),
        "order": ["score", "occlusion", "small-first"],
    }
    term_meanings: ClassVar = {
        "loss_change_selected": "what selecting it would add to the loss; the lower change wins, if negative",
        "loss_change_background": "what calling it background would add to the loss",
        "latent_ll_object": "the log likelihood of its latent code under its class",
        "latent_ll_background": "the log likelihood of its latent code as background",
        "covered": COVERED,
        "known_category": "whether the model has its class; if not, a prior for any object judged it",
    }
    kind: ClassVar[Kind] = "glf"

    def __init__(self, settings: MppsSettings, categories: Categories, seed: int = 0) -> None:
        super().__init__(settings, categories, seed)
        self._side: int = self.folder.manifest["architecture"]["side"]
        self._reconstruct: Reconstructor | None = None

    def _reconstructor(self, device: str) -> "Reconstructor":
        if self._reconstruct is None:
            from lsegment.generative.reconstruct import Reconstructor

            samples = getattr(self.settings, "samples", 1)
            self._reconstruct = Reconstructor(
                self.folder, self.kind, samples, self.seed, device, self.settings.precision
            )
        return self._reconstruct

    def _labels_of(self, scene: Scene) -> np.ndarray:
        return np.array([self.labels.get(i, self.classes) for i in scene.detections.category_ids.tolist()])

    def gather(self, scenes: Sequence[Scene], device: str) -> list[Evidence]:
        labels = [self._labels_of(scene) for scene in scenes]
        evidence = gather_pixel_evidence(scenes, labels, self._reconstructor(device))
        return [
            Evidence(found.cells, {**found.arrays, "known_category": own != self.classes})
            for found, own in zip(evidence, labels, strict=True)
        ]

    def reconstructions(self, scene: Scene, evidence: Evidence, device: str) -> Mapping[int, Reconstruction]:
        pictures = self._reconstructor(device).pictures
        return draw_reconstructions(scene, self._labels_of(scene), self._side, pictures)

    def decide(self, detections: Detections, evidence: Evidence, settings: MppsSettings) -> Selection:
        cells, errors, latent = evidence.cells, evidence.arrays["errors"], evidence.arrays["latent"]
        if settings.border == "thesis":
            crosses = evidence.arrays["crosses_border"]
            errors = errors.copy()
            errors[np.repeat(crosses, np.diff(cells.offsets)), :BLANK] = 0
            latent = np.where(crosses[:, None], self._latent_of_a_copy(), latent)
        costs = -2 * settings.sigma**2 * latent + [settings.penalty, 0.0]
        turns = ranking(detections, cells, "score")
        turns = turns[(detections.scores[turns] >= settings.min_score) & (cells.mask_areas[turns] > 0)]
        searched, changes = search(cells, errors, costs, turns, ranking(detections, cells, "occlusion"))

        ranked = ranking(detections, cells, settings.order)
        owners, covered = paint(cells, ranked[searched[ranked] == Decision.SELECTED], settings.overlap)
        hidden = (searched == Decision.SELECTED) & ~shown(owners, len(detections))
        terms = {
            "loss_change_selected": changes[:, AS_OBJECT],
            "loss_change_background": changes[:, AS_BACKGROUND],
            "latent_ll_object": latent[:, AS_OBJECT],
            "latent_ll_background": latent[:, AS_BACKGROUND],
            "covered": covered,
            "known_category": evidence.arrays["known_category"],
        }
        return Selection(
            np.where(hidden, np.int8(Decision.DISCARDED), searched), owners, detections.category_ids, terms
        )

    def _latent_of_a_copy(self) -> float:
        """Algorithm 8 gives a copied context no latent terms; algorithm 5, a unit Gaussian's entropy."""
        latent = self.folder.manifest["architecture"]["latent"]
        return latent / 2 * (1 + math.log(2 * math.pi)) if self.kind == "vae" else 0.0


class Dsam(Mpps):
    settings_class = DsamSettings
    kind = "vae"
