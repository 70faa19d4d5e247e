import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from lsegment.datasets.scenes.shapes import CATEGORIES as SHAPES
from lsegment.errors import InputError
from lsegment.selection.base import Evidence, Scene
from lsegment.selection.compose import things_of
from lsegment.selection.pop import Pop, PopSettings
from lsegment.storage.models import ModelFolder, locate
from lsegment.structures import Categories, Category, Detections, Mask
from tests.generative.test_pop import NAMES, SIZE, SMALL, shape, toy_model, write_pairs
from tests.support import job_for, rows

KNOWN = Categories(Category(k, name) for k, name in enumerate(NAMES, 1))
DISC, SQUARE, BAR, STAR = 10, 20, 30, 40
RUN = Categories(map(Category, (STAR, SQUARE, DISC, BAR), ("star", "Square", "disc", "bar")))
FRONT, BEHIND = shape(0, 35, 35, 14), shape(1, 52, 42, 14)
FRONT_BOX, BEHIND_BOX = (np.array(Mask.from_array(mask).extent) for mask in (FRONT, BEHIND))
PIXELS = (np.where(FRONT, 1, BEHIND / 2)[..., None] * [200, 40, 120]).astype(np.uint8)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def pop(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("pop"))
    about = {"pop": SMALL.model_dump(), "categories": KNOWN.to_coco()}
    ModelFolder.write(folder, "generative", about, {"pop": toy_model().to_arrays()})
    return Pop(PopSettings(model=folder, penalty=50, score_weight=0), RUN)


def select(pop, pixels, boxes, labels, scores=None, **changes):
    size, boxes = pixels.shape[:2], np.array(boxes, dtype=float).reshape(-1, 4)
    masks = [Mask.from_box(box, size) for box in boxes]
    found = Detections(size, boxes, scores or [0.5] * len(boxes), labels, masks)
    [evidence] = pop.gather([Scene(found, pixels)], "cpu")
    evidence = Evidence.from_arrays(evidence.to_arrays())
    selection = pop.decide(found, evidence, pop.settings.model_copy(update=changes))
    panoptic = things_of(selection, evidence.cells)
    assert (panoptic.areas > 0).all()
    assert selection.terms.keys() == pop.term_meanings.keys()
    assert sorted(selection.amodal) == np.flatnonzero(selection.decisions).tolist()
    return selection, panoptic


def iou(mask, array):
    return (mask.to_array() & array).sum() / (mask.to_array() | array).sum()


def test_the_edges_alone_give_objects_order_and_masks(pop):
    boxes = [BEHIND_BOX + 1, FRONT_BOX, FRONT_BOX, FRONT_BOX + 5, BEHIND_BOX, [70, 2, 94, 26]]
    selection, panoptic = select(pop, PIXELS, boxes, [SQUARE, SQUARE, DISC, DISC, DISC, DISC])
    assert list(selection.amodal) == [2, 0]
    assert iou(selection.amodal[2], FRONT) > 0.85 and iou(selection.amodal[0], BEHIND) > 0.85
    assert iou(panoptic.mask(0), BEHIND & ~FRONT) > 0.8
    assert panoptic.category_ids.tolist() == [SQUARE, DISC]
    assert (selection.terms["gain"][[0, 2]] > 0).all() and selection.terms["log_ratio"][5] < 0


def test_each_searched_setting_changes_the_decision(pop):
    def kept(**changes):
        selection, _ = select(pop, PIXELS, [FRONT_BOX, BEHIND_BOX], [DISC, SQUARE], [1.0, 0.01], **changes)
        return selection.decisions.tolist()

    assert kept() == [1, 1] and kept(penalty=1e5) == [0, 0]
    assert kept(min_score=0.5) == kept(score_weight=1000) == [1, 0]
    assert sum(kept(max_iou=0.05)) == 1


def test_evidence_does_not_depend_on_the_searched_settings(pop):
    changes = {key: span.high for key, span in pop.search_space.items()}
    other = pickle.loads(pickle.dumps(Pop(pop.settings.model_copy(update=changes), RUN)))
    masks = [Mask.from_array(FRONT), Mask.from_array(BEHIND)]
    scene = Scene(Detections(SIZE, [FRONT_BOX, BEHIND_BOX], [0.9, 0.2], [DISC, SQUARE], masks), PIXELS)
    np.testing.assert_equal(*(each.gather([scene], "cpu")[0].to_arrays() for each in (pop, other)))


def test_no_candidates(pop):
    selection, panoptic = select(pop, PIXELS, [], [])
    assert not len(selection.decisions) and not len(panoptic)


def test_degenerate_and_outlying_boxes_are_discarded(pop):
    useless = [[5, 5, 5, 5], [30, 30, 10, 10], [5, 5, 5.2, 60], [200, 0, 230, 30], [-1e30, -1e30, 1e30, 1e30]]
    poor = [[80, 3, 81, 4], [-300, -300, 400, 400], [-20, -20, 2, 2]]
    selection, _ = select(pop, PIXELS, [*useless, *poor, FRONT_BOX], [DISC] * 9, [0.1] * 8 + [0.9])
    assert selection.decisions.tolist() == [0] * 8 + [1]
    assert np.isnan(selection.terms["gain"][:5]).all()
    assert not select(pop, PIXELS, useless, [DISC] * 5, penalty=-100)[0].decisions.any()


def test_an_object_may_leave_the_image(pop):
    selection, _ = select(pop, PIXELS[:, 30:], [FRONT_BOX - [30, 0, 30, 0]], [DISC])
    assert iou(selection.amodal[0], FRONT[:, 30:]) > 0.8


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (1, 3000)])
def test_tiny_images(pop, size):
    boxes = [[0, 0, size[1], size[0]], [0, 0, 1, 1]]
    assert not select(pop, np.zeros((*size, 3), dtype=np.uint8), boxes, [DISC, BAR])[0].decisions.any()


def test_a_4k_image_is_judged_like_a_small_one(pop):
    pixels = np.zeros((2160, 3840, 3), dtype=np.uint8)
    pixels[:1440, :1920] = PIXELS.repeat(20, axis=0).repeat(20, axis=1)
    selection, _ = select(pop, pixels, [20 * BEHIND_BOX, 20 * FRONT_BOX, [0, 0, 3, 3]], [SQUARE, DISC, DISC])
    assert list(selection.amodal) == [1, 0]
    assert selection.amodal[1].area == pytest.approx(400 * FRONT.sum(), rel=0.1)


def test_only_the_best_scores_get_templates(pop):
    few = Pop(pop.settings.model_copy(update={"max_candidates": 1}), RUN)
    selection, _ = select(few, PIXELS, [FRONT_BOX, BEHIND_BOX], [DISC, SQUARE], [0.2, 0.3])
    assert selection.decisions.tolist() == [0, 1]


def test_a_category_that_the_model_lacks_takes_any_template(pop):
    selection, panoptic = select(pop, PIXELS, [FRONT_BOX, BEHIND_BOX], [STAR, SQUARE])
    assert panoptic.category_ids.tolist() == [STAR, SQUARE]
    assert selection.terms["known_category"].tolist() == [False, True]
    assert "lacks star" in pop.notes("any detector")[0]


def test_unsuitable_models_are_refused():
    with pytest.raises(InputError, match="has no pop model"):
        Pop(PopSettings(model="coco-generative"), SHAPES)
    with pytest.raises(InputError, match="knows none of the run's categories"):
        Pop(PopSettings(), RUN)


def test_the_shipped_model_is_small_and_takes_a_disc_for_a_sphere():
    assert sum(file.stat().st_size for file in Path(locate("shapes-pop")).iterdir()) < 1_000_000
    pixels = np.repeat(150 * FRONT[..., None], 3, axis=2).astype(np.uint8)
    selection, _ = select(Pop(PopSettings(), SHAPES), pixels, [FRONT_BOX] * 10, SHAPES.ids)
    assert SHAPES.ids[selection.decisions == 1].tolist() == [SHAPES.named("sphere").id]


def test_a_run_from_a_file_of_boxes(pop, tmp_path):
    source, results = write_pairs(tmp_path / "pairs", count=2), tmp_path / "boxes.json"
    boxes = [
        {"image_id": true["image_id"], "category_id": category, "bbox": true["bbox"], "score": 0.6}
        for true in json.loads(source.read_text())["annotations"]
        for category in (true["category_id"], true["category_id"] % 3 + 1)
    ]
    results.write_text(json.dumps(boxes))
    changes = ["selector.name=pop", f"selector.model={pop.settings.model}", "selector.penalty=30"]
    manifest = job_for(source, tmp_path / "run", *changes, detections=results).run()
    assert [row["decision"] for row in rows(tmp_path / "run", "candidates")] == ["selected", "discarded"] * 4
    assert manifest["amodal"]["iou"] > 0.8 and manifest["amodal"]["order"]["accuracy"] == 1
