"""A user's own detector: a class named by its import path, or the class or object itself."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lsegment.detectors import labels
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.settings import DetectorSettings
from lsegment.errors import InputError, describe
from lsegment.settings import import_class
from lsegment.storage import files
from lsegment.structures import Categories, Category, Detections


class Custom(Family):
    """A class is built as `Class(**options)`, with `device=` too if its constructor takes that.

    If `categories` is a class attribute, the driver never builds it. `own`, a class or a built object,
    stands in for the import path. `identity` does not cover an object's state, or a notebook's code.
    """

    def __init__(self, settings: DetectorSettings, own: Any = None) -> None:
        super().__init__(settings)
        self.own = own
        found = self._found()
        kind = found if isinstance(found, type) else type(found)
        self.name = settings.kind if own is None else f"{kind.__module__}:{kind.__qualname__}"
        if (own is None and found is not kind) or not callable(getattr(found, "detect", None)):
            raise InputError(f"{self.name} is not a class with a detect(images) method")
        if found is kind:
            try:
                inspect.signature(found).bind(**self._arguments(found, "cpu"))
            except TypeError as error:
                raise InputError(f"detector.options do not fit {self.name}: {error}") from error
        elif settings.options:
            raise InputError(f"detector.options are for a class, but this {self.name} is already built")
        declared = getattr(found, "categories", None)
        if not isinstance(declared, Categories | Mapping):
            declared = getattr(self._build("cpu"), "categories", None)
        if not isinstance(declared, Categories | Mapping):
            raise InputError(
                f"{self.name} needs a `categories` attribute: a dict from label to name, "
                "or a lsegment.structures.Categories"
            )
        self.declared = named_categories(declared, f"{self.name}.categories")
        self.categories = labels.things_of(
            self.name, {c.id: c.name for c in self.declared.things}, settings.things
        )
        self.identity = [_source_digests(kind), settings.pick("options"), _file_digests(settings.options)]

    def load(self, device: str) -> Detector:
        return _Checked(self.name, self._build(device), self.declared, self.categories, self.settings)

    def _found(self) -> Any:
        return import_class(self.settings.kind) if self.own is None else self.own

    def _arguments(self, found: type, device: str) -> dict[str, Any]:
        takes_device = "device" in inspect.signature(found).parameters
        return ({"device": device} if takes_device else {}) | self.settings.options

    def _build(self, device: str) -> Any:
        found = self._found()
        try:
            return found(**self._arguments(found, device)) if isinstance(found, type) else found
        except Exception as error:
            raise InputError(f"cannot build {self.name}: {describe(error)}") from error


def named_categories(names: Mapping[Any, str] | Categories, what: str) -> Categories:
    """From a user's table of labels. Keys may be digits, as JSON leaves them."""
    if isinstance(names, Categories):
        return names
    for label, name in names.items():
        if not str(label).removeprefix("-").isdecimal() or not isinstance(name, str):
            raise InputError(f"{what} must map whole numbers to names, but it maps {label!r} to {name!r}")
    return Categories(Category(int(label), name) for label, name in names.items())


@dataclass
class _Checked:
    """Holds a user's detector to the protocol, and applies the cuts that every detector has."""

    name: str
    detector: Detector
    declared: Categories
    categories: Categories
    settings: DetectorSettings

    def detect(self, images: Iterable[np.ndarray]) -> list[Detections]:
        images = list(images)
        results = self.detector.detect(images)
        if not isinstance(results, list | tuple) or len(results) != len(images):
            raise InputError(f"{self.name}.detect must return a list with one Detections per image")
        return [self._cut(found, image) for found, image in zip(results, images, strict=True)]

    def _cut(self, found: Detections, image: np.ndarray) -> Detections:
        who = f"{self.name}.detect"
        if not isinstance(found, Detections):
            raise InputError(f"{who} returned a {type(found).__name__} for an image, not a Detections")
        if tuple(found.size) != image.shape[:2]:
            raise InputError(f"{who} returned size {found.size} for an image of size {image.shape[:2]}")
        if len(unknown := np.setdiff1d(found.category_ids, self.declared.ids)):
            raise InputError(f"{who} returned category id {unknown[0]}, which is not in its categories")
        wanted = np.isin(found.category_ids, self.categories.ids) & (found.scores > self.settings.min_score)
        ranked = np.argsort(-found.scores, kind="stable")
        return found[np.sort(ranked[wanted[ranked]][: self.settings.max_candidates])]


def _source_digests(found: type) -> list[str]:
    """Of the files that define the class and its bases."""
    paths = (getattr(inspect.getmodule(base), "__file__", None) for base in found.__mro__)
    return [files.file_digest(path) for path in dict.fromkeys(paths) if path and Path(path).is_file()]


def _file_digests(options: dict[str, Any]) -> dict[str, str]:
    """Of the local files that options name, so that new weights under an old name are noticed."""
    digests = {}
    for key, value in options.items():
        try:
            if isinstance(value, str) and Path(value).is_file():
                digests[key] = files.file_digest(value)
        except OSError:  # Text that is too long to be a path.
            continue
    return digests
