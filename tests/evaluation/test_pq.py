import json
import shutil

import numpy as np
import pytest
from hotcoco.panoptic import pq_compute

from lsegment.errors import InputError
from lsegment.evaluation.panoptic_files import evaluate_files
from lsegment.evaluation.plain_files import plain_counts
from lsegment.evaluation.pq import FLOORS, count_image, summarise
from lsegment.structures import Categories, Category, Panoptic
from tests.support import SAMPLE, edit_json, job_for, load_ids, lsegment, needs_sample, save_ids, segment

CATEGORIES = [{"id": i, "name": f"class {i}", "isthing": int(i < 7)} for i in (0, 2, 5, 7, 8)]


def random_pair(rng):
    """Blocks of a dozen segments and void, and a shifted copy with some labels changed."""
    blocks = rng.integers(0, 12, (4, 5))
    truth = np.repeat(np.repeat(blocks, rng.integers(2, 25, 4), axis=0), rng.integers(2, 25, 5), axis=1)
    prediction = np.roll(truth, rng.integers(0, 4, 2), axis=(0, 1))
    prediction[prediction == rng.integers(12)] = rng.integers(12)
    classes = rng.choice([0, 2, 5, 7, 8], 12)
    crowds = (rng.random(12) < 0.2) & (classes < 7) & [classes[k] not in classes[:k] for k in range(12)]
    relabelled = np.where(rng.random(12) < 0.25, rng.choice([0, 2, 5, 7, 8], 12), classes)
    return (truth, classes, crowds), (prediction, relabelled, np.zeros(12, bool))


def write_file(path, images, floor=0):
    annotations = []
    for number, (id_map, classes, crowds) in enumerate(images):
        small = (np.bincount(id_map.ravel(), minlength=12) < floor) & (classes < 7) & ~crowds
        id_map = np.where(small[id_map], 0, id_map)
        save_ids(path.with_suffix("") / f"{number}.png", id_map * 1000)
        segments = [
            {
                "id": 1000 * k,
                "category_id": int(classes[k]),
                "iscrowd": int(crowds[k]),
                "area": int((id_map == k).sum()),
            }
            for k in np.unique(id_map).tolist()
            if k
        ]
        annotations.append({"image_id": number, "file_name": f"{number}.png", "segments_info": segments})
    listed = [
        {"id": k, "file_name": f"{k}.jpg", "height": len(m), "width": len(m[0])}
        for k, (m, *_) in enumerate(images)
    ]
    path.write_text(json.dumps({"images": listed, "annotations": annotations, "categories": CATEGORIES}))
    return str(path)


def assert_same(ours, theirs):
    for group in ("All", "Things", "Stuff"):
        wanted = {
            key: theirs[group][key] if theirs[group]["n"] or key == "n" else None for key in ours[group]
        }
        assert ours[group] == pytest.approx(wanted, abs=1e-9)
    assert len(ours["per_class"]) == len(theirs["per_class"])
    for category, figures in theirs["per_class"].items():
        wanted = {key: max(figures[key], 0) for key in ("pq", "sq", "rq")}
        assert ours["per_class"][str(category)] == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_pq_is_hotcocos_at_every_floor(seed, tmp_path):
    rng = np.random.default_rng(seed)
    truths, predictions = zip(*(random_pair(rng) for _ in range(8)), strict=True)
    ours = evaluate_files(
        write_file(tmp_path / "p.json", predictions), write_file(tmp_path / "t.json", truths)
    )
    for floor, counts in zip(FLOORS, ours.counts, strict=True):
        files = (
            write_file(tmp_path / f"t{floor}.json", truths, floor),
            write_file(tmp_path / f"p{floor}.json", predictions, floor),
        )
        assert_same(summarise(counts, ours.categories), pq_compute(*files))


def test_an_iou_of_exactly_a_half_is_no_match_and_a_things_only_set_has_no_stuff_pq():
    categories = Categories([Category(1, "a"), Category(2, "b")])
    truth = Panoptic.from_map(np.array([[1, 1, 2, 2]]), np.array([1, 2]), np.array([1, 2]))
    prediction = Panoptic.from_map(np.array([[1, 1, 1, 1]]), np.array([1]), np.array([1]))
    counts = count_image(truth, prediction, categories)[0]
    assert counts.tolist() == [[0, 0, 1, 1], [0, 0, 0, 1]]
    assert summarise(counts, categories)["Stuff"] == {"pq": None, "sq": None, "rq": None, "n": 0}


def expected(name):
    return json.loads((SAMPLE / "expected" / name).read_text())


@needs_sample
@pytest.mark.parametrize(("score", "overlap"), [(0.5, 0.5), (0.8, 0.4)])
def test_the_heuristic_and_evaluate_give_panopticapis_recorded_result(score, overlap, tmp_path):
    truth, recorded = SAMPLE / "val/panoptic.json", expected(f"heuristic-{score}-{overlap}.json")
    settings = (f"selector.min_score={score}", f"selector.overlap={overlap}")
    manifest = job_for(truth, tmp_path, *settings, detections=SAMPLE / "val/detections.json").run()
    assert manifest["pq"]["Things"] == pytest.approx(recorded["Things"], abs=1e-9, rel=0)
    assert_same(
        json.loads(lsegment("evaluate", tmp_path / "panoptic.json", truth, "--json").stdout), recorded
    )


@needs_sample
def test_rolled_truth_gives_panopticapis_recorded_result(tmp_path):
    truth = SAMPLE / "val/coco-panoptic.json"
    shutil.copy(truth, tmp_path / "rolled.json")
    for png in truth.with_suffix("").iterdir():
        save_ids(tmp_path / "rolled" / png.name, np.roll(load_ids(png), 6, axis=1))
    result = evaluate_files(str(tmp_path / "rolled.json"), str(truth))
    assert_same(summarise(result.counts[0], result.categories), expected("rolled-truth.json"))


@needs_sample
def test_real_stuff_is_scored_as_background_when_the_run_has_none(tmp_path):
    truth = SAMPLE / "val/coco-panoptic.json"
    manifest = job_for(truth, tmp_path, detections=SAMPLE / "val/detections.json").run()
    assert manifest["pq"]["Stuff"]["n"] == 1 and manifest["pq"]["Stuff"]["pq"] > 0.6
    assert any("scored as one `background`" in note for note in manifest["notes"])
    result = evaluate_files(str(tmp_path / "panoptic.json"), str(truth))
    assert summarise(result.counts[0], result.categories)["All"] == pytest.approx(manifest["pq"]["All"])
    assert "scored as one `background`" in result.notes[0]


def test_a_failed_image_counts_as_misses_in_the_run_and_in_evaluate(data, tmp_path):
    whole = segment(data, tmp_path / "whole")
    (data.images / "2.png").write_bytes(b"not a picture")
    partial = segment(data, tmp_path / "partial")
    assert partial["pq"]["Stuff"]["rq"] == pytest.approx(5 / 5.5) and whole["pq"]["Stuff"]["rq"] == 1
    result = evaluate_files(str(tmp_path / "partial/panoptic.json"), str(data.truth))
    assert summarise(result.counts[0], result.categories)["All"] == pytest.approx(partial["pq"]["All"])
    assert result.notes == ["1 of 6 images have no prediction; their true segments count as misses."]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d["annotations"][0]["segments_info"].pop(), "in the PNG but not in segments_info"),
        (
            lambda d: d["annotations"][0]["segments_info"].append({"id": 77, "category_id": 1}),
            "not in the PNG",
        ),
        (lambda d: d["annotations"][0]["segments_info"][0].update(category_id=999), "category 999"),
        (lambda d: d["annotations"][0].update(file_name="gone.png"), "gone.png: no such file"),
        (
            lambda d: [a.update(image_id=a["image_id"] + 50) for a in d["annotations"]],
            "no image id in common",
        ),
    ],
)
def test_an_inconsistent_prediction_is_refused_with_the_cause(damage, cause, data, tmp_path):
    segment(data, tmp_path / "run")
    edit_json(tmp_path / "run/panoptic.json", damage)
    with pytest.raises(InputError, match=cause):
        evaluate_files(str(tmp_path / "run/panoptic.json"), str(data.truth))


def first_segments(document):
    return document["annotations"][0]["segments_info"]


@pytest.mark.parametrize(
    ("side", "change", "is_plain"),
    [
        ("t", lambda d: [s.update(area=1) for s in first_segments(d)], True),
        ("t", lambda d: [c.update(isthing=str(c["isthing"])) for c in d["categories"]], True),
        ("t", lambda d: first_segments(d).append({"id": 0, "category_id": 2}), False),
        ("t", lambda d: first_segments(d).clear(), False),
        ("p", lambda d: first_segments(d).append(first_segments(d)[0]), False),
        ("p", lambda d: d["annotations"].pop(), False),
        ("p", lambda d: d["categories"][0].update(name="other"), False),
    ],
)
def test_the_quick_way_agrees_with_the_careful_one_or_stands_aside(side, change, is_plain, tmp_path):
    rng = np.random.default_rng(0)
    truths, predictions = zip(*(random_pair(rng) for _ in range(4)), strict=True)
    paths = write_file(tmp_path / "p.json", predictions), write_file(tmp_path / "t.json", truths)
    edit_json(tmp_path / f"{side}.json", change)
    quick = plain_counts(*paths)
    assert bool(quick) == is_plain
    if quick:
        careful = evaluate_files(*paths)
        assert list(quick[1]) == list(careful.categories) and np.allclose(quick[0], careful.counts[0])
