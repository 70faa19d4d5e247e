"""Masks against pycocotools, and instances against panoptic truth that was derived elsewhere."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from lsegment.datasets.segmentation import parse_mask
from tests.datasets.layouts import SIZE, opened
from tests.support import SAMPLE, needs_sample, rle

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
points = st.tuples(st.floats(-10, 40), st.floats(-10, 30))
polygons = st.lists(points, min_size=3, max_size=7).map(lambda pairs: [v for pair in pairs for v in pair])


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)), st.sampled_from([1, 7, 90]))
def test_rle_strings(small, scale):
    array = small.repeat(scale, axis=0).repeat(scale, axis=1)
    assert np.array_equal(parse_mask(rle(array), array.shape).to_array(), array)


@given(st.lists(st.integers(0, 600), max_size=12))
def test_rle_counts_with_empty_runs(cuts):
    plain = {"size": list(SIZE), "counts": np.diff([0, *sorted(cuts), 600]).tolist()}
    packed = coco_mask.frPyObjects(plain, *SIZE)
    for spelling in (plain, packed | {"counts": packed["counts"].decode()}):
        assert np.array_equal(parse_mask(spelling, SIZE).to_array(), coco_mask.decode(packed))


@given(st.lists(polygons, min_size=1, max_size=3), st.sampled_from([[], [1, 1], [1, 1, 9, 9]]))
def test_polygons_in_parts_of_which_one_is_too_short(parts, short):
    expected = coco_mask.decode(coco_mask.frPyObjects(parts, *SIZE)).any(axis=2)
    assert np.array_equal(parse_mask([short, *parts], SIZE).to_array(), expected)


def test_a_polygon_given_as_points():
    pairs = [[0, 0], [10, 0], [10, 5], [0, 5]]
    assert parse_mask(pairs, SIZE).area == parse_mask([pairs], SIZE).area == 50


@pytest.mark.parametrize("counts", ["", "é", "0a", "111", [700], [-1, 601]])
def test_damaged_counts_are_refused(counts):
    with pytest.raises(ValueError):
        parse_mask({"size": list(SIZE), "counts": counts}, SIZE)


@needs_sample
def test_instances_give_the_samples_panoptic_truth():
    instances, records = opened(SAMPLE / "val/instances.json")
    panoptic, derived = opened(SAMPLE / "val/panoptic.json")
    twins = {record.image_id: record for record in derived}

    def labels(dataset, record):
        """Each pixel's class, area of segment and crowd flag; 0 off things."""
        truth = dataset.truth(record, None)
        is_thing = np.isin(truth.category_ids, dataset.categories.things.ids)
        return truth.to_map((truth.category_ids * 2 + truth.iscrowd + truth.areas * 256) * is_thing)

    assert len(records) > 90
    for record in records:
        assert np.array_equal(labels(instances, record), labels(panoptic, twins[record.image_id]))
