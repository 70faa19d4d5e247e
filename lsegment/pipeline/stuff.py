"""Semantic predictions to lay under the things: label PNGs, a COCO results file, or a network."""

from typing import Any

import numpy as np
import rapidjson
from pydantic import Field, NonNegativeInt

from lsegment.datasets.images import read_label_map, require_size
from lsegment.datasets.index import Record
from lsegment.datasets.segmentation import parse_mask
from lsegment.detectors.semantic import SemanticNetwork
from lsegment.errors import InputError, malformed
from lsegment.settings import Settings
from lsegment.storage import files
from lsegment.structures import Categories, Category, Mask, Panoptic, Size
from lsegment.structures.spans import spans_of

Stuff = list[tuple[Mask, int]]
"""Masks with their category ids, in the order in which they take pixels."""


class StuffSettings(Settings):
    """Give one of `labels`, `results` and `model`. With none, what is no thing is `background`."""

    labels: str | None = None
    """A folder of PNGs, named like the run's own, whose values are the source's category ids."""
    results: str | None = None
    """A COCO results file of stuff masks."""
    model: str | None = None
    """A Hugging Face semantic segmenter, by name or folder. Its classes are matched by name."""
    rename: dict[str, str] = Field(default_factory=dict)
    """From the model's class names to the source's."""
    min_area: NonNegativeInt = 4096
    """A class left with fewer pixels in an image becomes void there."""

    @property
    def given(self) -> list[str]:
        return [key for key in ("labels", "results", "model") if getattr(self, key)]


class StuffSource:
    """`categories` are the run's stuff classes: the dataset's, or else the network's that are not things."""

    def __init__(self, settings: StuffSettings, named: Categories | None, things: Categories) -> None:
        if len(settings.given) > 1:
            raise InputError(f"give one source of stuff, not stuff.{' and stuff.'.join(settings.given)}")
        self.labels = files.absolute(settings.labels) if settings.labels else None
        self.results = files.absolute(settings.results) if settings.results else None
        self.network = SemanticNetwork(settings.model) if settings.model else None
        if self.labels and not files.is_folder(self.labels):
            raise InputError(f"stuff.labels: {self.labels} is not a folder")
        self.categories = Categories(category for category in named or () if not category.isthing)
        self.new_ids = {category.id: category.id for category in self.categories}
        """From a label map's values to category ids."""
        self.notes: list[str] = []
        if self.network:
            self._match(self.network, settings.rename, named, things)
        if not self.new_ids:
            cause = "none of the model's classes is" if self.network else "it needs"
            raise InputError(
                f"stuff.{settings.given[0]}: {cause} a stuff category (isthing 0) named by the source"
            )

    def _match(
        self, network: SemanticNetwork, rename: dict[str, str], named: Categories | None, things: Categories
    ) -> None:
        if unknown := [name for name in rename if not network.categories.named(name)]:
            raise InputError(f"stuff.rename: {network.name} has no class {unknown[0]!r}")
        renamed = {found.id: new for old, new in rename.items() if (found := network.categories.named(old))}
        own = Categories(Category(c.id, renamed.get(c.id, c.name), False) for c in network.categories)
        if named is None:
            names = dict.fromkeys(c.name for c in own if not things.named(c.name))
            first = things.background.id + 1
            self.categories = Categories(Category(first + k, name, False) for k, name in enumerate(names))
        self.new_ids = own.match(self.categories)
        if unmatched := [c.name for c in self.categories if c.id not in self.new_ids.values()]:
            self.notes.append(
                f"{network.name} has no class named like {len(unmatched)} of the stuff categories "
                f"(such as {unmatched[0]}); stuff.rename can pair them."
            )

    @property
    def fingerprint(self) -> Any:
        return self.network and self.network.fingerprint

    def label_file(self, record: Record) -> str | None:
        return self.labels and files.join(self.labels, record.png_name)

    def read(self, record: Record, size: Size) -> Stuff:
        if path := self.label_file(record):
            label_map = read_label_map(path)
            require_size(label_map.shape, size, path)
            return self.from_labels(pack_labels(label_map))
        with malformed(str(self.results)):
            return [
                (parse_mask(e["segmentation"], size), int(e["category_id"]))
                for e in rapidjson.loads(record.stuff)
            ]

    def from_labels(self, packed: dict[str, np.ndarray]) -> Stuff:
        """One mask for each stuff category in a packed label map. Other values are passed over."""
        height, width = packed["size"].tolist()
        position = dict(zip(self.categories.ids.tolist(), range(len(self.categories)), strict=True))
        values, span_value = np.unique(packed["values"], return_inverse=True)
        segments = np.array([position[self.new_ids[v]] if v in self.new_ids else -1 for v in values.tolist()])
        found = Panoptic.from_spans(
            (height, width), packed["bounds"], segments[span_value], self.categories.ids
        )
        return [(found.mask(k), int(found.category_ids[k])) for k in np.flatnonzero(found.areas).tolist()]


def pack_labels(label_map: np.ndarray) -> dict[str, np.ndarray]:
    bounds, values = spans_of(label_map)
    return {"size": np.array(label_map.shape), "bounds": bounds, "values": values}
