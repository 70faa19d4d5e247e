"""A binary mask, packed as runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

Size = tuple[int, int]
"""Height, width."""


def concatenated_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`arange(start, end)` for each pair, joined."""
    lengths = ends - starts
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


@numba.njit(cache=True)
def _runs(lengths: np.ndarray) -> tuple[np.ndarray, int]:
    """The runs of COCO's counts, and the pixels that they span: -1 if a count is out of range."""
    runs, count, end = np.empty((len(lengths) // 2, 2), dtype=np.int32), 0, 0
    for k, length in enumerate(lengths):
        if not 0 <= length < 2**31:
            return runs, -1
        end += length
        if k % 2 and length:
            runs[count, 0], runs[count, 1] = end - length, end
            count += 1
    return runs[:count], end


@numba.njit(cache=True)
def _extent(runs: np.ndarray, height: int) -> tuple[int, int, int, int]:
    top, bottom = height, 0
    for k in range(len(runs)):
        row = runs[k, 0] % height
        top, bottom = min(top, row), max(bottom, row + runs[k, 1] - runs[k, 0])
    if bottom > height:  # A run goes on in the next column.
        top, bottom = 0, height
    return runs[0, 0] // height, top, (runs[-1, 1] - 1) // height + 1, bottom


@dataclass(frozen=True, eq=False)
class Mask:
    """Half-open runs of set pixels, numbered down the columns as in COCO's RLE.

    `runs` is (R, 2) int32: ascending, disjoint and not empty. Its size follows the mask's outline,
    not the image's area. `crop` gives the pixels inside the mask's own extent.
    """

    size: Size
    runs: np.ndarray

    @classmethod
    def from_counts(cls, counts: Sequence[int] | np.ndarray, size: Size) -> "Mask":
        """From COCO's alternating lengths of unset and set pixels."""
        lengths = np.asarray(counts, dtype=np.int64)
        runs, pixels = _runs(lengths.ravel())
        if lengths.ndim != 1 or pixels != size[0] * size[1]:
            raise ValueError(f"the run lengths do not add up to {size[1]}x{size[0]} pixels")
        return cls(size, runs)

    @classmethod
    def from_array(
        cls, array: np.ndarray, size: Size | None = None, origin: tuple[int, int] = (0, 0)
    ) -> "Mask":
        """From a whole-image array, or from a crop whose top left pixel is at `origin` (x, y) in `size`."""
        height, width = array.shape
        size = size or (height, width)
        if min(origin) < 0 or origin[1] + height > size[0] or origin[0] + width > size[1]:
            raise ValueError(f"a {width}x{height} crop at {origin} does not fit in {size[1]}x{size[0]}")
        padded = np.zeros((width, height + 2), dtype=bool)
        padded[:, 1:-1] = array.T
        column, row = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), height + 1)
        return cls(size, ((column + origin[0]) * size[0] + row + origin[1]).astype(np.int32).reshape(-1, 2))

    @classmethod
    def from_box(cls, box_xyxy: Sequence[float] | np.ndarray, size: Size) -> "Mask":
        """The pixels whose centres lie in the box."""
        if not np.isfinite(box_xyxy).all():
            raise ValueError("a box holds a value that is not a finite number")
        x0, y0, x1, y1 = np.clip(np.rint(box_xyxy), 0, [size[1], size[0]] * 2).astype(int).tolist()
        columns = np.arange(x0, x1 if y1 > y0 else x0) * size[0]
        return cls(size, (columns[:, None] + [y0, y1]).astype(np.int32))

    @cached_property
    def area(self) -> int:
        return int((self.runs[:, 1] - self.runs[:, 0]).sum())

    @cached_property
    def extent(self) -> tuple[int, int, int, int]:
        """The tight half-open box x0, y0, x1, y1; all zero for an empty mask."""
        return _extent(self.runs, self.size[0]) if len(self.runs) else (0, 0, 0, 0)

    @property
    def bbox(self) -> list[int]:
        """`extent` as COCO's x, y, width, height."""
        x0, y0, x1, y1 = self.extent
        return [x0, y0, x1 - x0, y1 - y0]

    def counts(self) -> np.ndarray:
        """COCO's alternating lengths of unset and set pixels."""
        edges = self.runs.ravel()
        joined = np.flatnonzero(edges[1:] == edges[:-1])  # One column's run goes on in the next.
        edges = np.delete(edges, np.concatenate([joined, joined + 1]))
        return np.trim_zeros(np.diff(edges, prepend=0, append=self.size[0] * self.size[1]), "b")

    def pixels(self) -> np.ndarray:
        """The column-major numbers of the set pixels, ascending."""
        return concatenated_ranges(self.runs[:, 0], self.runs[:, 1])

    def crop(self) -> np.ndarray:
        """A boolean array of the pixels inside `extent`."""
        x0, y0, x1, y1 = self.extent
        height, width = y1 - y0, x1 - x0
        column, row = np.divmod(self.runs[:, 0], self.size[0])
        starts = (column - x0) * height + row - y0
        edges = np.stack([starts, starts + self.runs[:, 1] - self.runs[:, 0]], axis=1).ravel()
        lengths = np.diff(edges, prepend=0, append=height * width)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T

    def resized(self, size: Size) -> "Mask":
        """By nearest neighbour."""
        x0, y0, x1, y1 = self.extent
        rows, columns = (
            ((np.arange(n) + 0.5) * o / n).astype(int) for n, o in zip(size, self.size, strict=True)
        )
        (top, bottom), (left, right) = np.searchsorted(rows, [y0, y1]), np.searchsorted(columns, [x0, x1])
        crop = self.crop()[np.ix_(rows[top:bottom] - y0, columns[left:right] - x0)]
        return Mask.from_array(crop, size, (int(left), int(top)))

    def to_array(self) -> np.ndarray:
        """A boolean array of the whole image."""
        x0, y0, x1, y1 = self.extent
        array = np.zeros(self.size, dtype=bool)
        array[y0:y1, x0:x1] = self.crop()
        return array
