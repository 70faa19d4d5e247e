import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lsegment.selection.posterior import raster
from lsegment.structures import Mask

stacks = arrays(bool, st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(1, 9)))


@given(stacks, st.integers(1, 20), st.integers(1, 20))
def test_sampling_is_indexing(stack, height, width):
    columns, rows = raster.grid((0, 0, stack.shape[2], stack.shape[1]), (height, width))
    assert (raster.sample(Mask.from_array(stack[0]), columns, rows) == stack[0][rows][:, columns]).all()


@given(stacks)
def test_intersections_count_shared_pixels(stack):
    flat = stack.reshape(len(stack), -1).astype(int)
    assert (raster.intersections([Mask.from_array(each) for each in stack]) == flat @ flat.T).all()


@given(stacks, st.integers(1, 5), st.integers(1, 5))
def test_patch_coverage_is_the_mean_over_each_patch(stack, rows, columns):
    count, height, width = stack.shape
    enlarged = stack.repeat(rows, 1).repeat(columns, 2).reshape(count, rows, height, columns, width)
    found = raster.patch_coverage([Mask.from_array(each) for each in stack], (rows, columns))
    np.testing.assert_allclose(found, enlarged.mean((2, 4)).reshape(count, -1), atol=1e-5)


def test_a_box_covers_what_its_mask_does():
    array = np.zeros((30, 41), dtype=bool)
    array[4:19, 7:33] = True
    by_box = raster.box_coverage(np.array([[7, 4, 33, 19]]), array.shape, (4, 6))
    np.testing.assert_allclose(by_box, raster.patch_coverage([Mask.from_array(array)], (4, 6)), atol=1e-5)
