import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from lsegment.errors import InputError
from lsegment.evaluation.pq import count_image, mean_pq
from lsegment.selection.base import Evidence, Scene
from lsegment.selection.compose import on_background, things_of
from lsegment.selection.heuristic import Heuristic, HeuristicSettings
from lsegment.selection.posterior.fitting import Fitting
from lsegment.selection.posterior.selector import Posterior
from lsegment.selection.posterior.settings import PosteriorSettings, SelectorTrainingSettings
from lsegment.structures import Categories, Category, Detections, Mask
from lsegment.team import Team
from tests.support import CATEGORIES, SAMPLE, THINGS, Data, needs_sample, segment

RENAMED = Categories(Category(c.id, f"thing {c.id}") for c in THINGS)


def select(selector, found, pixels, **changes):
    [evidence] = selector.gather([Scene(found, pixels)], "cpu")
    evidence = Evidence.from_arrays(evidence.to_arrays())
    return selector.decide(found, evidence, selector.settings.model_copy(update=changes)), evidence


def things_pq(selector, examples):
    categories, counts = Categories.from_coco(CATEGORIES), 0
    for example in examples:
        selection, evidence = select(selector, example.detections, example.pixels)
        panoptic = on_background(things_of(selection, evidence.cells), 201)
        counts += count_image(example.truth, panoptic, categories, [0])[0]
    return mean_pq(counts[categories.isthing])


def heuristic_pq(examples):
    return things_pq(Heuristic(HeuristicSettings(), THINGS), examples)


@pytest.fixture(scope="module")
def shipped():
    try:
        return Posterior(PosteriorSettings(), THINGS)
    except InputError as error:
        if "dinov2" not in str(error):
            raise
        pytest.skip(str(error))


def test_a_fit_beats_the_heuristic_on_new_images(fitted, examples):
    assert things_pq(fitted, examples[30:]) > heuristic_pq(examples[30:]) + 0.02


def test_the_contributions_add_up_to_the_probability(fitted, examples):
    terms = select(fitted, examples[40].detections, examples[40].pixels)[0].terms
    total = terms["prior"] + terms["class_likelihood"] + terms["contrast_likelihood"]
    np.testing.assert_allclose(expit(total), terms["probability"], atol=1e-5)
    assert terms["known_category"].all() and terms["class_likelihood"].all()
    assert (terms["expected_iou"] <= terms["probability"]).all()


def test_categories_are_matched_by_name_and_others_are_marked(fitted, examples):
    found, pixels = examples[40].detections, examples[40].pixels
    moved = Categories(Category(500 - c.id, c.name.upper()) for c in reversed(list(THINGS)))
    other_ids = replace(found, category_ids=500 - found.category_ids)
    same = select(Posterior(fitted.settings, moved), other_ids, pixels)[0]
    np.testing.assert_allclose(
        same.terms["probability"], select(fitted, found, pixels)[0].terms["probability"]
    )

    stranger = Posterior(fitted.settings, RENAMED)
    selection = select(stranger, found, pixels)[0]
    assert selection.decisions.any() and (selection.category_ids == found.category_ids).all()
    assert not selection.terms["known_category"].any() and not selection.terms["class_likelihood"].any()
    assert "lacks thing 1" in stranger.notes("ellipses")[0]


def test_another_detector_is_advised_to_refit(fitted):
    assert fitted.notes("ellipses") == []
    assert "refitting" in fitted.notes("squares")[0]


def test_an_image_does_not_depend_on_its_batch_or_on_the_order_of_its_candidates(fitted, examples):
    scenes = [Scene(each.detections, each.pixels) for each in examples[30:33]]
    together = fitted.gather(scenes, "cpu")[2].arrays["probability"]
    backwards = select(fitted, scenes[2].detections[::-1], scenes[2].pixels)[0].terms["probability"]
    np.testing.assert_allclose(backwards[::-1], together, atol=1e-3)


@pytest.mark.parametrize("order", ["likelihood", "score", "occlusion", "small-first"])
def test_the_selected_are_those_that_show_and_are_worth_the_penalty(fitted, examples, order):
    found = examples[41].detections
    selection, _ = select(fitted, found, examples[41].pixels, order=order, min_score=0.3)
    kept = np.flatnonzero(selection.decisions)
    assert len(kept) and set(selection.owners) - {-1} == set(kept)
    assert (selection.terms["expected_iou"][kept] > fitted.settings.penalty).all()
    assert (found.scores[kept] >= 0.3).all() and 0 <= selection.uncertainty <= 1


def test_without_refinement_the_masks_are_the_detectors(fitted, examples):
    plain = Posterior(fitted.settings.model_copy(update={"refine": False}), THINGS)
    found = examples[42].detections
    cells = select(plain, found, examples[42].pixels)[1].cells
    for i, mask in enumerate(found.masks):
        assert (np.isin(cells.to_map(), cells.of(i)) == mask.to_array()).all()


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (5, 3)])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_tiny_images_empty_masks_and_odd_boxes(fitted, size, count):
    masks = [Mask.from_array(np.full(size, value)) for value in (False, True, True)][:count]
    boxes = np.array([[0, 0, 0, 0], [0, 0, size[1], size[0]], [900, 900, -5, -5]])[:count]
    found = Detections(size, boxes, np.array([1, 0, 0.7])[:count], np.ones(count), masks)
    selection, _ = select(fitted, found, np.zeros((*size, 3), dtype=np.uint8))
    assert all(len(column) == count and np.isfinite(column).all() for column in selection.terms.values())
    assert not selection.decisions[:1].any() and np.isfinite(selection.uncertainty)


def test_a_thousand_candidates_on_a_4k_image_take_little_memory(fitted):
    size, rng = (2160, 3840), np.random.default_rng(0)
    corners = rng.integers(0, [3700, 2000], (1000, 2))
    masks = [Mask.from_array(np.ones((90, 120), dtype=bool), size, tuple(c)) for c in corners.tolist()]
    found = Detections(size, [mask.extent for mask in masks], rng.random(1000), np.ones(1000), masks)
    tracemalloc.start()
    selection, _ = select(fitted, found, np.zeros((*size, 3), dtype=np.uint8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(selection.terms["probability"]).all() and peak < 400e6


def test_a_model_needs_no_backbone(examples, tmp_path):
    settings = SelectorTrainingSettings(backbone=None, refiner_steps=0, scorer_steps=100)
    fitting = Fitting([replace(each, features=None) for each in examples[:30]], THINGS, settings, 0, Team())
    fitting.run()
    folder = fitting.write(str(tmp_path), None, {"detector": "ellipses"})
    selector = Posterior(PosteriorSettings(model=folder.path), THINGS)
    keep_all = Heuristic(HeuristicSettings(min_score=0), THINGS)
    assert selector.backbone is None
    assert things_pq(selector, examples[30:]) > things_pq(keep_all, examples[30:])


def test_too_little_to_fit_on_is_refused(examples):
    settings = SelectorTrainingSettings()
    with pytest.raises(InputError, match="only 2 usable images"):
        Fitting(examples[:2], THINGS, settings, 0, Team())
    blind = [replace(each, detections=each.detections[:0]) for each in examples[:6]]
    with pytest.raises(InputError, match="no candidate overlaps"):
        Fitting(blind, THINGS, settings, 0, Team()).run()


def test_the_selector_is_built_without_torch(fitted):
    code = (
        "import sys; from lsegment.selection.posterior.selector import *; "
        f"Posterior(PosteriorSettings(model={fitted.folder.path!r}), Categories([])); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_the_shipped_model_falls_back_on_scores_for_synthetic_images(shipped, examples):
    assert not select(shipped, examples[0].detections, examples[0].pixels)[0].terms["familiar_image"].any()
    assert things_pq(shipped, examples[:8]) == pytest.approx(heuristic_pq(examples[:8]))


@needs_sample
def test_the_shipped_model_beats_the_heuristic_on_photos_it_has_not_seen(shipped, tmp_path):
    truth = json.loads((SAMPLE / "val" / "panoptic.json").read_text())
    truth["images"] = truth["images"][-20:]
    wanted = {image["id"] for image in truth["images"]}
    truth["annotations"] = [each for each in truth["annotations"] if each["image_id"] in wanted]
    (tmp_path / "data").mkdir()
    data = Data(tmp_path / "data")
    data.truth.write_text(json.dumps(truth))
    for name in ("images", "panoptic", "detections.json"):
        (data.folder / name).symlink_to(SAMPLE / "val" / name)

    def pooled_rq(name):  # On so few photos, the mean over classes is mostly chance.
        segment(data, tmp_path / name, f"selector.name={name}")
        table = pq.read_table(tmp_path / name / "pq.parquet").to_pylist()
        [things] = (row for row in table if row["name"] == "Things" and row["floor"] == 0)
        return things["tp"] / (things["tp"] + (things["fp"] + things["fn"]) / 2)

    assert pooled_rq("posterior") > pooled_rq("heuristic") + 0.02
