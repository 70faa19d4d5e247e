import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lsegment.selection.posterior.raster import intersections
from lsegment.selection.posterior.search import choose, expected_error, settle
from lsegment.structures import Cells
from tests.support import random_scene


@given(st.integers(0, 10_000), st.floats(0, 1), st.floats(0, 1))
def test_the_choice_is_the_first_allowed_subset_by_brute_force(seed, overlap, rival_iou):
    found = random_scene(seed, (16, 20), objects=2, spurious=2)[3]
    masks, ids = [mask.to_array() for mask in found.masks], found.category_ids

    def fits(i, earlier):
        covered = sum((masks[i] & masks[j]).sum() for j in earlier if ids[i] == ids[j])
        return (
            masks[i].any()
            and min(covered / masks[i].sum(), 1) <= overlap
            and all((masks[i] & masks[j]).sum() / (masks[i] | masks[j]).sum() <= rival_iou for j in earlier)
        )

    turns = np.argsort(-found.scores)
    subsets = (turns[list(picks)] for picks in itertools.product([True, False], repeat=len(turns)))
    best = next(subset for subset in subsets if all(fits(i, subset[:k]) for k, i in enumerate(subset)))
    kept = choose(turns, intersections(found.masks).astype(float), ids, overlap, rival_iou)
    assert set(np.flatnonzero(kept)) == set(best)


@given(st.integers(0, 10_000))
def test_each_pixel_goes_to_the_highest_claim(seed):
    found, rng = random_scene(seed)[3], np.random.default_rng(seed)
    cells, chosen = Cells.cut(found.masks, found.size), rng.permutation(len(found))[:5]
    claims = rng.random((len(found), len(cells)))
    listed = np.concatenate([claims[i, cells.of(i)] for i in range(len(found))])
    owners = settle(chosen, cells.offsets, cells.members, listed, len(cells))[cells.to_map()]
    painted = np.stack([found.masks[i].to_array() * claims[i, cells.to_map()] for i in chosen])
    assert (owners == np.where(painted.any(0), chosen[painted.argmax(0)], -1)).all()


def test_expected_error_counts_a_miss_once_and_a_duplicate_never():
    shared = np.kron(np.eye(2), np.full((2, 2), 10.0))  # Two objects, each found twice.
    sure, copies = np.ones(4), np.full(4, 2)
    assert expected_error(np.array([True, False, True, False]), sure, sure, shared, copies) == 0
    one_missed = expected_error(np.array([True, False, False, False]), sure, sure, shared, copies)
    assert one_missed == pytest.approx(1 - 1 / 1.5)
