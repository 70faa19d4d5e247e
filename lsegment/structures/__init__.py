"""The containers that stages hand to each other. NumPy only."""

from lsegment.structures.amodal import Amodal
from lsegment.structures.categories import BACKGROUND, Categories, Category
from lsegment.structures.cells import Cells
from lsegment.structures.detections import Detections
from lsegment.structures.mask import Mask, Size
from lsegment.structures.panoptic import VOID, Panoptic

__all__ = [
    "BACKGROUND",
    "VOID",
    "Amodal",
    "Categories",
    "Category",
    "Cells",
    "Detections",
    "Mask",
    "Panoptic",
    "Size",
]
