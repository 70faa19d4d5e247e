import numpy as np
import pytest

from lsegment.structures import Detections, Mask


@pytest.fixture
def detections():
    """On a 60x40 image: a mask at the top left, one at the bottom right, and an empty one."""
    masks = [
        Mask.from_array(np.ones((10, 10), dtype=bool), (40, 60), (0, 0)),
        Mask.from_array(np.tri(10, dtype=bool), (40, 60), (50, 30)),
        Mask.from_array(np.zeros((40, 60), dtype=bool)),
    ]
    return Detections((40, 60), [mask.extent for mask in masks], [0.9] * 3, [1] * 3, masks)
