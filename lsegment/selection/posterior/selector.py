"""`posterior`: keep the candidates that raise expected PQ.

For one class, PQ is the summed IoU of matches over half the number of predictions and truths. So a
candidate raises it exactly when its expected matched IoU exceeds PQ / 2, which is the `penalty`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from lsegment.errors import InputError
from lsegment.selection.base import Evidence, Scene, Selection, Selector, Span, class_free_note
from lsegment.selection.fusion import paint, ranking, shown
from lsegment.selection.posterior.search import choose, expected_error, settle
from lsegment.selection.posterior.settings import PosteriorSettings, resolve_backbone
from lsegment.storage.models import ModelFolder
from lsegment.structures import Categories, Detections

if TYPE_CHECKING:
    from lsegment.generative.backbone import Backbone
    from lsegment.selection.posterior.model import PosteriorModel

COLUMNS = {
    "probability": "that its refined mask matches a true object of its class",
    "expected_iou": "the probability, times the IoU expected of a match",
    "prior": "log odds from its score, its geometry and the other candidates",
    "class_likelihood": "log odds from its features under its class, against background and rival labels",
    "contrast_likelihood": "log odds from how its features differ from their surroundings",
    "known_category": "whether the model has its class; if not, the class likelihood is 0",
    "familiar_image": "whether the image is like those that the model was fitted on; if not, the score decides",
}
UNFAMILIAR = (
    "unlike those the selector was fitted on, so judged by score alone; `lsegment train selector` would help."
)


class Posterior(Selector[PosteriorSettings]):
    settings_class = PosteriorSettings
    search_space: ClassVar = {
        "penalty": Span(0.1, 0.6),
        "min_score": [None, 0.1, 0.3, 0.5],
        "overlap": Span(0.2, 0.95),
        "rival_iou": Span(0.3, 1.0),
        "order": ["likelihood", "score", "occlusion", "small-first"],
    }
    term_meanings: ClassVar = COLUMNS | {"duplicate": "it passed the penalty, but lost to a better candidate"}

    def __init__(self, settings: PosteriorSettings, categories: Categories, seed: int = 0) -> None:
        super().__init__(settings, categories, seed)
        self.folder = ModelFolder.open(settings.model, "selector")
        self._own = Categories.from_coco(self.folder.manifest["categories"])
        matched = categories.match(self._own)
        positions = self._own.positions(np.array(list(matched.values())))
        self._labels = dict(zip(matched, positions.tolist(), strict=True))
        self._about = about = self.folder.manifest["backbone"]
        self.backbone = resolve_backbone(settings.backbone or about["source"]) if about else None
        if self.backbone and self.backbone.config["hidden_size"] != about["channels"]:
            raise InputError(f"{self.backbone.name}: {self.folder.path} was fitted on {about['source']}")
        self._network: Backbone | None = None

    @property
    def fingerprint(self) -> str:
        return self.folder.fingerprint + (f"+{self.backbone.fingerprint}" if self.backbone else "")

    @property
    def fitted_images(self) -> frozenset[str]:
        return self.folder.fitted_images

    def notes(self, detector: str) -> list[str]:
        notes = class_free_note([c.name for c in self.categories if c.id not in self._labels])
        if detector != (own := self.folder.manifest["detector"]):
            case = "If these candidates come from another detector" if "results file" in detector else "Here"
            notes.append(
                f"The selector was fitted on candidates from {own}. "
                f"{case}, refitting with `lsegment train selector` would help."
            )
        return notes

    @cached_property
    def model(self) -> "PosteriorModel":
        from lsegment.selection.posterior.model import PosteriorModel

        channels = self._about["channels"] if self._about else None
        return PosteriorModel(channels, len(self._own)).load_arrays(self.folder.arrays("posterior"))

    def gather(self, scenes: Sequence[Scene], device: str) -> list[Evidence]:
        for scores in (scene.detections.scores for scene in scenes):
            if len(odd := scores[np.abs(scores - 0.5) > 0.501]):
                raise ValueError(f"a score is {odd[0]:g}, but `posterior` needs scores between 0 and 1")
        return [self.evidence(scene, self._features(scene, device)) for scene in scenes]

    def evidence(self, scene: Scene, features: np.ndarray | None) -> Evidence:
        """`gather`, for one scene whose backbone features are at hand."""
        from lsegment.selection.posterior.likelihoods import labels_of

        labels = labels_of(scene.detections.category_ids, self._labels)
        return self.model.evidence(scene.image, scene.detections, labels, features, self.settings.refine)

    def _features(self, scene: Scene, device: str) -> np.ndarray | None:
        if self.backbone is None or not len(scene.detections):
            return None
        if self._network is None:
            from lsegment.generative.backbone import Backbone

            self._network = Backbone(self.backbone, self._about["patches"], self.settings.precision, device)
        return self._network(scene.image)

    def decide(self, detections: Detections, evidence: Evidence, settings: PosteriorSettings) -> Selection:
        cells, arrays = evidence.cells, evidence.arrays
        gains, shared = arrays["expected_iou"], arrays["shared"]
        worthy = gains > settings.penalty
        if settings.min_score is not None:
            worthy &= detections.scores >= settings.min_score
        turns = np.argsort(-gains, kind="stable")
        turns = turns[worthy[turns]]
        # On an unfamiliar image all candidates compete as one class, as they do in panopticapi.
        classes = detections.category_ids * arrays["familiar_image"]
        kept = choose(turns, shared, classes, settings.overlap, settings.rival_iou)
        if settings.order == "likelihood":
            owners = settle(turns[kept[turns]], cells.offsets, cells.members, arrays["claims"], len(cells))
        else:
            ranked = ranking(detections, cells, settings.order)
            owners, _ = paint(cells, ranked[kept[ranked]], 1)
        visible = shown(owners, len(detections))
        return Selection(
            visible.astype(np.int8),
            owners,
            detections.category_ids,
            {name: arrays[name] for name in COLUMNS} | {"duplicate": worthy & ~visible},
            expected_error(visible, arrays["probability"], gains, shared, arrays["copies"]),
            None if arrays["familiar_image"].all() else UNFAMILIAR,
        )
