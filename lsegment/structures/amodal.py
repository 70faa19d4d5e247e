"""The true objects of one image, with their hidden parts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsegment.structures.cells import Cells
from lsegment.structures.mask import Mask, Size


@dataclass(frozen=True, eq=False)
class Amodal:
    size: Size
    category_ids: np.ndarray
    visible: tuple[Mask, ...]
    whole: tuple[Mask, ...]

    def __len__(self) -> int:
        return len(self.whole)

    @cached_property
    def hides(self) -> np.ndarray:
        """(N, N) Whether i is in front of j: more of j lies behind i than of i behind j."""
        cells, count = Cells.cut(self.visible + self.whole, self.size), len(self)
        behind = cells.intersections()[:count, count:]
        return np.asarray(behind > behind.T)
