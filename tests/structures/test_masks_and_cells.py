import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lsegment.datasets.segmentation import format_mask
from lsegment.structures import Categories, Category, Cells, Detections, Mask, Panoptic
from tests.support import random_scene, rle

sides = st.integers(1, 9)
stacks = st.tuples(st.integers(0, 6), sides, sides).flatmap(
    lambda shape: arrays(bool, shape, fill=st.nothing())
)


@given(arrays(bool, st.tuples(sides, sides)))
def test_a_mask_gives_back_its_array(array):
    mask = Mask.from_array(array)
    assert (mask.to_array() == array).all()
    assert mask.area == array.sum()
    assert mask.pixels().tolist() == np.flatnonzero(array.T).tolist()
    y, x = np.nonzero(array)
    assert mask.extent == ((x.min(), y.min(), x.max() + 1, y.max() + 1) if len(x) else (0, 0, 0, 0))


def test_a_run_may_wrap_from_one_column_to_the_next():
    mask = Mask.from_counts([2, 3, 4], (3, 3))
    assert mask.to_array().astype(int).tolist() == [[0, 1, 0], [0, 1, 0], [1, 0, 0]]


def test_a_crop_lands_at_its_origin_or_is_refused():
    assert Mask.from_array(np.ones((2, 3), bool), (9, 9), (4, 1)).extent == (4, 1, 7, 3)
    with pytest.raises(ValueError, match="does not fit"):
        Mask.from_array(np.ones((2, 3), bool), (9, 9), (7, 1))


@given(stacks)
def test_cells_are_exactly_the_sets_of_pixels_under_the_same_masks(stack):
    cells = Cells.cut([Mask.from_array(array) for array in stack], stack.shape[1:])
    cells = Cells.from_arrays(cells.to_arrays())
    cell_map = cells.to_map()
    covers = {tuple(stack[:, y, x]) for y, x in np.ndindex(cell_map.shape)}
    assert len(cells) == len(covers)
    assert cells.areas.tolist() == np.bincount(cell_map.ravel()).tolist()
    for i, array in enumerate(stack):
        assert (np.isin(cell_map, cells.of(i)) == array).all()
        assert (np.diff(cells.of(i)) > 0).all()
        assert cells.mask_areas[i] == array.sum()


@given(arrays(np.uint32, st.tuples(sides, sides), elements=st.sampled_from([0, 5, 70000, 9])))
def test_a_panoptic_gives_back_its_map(id_map):
    ids = np.array([70000, 5, 9])
    panoptic = Panoptic.from_map(id_map, ids, np.array([1, 1, 2]))
    assert (panoptic.to_map(ids) == id_map).all()
    assert (
        [panoptic.mask(k).area for k in range(3)]
        == [(id_map == i).sum() for i in ids]
        == panoptic.areas.tolist()
    )


def test_detections_index_together_and_survive_packing():
    found = random_scene(0)[3]
    part = Detections.from_arrays(found[np.array([4, 1])].to_arrays())
    assert part.scores.tolist() == found.scores[[4, 1]].tolist()
    assert (part.masks[0].to_array() == found.masks[4].to_array()).all()
    assert len(Detections.from_arrays(found[:0].to_arrays())) == 0


def test_detections_name_the_expected_and_the_actual_shape():
    found = random_scene(0)[3]
    with pytest.raises(ValueError, match=r"scores must have shape \(9,\) for 9 masks, not \(2,\)"):
        Detections(found.size, found.boxes_xyxy, found.scores[:2], found.category_ids, found.masks)


def test_categories_match_by_name_and_never_by_id():
    ours = Categories([Category(1, "Traffic_Light"), Category(2, "dog")])
    assert ours.match(Categories([Category(2, "cat"), Category(7, "traffic light")])) == {1: 7}
    assert ours.background == Category(3, "background", False)
    assert (
        Categories.from_coco([{"id": 0, "name": "_background_"}, {"id": 1, "name": "a"}]).background.id == 0
    )


@given(stacks, st.tuples(sides, sides))
def test_counts_resizing_and_intersections_equal_those_of_arrays(stack, size):
    masks = [Mask.from_array(array) for array in stack]
    cells, flat = Cells.cut(masks, stack.shape[1:]), stack.reshape(len(stack), stack[:1].size).astype(int)
    assert np.array_equal(cells.intersections(), flat @ flat.T)
    for k, (mask, array) in enumerate(zip(masks, stack, strict=True)):
        assert format_mask(mask) == rle(array) and np.array_equal(cells.mask(k).to_array(), array)
        rows, columns = (
            (2 * np.arange(n) + 1) * old // (2 * n) for n, old in zip(size, array.shape, strict=True)
        )
        assert np.array_equal(mask.resized(size).to_array(), array[np.ix_(rows, columns)])


@given(arrays(np.uint32, st.tuples(sides, st.integers(1, 70)), elements=st.sampled_from([0, 7, 256, 70000])))
def test_a_map_gives_the_same_spans_in_any_layout_and_as_colours(id_map):
    ids = np.array([70000, 7, 256])
    colours = np.dstack([id_map & 255, id_map >> 8 & 255, id_map >> 16]).astype(np.uint8)
    first, *others = (
        Panoptic.from_map(each, ids, ids) for each in (np.asfortranarray(id_map), id_map, colours)
    )
    for other in others:
        np.testing.assert_equal(other.to_arrays(), first.to_arrays())
    assert np.array_equal(first.to_colours(ids), colours)
