"""With the shipped models, on the bundled scenes, which they were not trained on."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from lsegment.cli.demo import SCENES
from lsegment.datasets.scenes.shapes import CATEGORIES
from lsegment.errors import InputError
from lsegment.pipeline.detect import Photo
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.plan import open_source
from lsegment.pipeline.recipe import load_recipe
from lsegment.selection.base import Scene
from lsegment.selection.dsa.selector import Dsa
from lsegment.selection.dsa.settings import DsaSettings
from lsegment.structures import Detections, Mask
from tests.support import rows

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools", "error::RuntimeWarning")


@pytest.fixture(scope="module")
def dsa():
    return Dsa(DsaSettings(), CATEGORIES)


@pytest.fixture(scope="module")
def scenes():
    dataset, index = open_source(str(SCENES), load_recipe("shapes"))
    return [
        (Photo(dataset, record).pixels, dataset.amodal(record, (200, 200))) for record in index.records(6)
    ]


def boxes(size, boxes_xyxy, category_ids, scores=None):
    count, masks = len(boxes_xyxy), tuple(Mask.from_box(box, size) for box in boxes_xyxy)
    scores = np.full(count, 0.8) if scores is None else scores
    return Detections(size, np.array(boxes_xyxy), scores, category_ids, masks, occlusion=np.zeros(count))


def true_boxes(truth, scale=1):
    size = (200 * scale, 200 * scale)
    return boxes(size, [np.multiply(mask.extent, scale) for mask in truth.whole], truth.category_ids)


def run(dsa, pixels, found):
    return dsa.decide(found, dsa.gather([Scene(found, pixels)], "cpu")[0], dsa.settings)


def kept(selection):
    return sorted(selection.category_ids[selection.decisions == 1].tolist())


def test_the_recipe_counts_from_boxes_alone_and_writes_whole_masks_in_order(tmp_path):
    manifest = SegmentJob(str(SCENES), str(tmp_path), load_recipe("shapes", ["cache_dir=null"]), 12).run()
    assert manifest["counting"]["labels"]["accuracy"] >= 11 / 12 and manifest["counts"]["fitted_on"] == 0
    assert manifest["pq"]["Things"]["pq"] > 0.9 > manifest["baseline"]["pq"]["Things"]["pq"]
    assert manifest["amodal"]["iou"] > 0.93 and manifest["amodal"]["order"]["accuracy"] > 0.9
    found = [row for row in rows(tmp_path, "candidates") if row["image_id"] == 1 and row["amodal_rle"]]
    true = [
        a["amodal_segmentation"] for a in json.loads(SCENES.read_text())["annotations"] if a["image_id"] == 1
    ]
    ious = coco_mask.iou(
        [{"size": [200, 200], "counts": row["amodal_rle"]} for row in found], true, [0] * len(true)
    )
    assert ious.max(axis=0).sum() == pytest.approx(rows(tmp_path)[0]["amodal_counts"]["iou"])
    assert sorted(row["occlusion_order"] for row in found) == list(range(len(true)))
    assert all(row["loss_change_selected"] < 0 for row in found)


@pytest.mark.parametrize("k", range(6))
def test_any_wrong_label_loses_to_the_right_one_and_duplicates_go(dsa, scenes, k):
    pixels, truth = scenes[k]
    found = true_boxes(truth)
    labels = found.category_ids.copy()
    labels[0] = (labels[0] + k) % 10 + 1
    assert kept(run(dsa, pixels, replace(found, category_ids=labels))) == sorted(truth.category_ids)
    doubled = boxes(
        found.size, [*found.boxes_xyxy, *found.boxes_xyxy + 2, [0, 0, 30, 30]], [*labels, *labels, 1]
    )
    assert kept(run(dsa, pixels, doubled)) == sorted(truth.category_ids)


def test_without_rivals_a_label_stays_and_suppression_goes_first(scenes):
    pixels, truth = scenes[0]
    found = true_boxes(truth)
    labels = np.append(truth.category_ids[0] % 10 + 1, truth.category_ids[1:])
    twice = boxes(found.size, [*found.boxes_xyxy] * 2, [*labels] * 2, np.repeat([0.9, 0.8], len(found)))
    selection = run(Dsa(DsaSettings(rivals=0, suppression="nms", search="greedy"), CATEGORIES), pixels, twice)
    assert selection.category_ids.tolist() == [*labels] * 2
    assert selection.terms["fits"][: len(found)].all() and not selection.terms["fits"][len(found) :].any()


def test_darker_larger_and_many_coloured_scenes_give_the_same_objects(dsa, scenes):
    pixels, truth = scenes[1]
    coloured = pixels.max(axis=2, keepdims=True) * np.ones(3)
    for mask, colour in zip(truth.visible, np.random.default_rng(0).uniform(0.3, 1, (9, 3)), strict=False):
        coloured[mask.to_array()] *= colour
    large = np.asarray(Image.fromarray(pixels).resize((800, 800), Image.Resampling.BILINEAR))
    for image, scale in ((pixels // 3, 1), (coloured.astype(np.uint8), 1), (large, 4)):
        assert kept(run(dsa, image, true_boxes(truth, scale))) == sorted(truth.category_ids)


def test_a_result_depends_on_its_image_alone_and_a_sweep_makes_no_new_fit(dsa, scenes):
    batch = [Scene(true_boxes(truth), pixels) for pixels, truth in scenes[:2]]
    other = Dsa(DsaSettings(penalty=1e5, sigma=0.5), CATEGORIES)
    [alone], together = other.gather(batch[1:], "cpu"), dsa.gather(batch, "cpu")[1]
    np.testing.assert_equal(alone.to_arrays(), together.to_arrays())
    assert not kept(dsa.decide(batch[1].detections, together, other.settings))
    for drawn in dsa.reconstructions(batch[1], together, "cpu").values():
        on = drawn.as_object.any(axis=2)
        assert np.median(np.abs(drawn.seen[on].astype(int) - drawn.as_object[on])) < 25


def test_awkward_input(dsa):
    odd = [
        [5, 5, 5, 5],
        [0, 0, 40, 0],
        [-30, -30, 10, 10],
        [100, 100, 140, 140],
        [0, 0, 40, 30],
        [-9e3, 0, 9e3, 9],
    ]
    found, black = boxes((30, 40), odd, [1, 2, 3, 4, 99, 5]), np.zeros((30, 40, 3), dtype=np.uint8)
    assert not kept(run(dsa, black, found)) and not kept(run(dsa, black, found[:0]))
    assert not kept(run(dsa, black[:1, :1] + 9, boxes((1, 1), [[0, 0, 1, 1]], [1])))
    noise = np.random.default_rng(0).integers(0, 2, (30, 40, 1), dtype=np.uint8).repeat(3, axis=2) * 255
    noise[:, 20:] = (255, 0, 0)
    assert "black background" in run(dsa, noise, found[:4]).caveat
    with pytest.raises(InputError, match=r"has no decoder model.*kinds=\[decoder\]"):
        Dsa(DsaSettings(model="coco-generative"), CATEGORIES)
