"""What the selectors share whose model comes from `lsegment train generative`."""

from typing import Any, ClassVar

import numpy as np

from lsegment.errors import InputError
from lsegment.selection.base import S, Selector, class_free_note
from lsegment.storage.models import ModelFolder
from lsegment.structures import Categories


class GenerativeSelector(Selector[S]):
    """Its settings have a `model`."""

    kind: ClassVar[Any]
    """One of `generative.kinds`."""

    def __init__(self, settings: S, categories: Categories, seed: int = 0) -> None:
        super().__init__(settings, categories, seed)
        self.folder = ModelFolder.open(settings.model_dump()["model"], "generative")
        if self.kind not in self.folder.manifest["weights"]:
            raise InputError(
                f"{self.folder.path}: has no {self.kind} model, which {settings.name} needs; "
                f"train one with generative.kinds=[{self.kind}]"
            )
        own = Categories.from_coco(self.folder.manifest["categories"])
        matched = categories.match(own)
        if not matched:
            raise InputError(
                f"{self.folder.path}: knows none of the run's categories by name; "
                f"train a model for them with `lsegment train generative --set generative.kinds=[{self.kind}]`"
            )
        self.classes = len(own)
        self.labels = dict(
            zip(matched, own.positions(np.array(list(matched.values()))).tolist(), strict=True)
        )
        """The model's class for each of the run's category ids that it knows."""

    @property
    def fingerprint(self) -> str:
        return self.folder.fingerprint

    @property
    def fitted_images(self) -> frozenset[str]:
        return self.folder.fitted_images

    def notes(self, detector: str) -> list[str]:
        return class_free_note([c.name for c in self.categories if c.id not in self.labels])
