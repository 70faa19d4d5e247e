import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from lsegment.export.polygons import polygon_of
from lsegment.structures import Mask

_RADIUS = np.hypot(*np.ogrid[-30:30, -40:40])


@given(arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12)), fill=st.nothing()).filter(np.any))
@example(_RADIUS // 5 % 2 == 0)
@example(np.random.default_rng(0).random((60, 80)) < 0.5)
@example(np.random.default_rng(0).random((200, 300)) < 0.001)
def test_a_polygon_fills_back_to_its_mask(array):
    polygon = polygon_of(Mask.from_array(array))
    assert (polygon >= 0).all() and (polygon <= array.shape[::-1]).all()
    [filled] = coco_mask.frPyObjects([polygon.ravel().tolist()], *array.shape)
    assert filled["counts"] == coco_mask.encode(np.asfortranarray(array, dtype=np.uint8))["counts"]
