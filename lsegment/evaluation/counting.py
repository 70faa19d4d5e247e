"""The two accuracies of section 3.8.2 of the thesis: is an image's count right, and are its labels too?"""

import math
from typing import NamedTuple

import numpy as np

from lsegment.structures import Categories, Panoptic


class Counted(NamedTuple):
    count_right: bool
    labels_right: bool
    """Each class occurs as often as in the truth."""


def counted(true_classes: np.ndarray, predicted_classes: np.ndarray) -> Counted:
    return Counted(
        len(true_classes) == len(predicted_classes),
        np.array_equal(np.sort(true_classes), np.sort(predicted_classes)),
    )


def things_in(panoptic: Panoptic, categories: Categories) -> np.ndarray | None:
    """The category id of each thing; None if there is a crowd, which cannot be counted."""
    is_thing = categories.isthing[categories.positions(panoptic.category_ids)]
    return None if (is_thing & panoptic.iscrowd).any() else panoptic.category_ids[is_thing]


def accuracy(right: int, images: int) -> dict[str, float]:
    share = right / images
    return {"accuracy": share, "standard_error": math.sqrt(share * (1 - share) / images)}
