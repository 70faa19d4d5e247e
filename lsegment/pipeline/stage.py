"""What passes between stages, and how one bad image is kept from failing its batch."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from lsegment.datasets.index import Record
from lsegment.errors import InputError, RunError, describe
from lsegment.pipeline.stuff import Stuff
from lsegment.structures import Detections, Panoptic, Size


@dataclass(frozen=True)
class Item:
    """One image on its way. Pixels travel as the file's bytes, and masks as runs."""

    record: Record
    stamp: str = ""
    error: str | None = None
    size: Size | None = None
    digest: str | None = None
    """Of the image file's bytes."""
    data: bytes | None = None
    """The image file, while a later stage needs it."""
    pixels: np.ndarray | None = None
    """In place of `data`, for an image that a caller had in memory."""
    detections: Detections | None = None
    stuff: Stuff | None = None
    panoptic: Panoptic | None = None
    baseline: Panoptic | None = None
    payload: Any = None
    """What the last stage made, for the next one or for the driver."""
    seconds: Mapping[str, float] = field(default_factory=dict)
    computed: tuple[str, ...] = ()
    """What a network was run for, as against read from the cache."""

    @property
    def result(self) -> Panoptic:
        assert self.panoptic is not None
        return self.panoptic

    def failed(self, error: str) -> "Item":
        return Item(self.record, self.stamp, error, self.size, self.digest, seconds=self.seconds)


def skipped_note(errors: list[str]) -> list[str]:
    """For a training or a sweep, which go on without the images that failed."""
    return [f"{len(errors):,} images could not be used, such as {errors[0]}"] if errors else []


def require_mostly_usable(usable: int, errors: list[str]) -> None:
    if len(errors) > usable:
        raise InputError(skipped_note(errors)[0])


class Stage(ABC):
    """Built on the driver and pickled to workers, which set `device`. Models load when first needed."""

    name: ClassVar[str]
    device = "cpu"

    @abstractmethod
    def process(self, items: list[Item]) -> list[Item]:
        """Raise `RunError` for a fault that is not an image's own: it stops the run."""

    def __call__(self, items: list[Item]) -> list[Item]:
        """Items that failed earlier pass through."""
        live = [item for item in items if item.error is None]
        started = time.perf_counter()
        done = iter(self._halving(live) if live else [])
        seconds = {self.name: (time.perf_counter() - started) / max(len(live), 1)}
        return [
            item if item.error else replace(next(done), seconds={**item.seconds, **seconds}) for item in items
        ]

    def _halving(self, items: list[Item]) -> list[Item]:
        """A batch that fails, for want of memory or through one image, is tried again in halves."""
        try:
            return self.process(items)
        except RunError:
            raise
        except Exception as error:
            cause = (
                describe(error)
                if isinstance(error, InputError)
                else f"{items[0].record.path}: {describe(error)}"
            )
        # Out here the traceback is gone, and with it the tensors that filled the GPU.
        if len(items) == 1:
            return [items[0].failed(cause)]
        middle = len(items) // 2
        return self._halving(items[:middle]) + self._halving(items[middle:])
