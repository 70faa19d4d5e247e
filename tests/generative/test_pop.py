import itertools
import json
import math
from functools import cache

import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError

from lsegment.cli.train_generative import generative
from lsegment.datasets.coco import AMODAL_KEY
from lsegment.datasets.segmentation import format_mask
from lsegment.errors import InputError
from lsegment.generative.pop.configuration import Patch, Supports, search
from lsegment.generative.pop.detection import STRIDE, detect, rigid_scan
from lsegment.generative.pop.edges import DIRECTIONS, NOISE, UNSEEN, edge_features, unpack
from lsegment.generative.pop.lattice import Lattice
from lsegment.generative.pop.learning import Example, learn_class
from lsegment.generative.pop.model import Fit, PopModel, cut_window, window_side
from lsegment.generative.pop.patchwork import part_scores, ratio_tables
from lsegment.generative.pop.settings import PopTrainingSettings
from lsegment.storage import files
from lsegment.storage.models import ModelFolder
from lsegment.structures import Mask

NAMES = ("disc", "square", "bar")
SMALL = PopTrainingSettings(side=18, step=4, reach=1, subclasses=2, iterations=2)
SIZE = (72, 96)


def shape(label, x, y, radius, upright=False):
    rows, columns = np.mgrid[: SIZE[0], : SIZE[1]]
    across, down = np.abs(columns - x) / radius, np.abs(rows - y) / radius
    bar = np.maximum(3 * across, down) if upright else np.maximum(across, 3 * down)
    return [np.hypot(across, down), np.maximum(across, down), bar][label] <= 1


def random_shape(label, rng):
    mask = shape(label, *rng.uniform(25, 45, 2), rng.uniform(11, 16), rng.random() < 0.5)
    return mask * rng.uniform(40, 250), Mask.from_array(mask)


@cache
def toy_model(settings=SMALL):
    rng = np.random.default_rng(0)
    examples = [[Example.cut(*random_shape(label, rng), settings) for _ in range(6)] for label in range(3)]
    return PopModel.join([learn_class(own, label, settings, 0) for label, own in enumerate(examples)])


def random_window(rng, side):
    return (rng.integers(256, size=(side, side)) & rng.integers(256, size=(side, side))).astype(np.int16)


def equation_2_2(template, moves, settings):
    side, width = window_side(settings), 2 * settings.step
    start = (side - settings.grid) // 2
    probabilities = np.tile([settings.background] * 8 + [0], (side, side, 1))
    corners = {(i, j): start + settings.step * np.array([i, j]) for i, j in np.ndindex(moves.shape[:2])}
    moved = [((corners[part] + moves[part]).tolist(), (start + moves[part]).tolist()) for part in corners]
    for y, x in np.ndindex(side, side):
        terms = [
            template[y - dy, x - dx]
            for (top, left), (dy, dx) in moved
            if top <= y < top + width and left <= x < left + width
        ]
        if terms:
            probabilities[y, x] = sum(terms) / len(terms)
    return probabilities


def support_of(probabilities, settings):
    return (probabilities[..., :8].max(axis=-1) >= settings.rho) | (probabilities[..., 8] >= 0.5)


def log_of_equation_2_3(edges, probabilities, support, background):
    present = unpack(edges)
    chances = np.where(support[..., None], probabilities[..., :8], background)
    return np.log(chances**present * (1 - chances) ** (1 - present))[edges != UNSEEN].sum()


def equation_2_4(edges, probabilities, support, settings):
    return log_of_equation_2_3(edges, probabilities, support, settings.background) - log_of_equation_2_3(
        edges, probabilities, np.zeros_like(support), settings.background
    )


def test_edges_are_amit_and_gemans_spread_over_three_by_three():
    grey = np.random.default_rng(0).integers(0, 60, (9, 11)).astype(np.float32)
    padded, expected = np.pad(grey, 2, mode="edge"), np.zeros((11, 13, 8), dtype=np.uint8)
    for y, x, e in np.ndindex(9, 11, 8):
        along, z = DIRECTIONS[e], np.array([y + 2, x + 2])
        aside = np.array([along[1], -along[0]])
        light, dark = padded[*z], padded[*(z + along)]
        others = [abs(light - padded[*(z + step)]) for step in (-along, aside, -aside)]
        others += [abs(dark - padded[*(z + along + step)]) for step in (along, aside, -aside)]
        if light - dark >= max(others) and light - dark > max(0.25 * light, NOISE):
            expected[y : y + 3, x : x + 3, e] = 1
    assert 0 < expected.mean() < 1
    assert np.array_equal(unpack(edge_features(grey, 0.25)), expected[1:-1, 1:-1])


def test_edges_have_eight_orientations_whatever_the_light():
    grey = 20 + 40 * shape(0, 40, 35, 20) + 20 * shape(1, 55, 45, 12)
    edges = edge_features(grey, 0.1)
    assert unpack(edges).any(axis=(0, 1)).all()
    assert np.array_equal(edges, edge_features(3 * grey, 0.1))
    assert np.array_equal(edges, edge_features(grey + 30, 0.1))
    assert not edge_features(np.full((5, 5), 99), 0.1).any()


@pytest.mark.parametrize("seed", range(3))
def test_a_patchwork_and_its_ratio_follow_the_equations(seed):
    model, rng = toy_model(), np.random.default_rng(seed)
    fit = Fit(2 * seed, rng.integers(-3, 4, (5, 5, 2)), -1.5, 0)
    probabilities = equation_2_2(model.templates[fit.template], fit.moves, SMALL)
    assert model.instantiate(fit) == pytest.approx(probabilities, abs=1e-6)
    window = random_window(rng, window_side(SMALL))
    window[:9] = UNSEEN
    expected = equation_2_4(window, probabilities, support_of(model.instantiate(fit), SMALL), SMALL)
    assert model.log_posterior(window, fit) == pytest.approx(expected - 1.5, abs=0.01)


def test_parts_that_move_together_are_the_rigid_model():
    model, window = toy_model(), random_window(np.random.default_rng(0), window_side(SMALL))
    window[:, :8] = UNSEEN
    template = model.templates[0]
    support = support_of(template, SMALL)
    scores = part_scores(window, ratio_tables(template, SMALL.background), support, SMALL.step, 3)
    for y, x in np.ndindex(7, 7):
        under = window[y : y + SMALL.grid, x : x + SMALL.grid]
        assert scores[..., y, x].sum() == pytest.approx(
            equation_2_4(under, template, support, SMALL), abs=0.01
        )


def test_a_fit_is_the_best_shift_with_each_part_at_its_best():
    model, window = toy_model(), random_window(np.random.default_rng(1), window_side(SMALL))
    template, steps = model.templates[3], list(itertools.product((-1, 0, 1), repeat=2))
    tables = ratio_tables(template, SMALL.background)
    scores = part_scores(window, tables, support_of(template, SMALL), SMALL.step, 3)
    density = {v: math.exp(-np.dot(v, v) / (2 * model.variances[3])) for v in steps}
    prior = {v: math.log(density[v] / sum(density.values())) for v in steps}
    best = max(
        sum(
            max(part[3 + ry + v[0], 3 + rx + v[1]] + prior[v] for v in steps)
            for row in scores
            for part in row
        )
        for ry, rx in itertools.product(range(-2, 3), repeat=2)
    )
    [fit] = model.fit(window, [3], slack=2)
    assert fit.estimate == pytest.approx(best + model.log_shares[3], abs=0.01)
    at_moves = sum(scores[i, j, *(3 + fit.moves[i, j])] for i, j in np.ndindex(5, 5))
    assert at_moves + fit.log_prior == pytest.approx(fit.estimate, abs=0.01)


def test_the_scan_is_the_rigid_model_at_every_place():
    rng = np.random.default_rng(0)
    edges, votes = random_window(rng, 11)[:8], rng.normal(size=(8, 6, 6, 3)).astype(np.float32)
    sums, padded = rigid_scan(edges, votes), np.pad(unpack(edges), ((3, 6), (3, 6), (0, 0)))
    for y, x in np.ndindex(sums.shape[:2]):
        under = padded[STRIDE * y :, STRIDE * x :][:6, :6]
        assert sums[y, x] == pytest.approx(np.einsum("yxe,eyxt->t", under, votes), abs=1e-3)


@pytest.mark.parametrize("reach", [0, 1])
def test_new_shapes_are_classified_from_six_examples(reach):
    model, rng = toy_model(SMALL.model_copy(update={"reach": reach})), np.random.default_rng(1)
    for label in [0, 1, 2] * 10:
        grey, mask = random_shape(label, rng)
        assert model.classify(cut_window(grey, np.array(mask.extent), model.settings)) == label


def test_em_finds_the_subclasses_and_moving_parts_fit_better():
    model, rigid = toy_model(), toy_model(SMALL.model_copy(update={"reach": 0}))
    bars = [Mask.from_array(bar > 0.5).bbox for bar in model.templates[model.classes == 2, ..., 8]]
    assert sorted(width > 2 * height for _, _, width, height in bars) == [False, True]
    assert sorted(height > 2 * width for _, _, width, height in bars) == [False, True]
    assert np.bincount(model.classes, np.exp(model.log_shares)) == pytest.approx(1)
    grey = shape(0, 40, 35, 15).repeat(6, axis=1)[:, ::7] * 200.0  # A squeezed disc.
    box, posteriors = np.array(Mask.from_array(grey > 0).extent), []
    for each in (rigid, model):
        window = cut_window(grey, box, each.settings)
        posteriors.append(each.log_posterior(window, each.fit(window, np.flatnonzero(each.classes == 0))[0]))
    assert posteriors[1] > posteriors[0]


def test_one_example_with_no_edge_still_makes_a_template():
    example = Example.cut(np.zeros(SIZE), Mask.from_array(shape(0, 40, 35, 15)), SMALL)
    model = learn_class([example], 0, SMALL, 0)
    assert len(model) == 1 and np.isfinite(model.usual).all()
    assert not len(detect(model, np.zeros(SIZE), 0.5))


def test_objects_are_detected_in_a_whole_image():
    masks = [shape(0, 22, 25, 12), shape(1, 70, 45, 15)]
    found = detect(toy_model(), 90.0 * masks[0] + 200 * masks[1], 0.5)
    for label, mask in enumerate(masks):
        here = found[np.array([(each.to_array() & mask).any() for each in found.masks])]
        best = here.masks[here.scores.argmax()].to_array()
        assert here.category_ids[here.scores.argmax()] == label
        assert (best & mask).sum() / (best | mask).sum() > 0.8
    assert not len(detect(toy_model(), np.zeros((1, 1)), 0.5))


def test_the_ratio_of_several_objects_is_equation_2_6():
    model, rng, side = toy_model(), np.random.default_rng(0), window_side(SMALL)
    lattice = Lattice(random_window(rng, 44), np.ones(4))
    canvases = [model.instantiate(Fit(t, rng.integers(-1, 2, (5, 5, 2)), 0, 0)) for t in (0, 2, 4)]
    corners = [(-5, 3), (6, 8), (13, 20)]
    patches, expected, taken = [], [], np.zeros(lattice.size, dtype=bool)
    for canvas, (x, y) in zip(canvases, corners, strict=True):
        patches.append(lattice.place(canvas, np.array([x, y, x + side, y + side]), SMALL))
        placed = np.pad(canvas, ((44, 44), (44, 44), (0, 0)))[44 - y :, 44 - x :][:44, :44]
        support = support_of(placed, SMALL)
        expected.append(equation_2_4(lattice.edges, placed, support & ~taken, SMALL))
        taken |= support
    supports, seen = Supports.of(patches, lattice.size), set()
    for h, term in enumerate(expected):
        own = slice(*supports.offsets[h : h + 2])
        visible = ~np.isin(supports.members[own], list(seen))
        assert supports.ratios[own][visible].sum() == pytest.approx(term, abs=0.01)
        seen.update(supports.members[own].tolist())


@pytest.mark.parametrize("seed", range(15))
def test_no_single_move_improves_on_the_search(seed):
    rng, count = np.random.default_rng(seed), 7
    patches = [Patch(tuple(rng.integers(0, 5, 2)), rng.normal(0.4, 1, (5, 5))) for _ in range(count)]
    for patch in patches:
        patch.ratios[rng.random((5, 5)) < 0.2] = np.nan
    log_priors, place = rng.normal(-2, 1, count), rng.integers(6, size=count)
    log_priors[0], rivals = -np.inf, place[:, None] == place

    def equation_2_9(order):
        if len(set(place[order])) < len(order):
            return -np.inf
        shown = np.full((10, 10), np.nan)
        for h in order:
            (x, y), ratios = patches[h]
            under = shown[y : y + 5, x : x + 5]
            under[np.isnan(under)] = ratios[np.isnan(under)]
        return np.nansum(shown) + log_priors[order].sum()

    chosen, gains = search(Supports.of(patches, (10, 10)), log_priors, rivals)
    chosen = chosen.tolist()
    best = equation_2_9(chosen)
    assert best > 0
    for out in [None, *chosen]:
        others = [h for h in chosen if h != out]
        assert out is None or gains[out] == pytest.approx(best - equation_2_9(others), abs=1e-3)
        assert equation_2_9(others) <= best + 1e-4
        for h, depth in np.ndindex(count, len(others) + 1):
            assert equation_2_9([*others[:depth], h, *others[depth:]]) <= best + 1e-4


def test_settings_refuse_a_support_that_cannot_be():
    with pytest.raises(ValidationError, match="must ascend"):
        PopTrainingSettings(rho=0.01)


def write_pairs(folder, count=6):
    """A disc or a square in front of a bar, which is never whole."""
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for k in range(count):
        front, behind = shape(k % 2, 35, 35, 12 + k / 2), shape(2, 52, 35, 16)
        grey = np.where(front, 200, 90 * behind).astype(np.uint8)
        Image.fromarray(grey).save(folder / "images" / f"{k}.png")
        images.append({"id": k, "file_name": f"{k}.png", "height": SIZE[0], "width": SIZE[1]})
        for label, visible, whole in ((k % 2, front, front), (2, behind & ~front, behind)):
            visible, whole = Mask.from_array(visible), Mask.from_array(whole)
            annotations.append(
                {"id": len(annotations), "image_id": k, "category_id": label + 1, "bbox": whole.bbox}
                | {"segmentation": format_mask(visible), AMODAL_KEY: format_mask(whole)}
            )
    categories = [{"id": k, "name": name} for k, name in enumerate(NAMES, 1)]
    source = folder / "instances.json"
    source.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return source


def train(source, output, *assignments):
    changes = ["generative.kinds=[pop]", "generative.pop.examples=2", "generative.pop.side=18", *assignments]
    generative(str(source), str(output), recipe="shapes", assignments=changes)
    return ModelFolder.open(str(output), "generative")


def test_training_takes_the_first_whole_objects(tmp_path, capsys):
    source = write_pairs(tmp_path)
    (tmp_path / "images" / "1.png").write_bytes(b"damaged")
    folder = train(source, tmp_path / "model")
    assert [category["name"] for category in folder.manifest["categories"]] == ["disc", "square"]
    used = [(tmp_path / "images" / f"{k}.png").read_bytes() for k in (0, 2, 3, 5)]
    assert folder.fitted_images == set(map(files.digest, used))
    said = capsys.readouterr().out
    assert "such as bar, have no object wholly in view" in said and "1.png" in said
    assert train(source, tmp_path / "again").fingerprint == folder.fingerprint
    assert train(source, tmp_path / "model").fingerprint == folder.fingerprint


def test_training_refuses_data_that_it_cannot_learn_from(tmp_path, data):
    with pytest.raises(InputError, match="has no amodal masks"):
        train(data.truth, tmp_path / "model")
    with pytest.raises(InputError, match="no object that is wholly in view"):
        train(write_pairs(tmp_path / "pairs"), tmp_path / "model", "generative.min_side=60")
    assert not (tmp_path / "model").exists()


def test_a_model_survives_its_arrays():
    model = toy_model()
    assert np.array_equal(PopModel.from_arrays(SMALL, model.to_arrays()).templates, model.templates)
