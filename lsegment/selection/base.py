"""What every selector is: `gather` runs the networks once, `decide` is a cheap search over the result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np

from lsegment.settings import Settings
from lsegment.structures import Categories, Cells, Detections, Mask

Order = Literal["score", "occlusion", "small-first"]
NOBODY = -1


class Decision(IntEnum):
    DISCARDED = 0
    SELECTED = 1
    BACKGROUND = 2


@dataclass(frozen=True, eq=False)
class Scene:
    detections: Detections
    """With `occlusion` set, and the run's category ids."""
    pixels: np.ndarray | None
    """(height, width, 3) uint8 RGB; None for a selector that runs no network."""

    @property
    def image(self) -> np.ndarray:
        if self.pixels is None:
            raise ValueError("this selector needs the image's pixels")
        return self.pixels


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the networks have to say about one image. It is cached, so it holds arrays only."""

    cells: Cells
    """Mask i is candidate i's, after any refinement. A selector may cut further masks after those."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**self.arrays, **{f"cells.{name}": array for name, array in self.cells.to_arrays().items()}}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Evidence":
        cells = {name.removeprefix("cells."): a for name, a in arrays.items() if name.startswith("cells.")}
        return cls(Cells.from_arrays(cells), {n: a for n, a in arrays.items() if not n.startswith("cells.")})


@dataclass(frozen=True, eq=False)
class Selection:
    """The verdict on the N candidates of one image. Every selected candidate owns at least one cell."""

    decisions: np.ndarray
    """(N,) `Decision` values."""
    owners: np.ndarray
    """(C,) The selected candidate that each cell shows, or `NOBODY`."""
    category_ids: np.ndarray
    """(N,) Each candidate's label in the result: the detector's, unless the selector changed it."""
    terms: Mapping[str, np.ndarray]
    """(N,) float or bool columns for the `candidates` table: the same names for every image. NaN is null."""
    uncertainty: float | None = None
    caveat: str | None = None
    """One of a few fixed sentences, if the image was not judged as usual. The summary counts each."""
    amodal: Mapping[int, Mask] | None = None
    """If the selector `completes_masks`: each selected candidate's whole mask, from front to back."""


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """How a selector's model draws one candidate, for the report. Pictures are (side, side, 3) uint8."""

    seen: np.ndarray
    as_object: np.ndarray
    as_background: np.ndarray


@dataclass(frozen=True)
class Span:
    """An interval for `lsegment tune` to search."""

    low: float
    high: float
    log: bool = False


def class_free_note(names: Sequence[str]) -> list[str]:
    """The note for a run whose categories include these, which the model lacks."""
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return (
        [f"The model lacks {listed}: such candidates are judged without a class, and marked so."]
        if names
        else []
    )


class SelectorSettings(Settings):
    name: str


S = TypeVar("S", bound=SelectorSettings)


class Selector(ABC, Generic[S]):
    """Built once on the driver, without torch, then pickled to the workers.

    The constructor checks the model and raises `InputError`. Networks load on the first `gather`.
    Results depend on the settings, the seed and the image alone.
    """

    settings_class: ClassVar[type[SelectorSettings]] = SelectorSettings
    search_space: ClassVar[Mapping[str, Span | Sequence[Any]]] = {}
    """The settings that `lsegment tune` searches. `decide` alone may depend on them."""
    runs_networks: ClassVar[bool] = True
    needs_masks: ClassVar[bool] = True
    """If not, it takes a results file of boxes alone."""
    completes_masks: ClassVar[bool] = False
    """Whether it gives `Selection.amodal`."""
    term_meanings: ClassVar[Mapping[str, str]] = {}
    """A line on each of `Selection.terms`, for the report."""

    def __init__(self, settings: S, categories: Categories, seed: int = 0) -> None:
        self.settings = settings
        self.categories = categories
        """The run's things."""
        self.seed = seed

    @property
    def fingerprint(self) -> str | None:
        """Of the model's weights."""
        return None

    @property
    def fitted_images(self) -> frozenset[str]:
        """Digests (`files.digest` of the file's bytes) of the images that the model was fitted on."""
        return frozenset()

    def notes(self, detector: str) -> list[str]:
        """What the closing summary should tell a user who runs this selector after `detector`."""
        return []

    def gather(self, scenes: Sequence[Scene], device: str) -> list[Evidence]:
        return [Evidence(Cells.cut(scene.detections.masks, scene.detections.size)) for scene in scenes]

    def reconstructions(self, scene: Scene, evidence: Evidence, device: str) -> Mapping[int, Reconstruction]:
        """By candidate, for a selector that has a model of pixels."""
        return {}

    @abstractmethod
    def decide(self, detections: Detections, evidence: Evidence, settings: S) -> Selection:
        """Runs no network. `settings` differs from `self.settings` in `search_space` keys at most."""
