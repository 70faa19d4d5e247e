import numpy as np
import pytest

from lsegment.selection.base import Scene
from lsegment.selection.compose import on_stuff, things_of
from lsegment.selection.heuristic import Heuristic, HeuristicSettings
from lsegment.structures import Mask
from tests.support import THINGS, ellipse, random_box, random_scene


def fuse_on_a_canvas(found, settings, stuff, min_area):
    """Section 7 of Kirillov et al.: each pixel's candidate, or -1 less the stuff entry's place; -1 is void."""
    first = {"score": found.scores, "occlusion": found.occlusion, "small-first": -found.areas}[settings.order]
    canvas = np.full(found.size, -1)
    for i in sorted(range(len(found)), key=lambda i: (-first[i], -found.scores[i])):
        mask = found.masks[i].to_array()
        if found.scores[i] >= settings.min_score and (canvas[mask] != -1).mean() <= settings.overlap:
            canvas[mask & (canvas == -1)] = i
    for k, mask in enumerate(stuff):
        if (mask & (canvas == -1)).sum() >= min_area:
            canvas[mask & (canvas == -1)] = -2 - k
    return canvas


@pytest.mark.parametrize("seed", range(30))
def test_things_and_stuff_are_fused_as_on_a_canvas(seed):
    rng = np.random.default_rng(seed)
    found = random_scene(seed, objects=5)[3]
    order = ["score", "occlusion", "small-first"][seed % 3]
    settings = HeuristicSettings(
        min_score=rng.uniform(0, 0.7), overlap=rng.choice([0, 0.3, 0.5, 1]), order=order
    )
    stuff = [ellipse(found.size, random_box(rng, found.size) + np.array([-9, -9, 9, 9])) for _ in range(4)]
    min_area = int(rng.integers(1, 500))
    selector = Heuristic(settings, THINGS)
    [evidence] = selector.gather([Scene(found, None)], "cpu")
    selection = selector.decide(found, evidence, settings)
    entries = [(Mask.from_array(mask), -2 - k) for k, mask in enumerate(stuff)]
    result = on_stuff(things_of(selection, evidence.cells), entries, min_area)

    kept = np.flatnonzero(selection.decisions)
    meaning = np.concatenate([[-1], kept, result.category_ids[len(kept) :]])
    assert (meaning[result.to_map()] == fuse_on_a_canvas(found, settings, stuff, min_area)).all()
    assert result.category_ids[: len(kept)].tolist() == found.category_ids[kept].tolist()
    assert result.areas.all()
