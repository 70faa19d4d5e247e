"""What Cityscapes and KITTI share: their classes, and truth as one PNG of label and instance numbers."""

from abc import abstractmethod

import numpy as np

from lsegment.datasets.base import Dataset
from lsegment.datasets.images import read_label_map, require_size
from lsegment.datasets.index import Record
from lsegment.errors import InputError
from lsegment.structures import VOID, Categories, Category, Panoptic, Size
from lsegment.structures.spans import spans_of

_STUFF = {7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"}
_STUFF |= {19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"}
_THINGS = {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"}
_THINGS |= {32: "motorcycle", 33: "bicycle"}
CLASSES = Categories(Category(label, name, label in _THINGS) for label, name in (_STUFF | _THINGS).items())
"""The 19 that are evaluated, by label id. The other labels are void."""
LAST_LABEL = 33


class StreetScenes(Dataset):
    categories: Categories = CLASSES
    has_truth = True
    is_panoptic = True

    @abstractmethod
    def meaning(self, value: int) -> tuple[int, int | None]:
        """A pixel value's label id, or -1 for none, and its instance number if it has one."""

    def truth(self, record: Record, size: Size | None) -> Panoptic:
        """Things with no instance number are their class's crowd. Each kind of stuff is one segment."""
        [path] = self.truth_files(record)
        label_map = read_label_map(path)
        if size:
            require_size(label_map.shape, size, path)
        bounds, span_values = spans_of(label_map)
        values, span_value = np.unique(span_values, return_inverse=True)
        segments: dict[tuple[int, int | None], int] = {}
        positions = []
        for value in values.tolist():
            label, instance = self.meaning(value)
            if not 0 <= label <= LAST_LABEL:
                raise InputError(f"{path}: the pixel value {value} is no label and instance of this format")
            key = (label, instance if label in _THINGS else None)
            positions.append(segments.setdefault(key, len(segments)) if label in CLASSES else VOID)
        return Panoptic.from_spans(
            (label_map.shape[0], label_map.shape[1]),
            bounds,
            np.array(positions)[span_value],
            np.array([label for label, _ in segments]),
            np.array([label in _THINGS and instance is None for label, instance in segments]),
        )
