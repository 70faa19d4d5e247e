import itertools

import numpy as np
import pytest

from lsegment.generative.decoder.fits import Fit, Patch
from lsegment.selection.dsa import search
from lsegment.selection.dsa.canvas import Canvas
from lsegment.selection.dsa.evidence import Hypothesis, evidence_of, pool_of
from lsegment.selection.dsa.settings import DsaSettings
from tests.selection.dsa import transcription
from tests.support import random_scene

THESIS = {
    "relative": False,
    "leniency": 0,
    "max_iou": 1,
    "score_weight": 0,
    "min_visible": 0,
    "min_visible_share": 0,
}


def fitted_scene(seed, **sizes):
    """Each candidate's fit is the image under its mask, with noise of its own."""
    pixels, id_map, _, found = random_scene(seed, **sizes)
    pixels[id_map == 1] = 0
    found, rng, canvas, hypotheses = (
        found[np.argsort(-found.scores)],
        np.random.default_rng(seed),
        Canvas(pixels),
        [],
    )
    for i, mask in enumerate(found.masks):
        colour = np.median(pixels[mask.to_array()], axis=0) + rng.normal(0, rng.uniform(1, 40), pixels.shape)
        patch = Patch(0, 0, colour.clip(0, 255).astype(np.uint8), mask.to_array())
        fit = Fit(0, np.zeros(1), np.zeros(1), np.zeros(4), rng.uniform(0, 30), np.zeros(1))
        errors = canvas.errors_of(patch).T[patch.support.T]
        hypotheses.append(Hypothesis(i, 1, found.scores[i], fit, patch, mask, errors))
    return (
        pixels,
        found,
        hypotheses,
        evidence_of(found, hypotheses, np.zeros(len(found)), canvas.blank, canvas.brightness),
    )


def test_the_thesis_settings_decide_as_algorithm_3_does():
    swaps = 0
    for seed, (penalty, sigma) in itertools.product(range(25), [(15, 0.1), (1, 0.7), (0.2, 0.05)]):
        pixels, found, hypotheses, evidence = fitted_scene(seed)
        fits = [
            (each.patch.colours / 255, each.patch.support, 2 * each.fit.divergence) for each in hypotheses
        ]
        expected = transcription.select(pixels / 255, found, lambda i, _, fits=fits: fits[i], penalty, sigma)
        pool = pool_of(found, evidence, DsaSettings(penalty=penalty, sigma=sigma, **THESIS))
        assert sorted(search.greedy(pool)) == expected
        swaps += sorted(search.greedy(pool._replace(overlaps=0 * pool.overlaps))) != expected
    assert swaps > 10


def test_the_local_search_beats_the_greedy_one_and_mostly_finds_the_best_of_all_stacks():
    optimal = 0
    for seed in range(20):
        _, found, _, evidence = fitted_scene(seed, size=(24, 24), objects=2, spurious=2)
        pool = pool_of(found, evidence, DsaSettings(penalty=1, **THESIS))
        stacks = itertools.chain(*(itertools.permutations(range(6), n) for n in range(5)))
        best = min(search.painted(pool, np.array(stack, dtype=np.int64))[2] for stack in stacks)
        greedy = search.greedy(pool)
        loss = search.painted(pool, search.local(pool, greedy))[2]
        assert loss <= search.painted(pool, greedy)[2] + 1e-9
        optimal += loss == pytest.approx(best)
    assert optimal >= 18


def test_leniency_forgives_an_outline_that_is_one_pixel_off_and_no_more():
    image = np.zeros((12, 12, 3), dtype=np.uint8)
    image[3:9, 3:9] = 255

    def error(shift, leniency):
        patch = Patch(0, 0, np.roll(image, shift, axis=1), np.ones((12, 12), dtype=bool))
        return Canvas(image, leniency).errors_of(patch).sum() / 3

    assert [error(1, 0), error(1, 1), error(2, 1), error(1, 0.75)] == pytest.approx([12, 0, 10, 3])
