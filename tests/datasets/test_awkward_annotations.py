import json

import pytest

from lsegment.errors import InputError
from lsegment.pipeline.recipe import load_recipe
from tests.datasets.layouts import block, opened, outline, save, segments, write
from tests.support import edit_json, job_for, results_of, rle, rows, segment

LEFT, RIGHT = (0, 0, 10, 10), (20, 0, 30, 10)


def instances(tmp_path, annotations, categories=({"id": 1, "name": "cat"},), ids=(1,)):
    save(tmp_path / "in/images/a.png")
    images = [{"id": i, "file_name": "a.png", "height": 20, "width": 30} for i in ids]
    document = {"images": images, "annotations": annotations, "categories": list(categories)}
    return write(tmp_path / "in/instances.json", document)


def entry(box, image_id=1, category_id=1, **more):
    return {"image_id": image_id, "category_id": category_id, "segmentation": [outline(*box)]} | more


def run(source, tmp_path, results):
    detections = write(tmp_path / "results.json", [{"score": 0.9} | each for each in results])
    return job_for(source, tmp_path / "run", detections=detections).run()


@pytest.mark.parametrize("ids", [("007", "7"), (0, 10**12), (2**70, 1)])
def test_ids_come_out_as_they_went_in(ids, tmp_path):
    categories = [
        {"id": 5, "name": "sky", "isthing": 0},
        {"id": 10**12, "name": "dog"},
        {"id": 0, "name": "cat"},
    ]
    truth = [entry(LEFT, ids[0], 0), entry(RIGHT, ids[1], 10**12)]
    assert run(instances(tmp_path, truth, categories, ids), tmp_path, truth)["pq"]["Things"]["pq"] == 1
    annotations = json.loads((tmp_path / "run/panoptic.json").read_text())["annotations"]
    found = [(a["image_id"], a["segments_info"][0]["category_id"]) for a in annotations]
    assert found == [(ids[0], 0), (ids[1], 10**12)]


def test_smaller_instances_lie_on_top_and_crowds_below(tmp_path):
    crowd = entry(LEFT, iscrowd=1, segmentation={"size": [20, 30], "counts": [0, 100, 500]})
    truth = [entry((0, 0, 2, 2)), entry(LEFT), crowd, entry(LEFT, segmentation=[[1, 1, 5, 5]])]
    dataset, [record] = opened(instances(tmp_path, truth))
    cats = [("cat", 4, False), ("cat", 50, True), ("cat", 96, False)]
    assert segments(dataset, record) == [("background", 450, False), *cats]


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), (False, True), ("false", "True"), (0.0, 1.0), (None, 1)])
def test_flags_and_numbers_in_any_spelling(no, yes, tmp_path):
    categories = [{"id": "1", "name": "cat", "isthing": yes}, {"id": 2.0, "name": "sky", "isthing": no or 0}]
    mask = rle(block(*LEFT)) | {"size": ["20", 30.0]}
    truth = [entry(LEFT, 1.0, "1", iscrowd=no, segmentation=mask), entry(RIGHT, "1", 1.0, iscrowd=yes)]
    dataset, [record] = opened(instances(tmp_path, truth, categories))
    assert [category.isthing for category in dataset.categories] == [True, False]
    assert segments(dataset, record)[1:] == [("cat", 100, False), ("cat", 100, True)]


def test_a_category_id_is_never_rounded(tmp_path):
    with pytest.raises(InputError, match=r"1\.5"):
        opened(instances(tmp_path, [entry(LEFT, category_id=1.5)]))


def test_annotations_of_unlisted_images_are_reported(tmp_path):
    dataset, _ = opened(instances(tmp_path, [entry(LEFT), entry(LEFT, image_id=9)]))
    assert "1 unlisted image" in dataset.notes[0]
    with pytest.raises(InputError, match="no annotation is for a listed image"):
        opened(instances(tmp_path, [entry(LEFT, image_id="001")]))


def test_unusable_results_are_counted_and_the_rest_are_used(tmp_path):
    source = instances(tmp_path, [entry(LEFT)], ids=(1, 2))
    results = [
        entry(LEFT, bbox=[-5, -5, 100, 100]),
        entry(RIGHT, segmentation=rle(block(0, 0, 0, 0))),
        entry(RIGHT, image_id=9),
        entry(RIGHT, category_id=9),
        entry(RIGHT, score=float("nan")),
        entry(RIGHT, score=None),
        entry(RIGHT, score="n/a"),
    ]
    manifest = run(source, tmp_path, results)
    assert manifest["pq"]["All"]["pq"] == 1 and manifest["counts"]["without_candidates"] == 1
    for cause in ("1 for images", "1 of categories", "3 with a score"):
        assert any(cause in note for note in manifest["notes"])
    kept, empty = rows(tmp_path / "run", "candidates")
    assert (kept["bbox"], kept["decision"], empty["decision"]) == ([0, 0, 30, 20], "selected", "discarded")


def test_a_missing_truth_png_is_named_and_the_rest_are_scored(data, tmp_path):
    (data.folder / "panoptic/2.png").unlink()
    manifest = segment(data, tmp_path / "run")
    assert (manifest["counts"]["ok"], manifest["counts"]["scored"]) == (6, 5)
    assert "panoptic/2.png: no such file" in manifest["first_truth_errors"][0]


def test_a_truth_without_stuff_has_no_stuff_pq(tmp_path):
    whole = [entry((0, 0, 30, 20))]
    pq = run(instances(tmp_path, whole), tmp_path, whole)["pq"]
    assert pq["All"]["pq"] == 1 and pq["Stuff"]["n"] == 0 and not pq["Stuff"]["pq"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_from_any_editor(encoding, data, tmp_path):
    edit_json(data.truth, lambda document: document["categories"][0].update(name="piéton"))
    segment(data, tmp_path / "plain")
    for path in (data.truth, data.results):
        text = json.dumps(json.loads(path.read_text()), indent="\t", ensure_ascii=False, sort_keys=True)
        path.write_text(text, encoding=encoding, newline="\r\n")
    segment(data, tmp_path / "saved")
    assert results_of(tmp_path / "saved") == results_of(tmp_path / "plain")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_recipes_from_any_editor(encoding, newline, tmp_path):
    text = "# réglé\nselector:\n  name: heuristic  \ndetector:\n  min_score: 1e-1\n  rename: {no: piéton}\n"
    (tmp_path / "r.yaml").write_text(text, encoding=encoding, newline=newline)
    detector = load_recipe(str(tmp_path / "r.yaml")).detector
    assert (detector.min_score, detector.rename) == (0.1, {"no": "piéton"})


def test_json_edited_by_hand(tmp_path):
    source = instances(tmp_path, [entry(LEFT)], [{"id": 1, "name": "pie\u0301ton"}])
    source.write_text("// checked\n" + source.read_text()[:-1] + ",}")
    assert opened(source)[0].categories.named("Pi\u00e9ton").id == 1
    with pytest.raises(InputError, match="category 1 has no name"):
        opened(instances(tmp_path, [], [{"id": 1, "name": None}]))


def test_a_legacy_code_page_is_not_guessed(tmp_path):
    (tmp_path / "r.yaml").write_text("detector: {things: [piéton]}", encoding="cp1252")
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_recipe(str(tmp_path / "r.yaml"))
