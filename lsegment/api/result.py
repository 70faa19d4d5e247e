"""One image's result."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from lsegment.datasets.images import decode_image
from lsegment.export.drawing import overlay
from lsegment.pipeline.stage import Item
from lsegment.pipeline.write import DECISION_NAMES, segment_ids, segment_info
from lsegment.selection.base import Decision, Selection
from lsegment.structures import Categories, Mask, Size

NOTEBOOK_SIDE = 1024


class Result:
    """K kept things, whose fields index together, and the panoptic segmentation that they make.

    Masks are held as runs, and become arrays when they are first read.
    """

    def __init__(
        self,
        done: Item,
        given: Item,
        categories: Categories,
        notes: Sequence[str] = (),
        positions: np.ndarray | None = None,
    ) -> None:
        assert done.detections is not None
        self._found, self._panoptic, self._given = done.detections, done.result, given
        self._selection: Selection = done.payload
        self._positions = np.arange(len(self._found)) if positions is None else positions
        self._chosen = chosen = np.flatnonzero(self._selection.decisions == Decision.SELECTED)
        self.size: Size = self._found.size
        """Height and width."""
        self.categories: Categories = categories
        """What the labels mean: the things, then `background` or the stuff."""
        self.kept: np.ndarray = self._positions[chosen]
        """(K,) Where each stood among the candidates."""
        self.boxes: np.ndarray = self._found.boxes_xyxy[chosen]
        """(K, 4) The candidates' own x0, y0, x1, y1, in pixels."""
        self.scores: np.ndarray = self._found.scores[chosen]
        """(K,) The detector's."""
        self.labels: np.ndarray = self._selection.category_ids[chosen]
        """(K,) Category ids."""
        self.names: list[str] = [categories[label].name for label in self.labels.tolist()]
        self.uncertainty: float | None = self._selection.uncertainty
        """Higher wants review sooner."""
        self.caveat: str | None = self._selection.caveat
        """Set if the selector could not judge the image as usual."""
        self.notes: list[str] = list(notes)
        """What the command's summary would say about the models, such as the names that they lack."""

    def __len__(self) -> int:
        return len(self.kept)

    @cached_property
    def masks(self) -> np.ndarray:
        """(K, height, width) booleans: what shows of each thing. No two overlap."""
        return self._stack(map(self._panoptic.mask, range(len(self))))

    @cached_property
    def amodal(self) -> np.ndarray | None:
        """Like `masks`, with the hidden parts. None unless the selector completes masks, as `dsa` does."""
        whole = self._selection.amodal
        return None if whole is None else self._stack(whole[i] for i in self._chosen.tolist())

    @property
    def front_to_back(self) -> np.ndarray | None:
        """(K,) Positions in this result, nearest first. None when `amodal` is."""
        whole = self._selection.amodal
        return None if whole is None else np.searchsorted(self._chosen, list(whole))

    @cached_property
    def segment_map(self) -> np.ndarray:
        """(height, width) The ids of `segments`, and 0 on void: what a run's PNG holds."""
        return self._panoptic.to_map(segment_ids(len(self._panoptic)))

    @cached_property
    def segments(self) -> list[dict[str, Any]]:
        """COCO's `segments_info`, with names: the K things, then the stuff, which has no score or candidate."""
        panoptic = self._panoptic
        return [
            {
                **segment_info(panoptic, k, segment_id),
                "name": self.categories[int(panoptic.category_ids[k])].name,
                "iscrowd": 0,
                "score": float(self.scores[k]) if k < len(self) else None,
                "candidate": int(self.kept[k]) if k < len(self) else None,
            }
            for k, segment_id in enumerate(segment_ids(len(panoptic)).tolist())
        ]

    @property
    def candidates(self) -> dict[str, np.ndarray]:
        """Columns with a row for each candidate: its decision, and the selector's terms that made it."""
        return {
            "candidate": self._positions,
            **dict(zip(("x0", "y0", "x1", "y1"), self._found.boxes_xyxy.T, strict=True)),
            "score": self._found.scores,
            "category_id": self._selection.category_ids,
            "decision": DECISION_NAMES[self._selection.decisions],
            **self._selection.terms,
        }

    def overlay(self, long_side: int | None = None) -> Image.Image:
        """The photo with the segments drawn on it, reduced to `long_side` if it is larger."""
        given = self._given
        pixels = decode_image(given.data or b"", given.record.path) if given.pixels is None else given.pixels
        return overlay(pixels, self._panoptic, self.categories, self.scores.tolist(), long_side)

    def _stack(self, masks: Iterable[Mask]) -> np.ndarray:
        stack = np.zeros((len(self), *self.size), dtype=bool)
        for layer, mask in zip(stack, masks, strict=True):
            x0, y0, x1, y1 = mask.extent
            layer[y0:y1, x0:x1] = mask.crop()
        return stack

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.overlay(NOTEBOOK_SIDE).save(buffer, "PNG", compress_level=3)
        return buffer.getvalue()

    def __repr__(self) -> str:
        things = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return (
            f"<Result {self.size[1]}x{self.size[0]}: {things or 'nothing'} of {len(self._found)} candidates>"
        )
