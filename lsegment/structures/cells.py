"""An image cut into cells: sets of pixels that the same masks cover."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from lsegment.structures.mask import Mask, Size, concatenated_ranges


@dataclass(frozen=True, eq=False)
class Cells:
    """A partition of the image in which every mask is a union of cells.

    The column-major pixels are split into *spans*, at every start and end of a mask's run. Spans
    under the same masks form one cell. Searches and fusion then work on cells, whatever the image size.
    """

    size: Size
    bounds: np.ndarray
    """(S + 1,) Span s is the pixels from `bounds[s]` up to `bounds[s + 1]`."""
    span_cell: np.ndarray
    """(S,) The cell of each span."""
    areas: np.ndarray
    """(C,) Pixels in each cell."""
    offsets: np.ndarray
    """(N + 1,) Mask i is the cells `members[offsets[i]:offsets[i + 1]]`, which ascend."""
    members: np.ndarray

    @classmethod
    def cut(cls, masks: Sequence[Mask], size: Size) -> "Cells":
        edges = np.concatenate([np.array([0, size[0] * size[1]]), *(mask.runs.ravel() for mask in masks)])
        bounds, places = np.unique(edges, return_inverse=True)
        edge_counts = [mask.runs.size for mask in masks]

        # Each mask toggles its own random 64-bit key on and off, so equal running XORs mean equal
        # sets of masks. Among a million cells, two collide with a chance of 3 in 100 million.
        keys = np.random.default_rng(0).integers(0, 2**64, len(masks), dtype=np.uint64)
        toggles = np.zeros(len(bounds), dtype=np.uint64)
        np.bitwise_xor.at(toggles, places[2:], np.repeat(keys, edge_counts))
        _, first_span, span_cell = np.unique(
            np.bitwise_xor.accumulate(toggles)[:-1], return_index=True, return_inverse=True
        )
        # Number the cells by their first span. A run then holds one consecutive range of first spans.
        order = np.argsort(first_span)
        span_cell = np.argsort(order)[span_cell]
        ranges = np.searchsorted(first_span[order], np.arange(len(bounds)))[places[2:]].reshape(-1, 2)
        members_before = np.concatenate([[0], np.cumsum(ranges[:, 1] - ranges[:, 0])])
        return cls(
            size,
            bounds.astype(np.int32),
            span_cell.astype(np.int32),
            np.bincount(span_cell, np.diff(bounds)).astype(np.int64),
            members_before[np.cumsum([0, *edge_counts]) // 2],
            concatenated_ranges(ranges[:, 0], ranges[:, 1]).astype(np.int32),
        )

    def __len__(self) -> int:
        return len(self.areas)

    def of(self, mask: int) -> np.ndarray:
        """The cells of one mask."""
        return self.members[self.offsets[mask] : self.offsets[mask + 1]]

    def mask(self, mask: int) -> Mask:
        """One mask again."""
        is_member = np.zeros(len(self), dtype=np.int8)
        is_member[self.of(mask)] = 1
        edges = np.flatnonzero(np.diff(is_member[self.span_cell], prepend=0, append=0))
        return Mask(self.size, self.bounds[edges].reshape(-1, 2))

    @cached_property
    def mask_areas(self) -> np.ndarray:
        return np.diff(np.concatenate([[0], np.cumsum(self.areas[self.members])])[self.offsets])

    def intersections(self) -> np.ndarray:
        """(N, N) The pixels that each two masks share."""
        covers = np.zeros((len(self.offsets) - 1, len(self)))
        covers[np.repeat(np.arange(len(covers)), np.diff(self.offsets)), self.members] = 1
        return np.asarray(covers * self.areas @ covers.T).astype(np.int64)

    def to_map(self) -> np.ndarray:
        """(height, width) The cell of each pixel."""
        return np.repeat(self.span_cell, np.diff(self.bounds)).reshape(self.size[::-1]).T

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Cells":
        height, width = arrays["size"].tolist()
        return cls((height, width), *(arrays[field.name] for field in fields(cls)[1:]))
