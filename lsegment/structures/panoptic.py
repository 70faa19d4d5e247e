"""A panoptic segmentation of one image, packed as spans."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from lsegment.structures.categories import Categories
from lsegment.structures.mask import Mask, Size
from lsegment.structures.spans import painted, spans_of

VOID = -1


@dataclass(frozen=True, eq=False)
class Panoptic:
    """Every pixel belongs to one of K segments or is `VOID`. Pixels are numbered down the columns."""

    size: Size
    bounds: np.ndarray
    """(S + 1,) Span s is the pixels from `bounds[s]` up to `bounds[s + 1]`."""
    span_segment: np.ndarray
    """(S,) A position among the segments, or `VOID`."""
    category_ids: np.ndarray
    """(K,)"""
    iscrowd: np.ndarray
    """(K,) Only truth has crowds."""

    @classmethod
    def from_spans(
        cls,
        size: Size,
        bounds: np.ndarray,
        span_segment: np.ndarray,
        category_ids: np.ndarray,
        iscrowd: np.ndarray | None = None,
    ) -> "Panoptic":
        """Joins neighbouring spans of the same segment."""
        starts = np.flatnonzero(np.diff(span_segment, prepend=VOID - 1))
        return cls(
            size,
            np.append(bounds[starts], bounds[-1]).astype(np.int32),
            span_segment[starts].astype(np.int32),
            np.asarray(category_ids, dtype=np.int64),
            np.zeros(len(category_ids), dtype=bool) if iscrowd is None else np.asarray(iscrowd, dtype=bool),
        )

    @classmethod
    def from_map(
        cls, id_map: np.ndarray, ids: np.ndarray, category_ids: np.ndarray, iscrowd: np.ndarray | None = None
    ) -> "Panoptic":
        """From a map, of integers or of colours, in which segment k has the value `ids[k]` and void has 0."""
        bounds, span_values = spans_of(id_map)
        listed = np.append(0, ids).astype(np.int64)
        order = listed.argsort(kind="stable")
        span_segment = order[np.searchsorted(listed[order], span_values, "right") - 1] - 1
        if len(unlisted := span_values[listed[span_segment + 1] != span_values]):
            raise ValueError(f"segment {unlisted.min()} is in the PNG but not in segments_info")
        return cls.from_spans((id_map.shape[0], id_map.shape[1]), bounds, span_segment, category_ids, iscrowd)

    @classmethod
    def void(cls, size: Size) -> "Panoptic":
        return cls.from_spans(size, np.array([0, size[0] * size[1]]), np.array([VOID]), np.zeros(0))

    def __len__(self) -> int:
        return len(self.category_ids)

    @cached_property
    def areas(self) -> np.ndarray:
        return np.bincount(self.span_segment + 1, np.diff(self.bounds), len(self) + 1)[1:].astype(np.int64)

    def mask(self, segment: int) -> Mask:
        spans = np.flatnonzero(self.span_segment == segment)
        return Mask(self.size, np.stack([self.bounds[spans], self.bounds[spans + 1]], axis=1))

    def to_map(self, ids: np.ndarray | None = None) -> np.ndarray:
        """(height, width) uint32: `ids[k]`, by default k + 1, on segment k, and 0 on void."""
        values = np.append(np.arange(1, len(self) + 1) if ids is None else ids, 0).astype(np.uint32)
        return np.repeat(values[self.span_segment], np.diff(self.bounds)).reshape(self.size[::-1]).T

    def to_colours(self, ids: np.ndarray) -> np.ndarray:
        """`to_map` as a panoptic PNG holds it: (height, width, 3) uint8."""
        return painted(self.bounds, np.append(ids, 0)[self.span_segment], *self.size)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    def without_empty(self) -> "Panoptic":
        real = self.areas > 0
        renumbered = np.append(np.cumsum(real) - 1, VOID).astype(np.int32)
        return Panoptic(
            self.size, self.bounds, renumbered[self.span_segment], self.category_ids[real], self.iscrowd[real]
        )

    def with_stuff_as_background(self, categories: Categories) -> "Panoptic":
        """All stuff segments merged into one of the `background` category."""
        thing = np.isin(self.category_ids, categories.ids[categories.isthing])
        if thing.all():
            return self
        renumbered = np.append(np.where(thing, np.cumsum(thing) - 1, thing.sum()), VOID)
        return Panoptic.from_spans(
            self.size,
            self.bounds,
            renumbered[self.span_segment],
            np.append(self.category_ids[thing], categories.background.id),
            np.append(self.iscrowd[thing], False),
        )
