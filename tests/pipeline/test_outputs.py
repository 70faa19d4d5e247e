import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from lsegment.selection.registry import SELECTORS
from tests.support import as_shapes, edit_json, job_for, load_ids, rows, segment


@pytest.mark.parametrize("selector", SELECTORS)
def test_the_pngs_the_json_and_the_tables_tell_one_story(selector, data, tmp_path):
    if selector in ("dsa", "pop"):
        as_shapes(data)
    edit_json(
        data.results, lambda results: results.__delitem__(slice(0, 9))
    )  # The first image has no candidate.
    (data.images / "2.png").unlink()
    run = tmp_path / "run"
    manifest = segment(data, run, f"selector.name={selector}")
    images, candidates = rows(run), rows(run, "candidates")
    assert [row["status"] for row in images] == ["ok", "failed", "ok", "ok", "ok", "ok"]
    assert images[1]["error"] == f"{data.images}/2.png: no such file"
    assert len(candidates) == 4 * 9 == manifest["counts"]["candidates"]

    annotations = json.loads((run / "panoptic.json").read_text())["annotations"]
    assert [annotation["image_id"] for annotation in annotations] == [1, 3, 4, 5, 6]
    for annotation in annotations:
        id_map = load_ids(run / "panoptic" / annotation["file_name"])
        assert set(np.unique(id_map)) == {each["id"] for each in annotation["segments_info"]}
        for each in annotation["segments_info"]:
            y, x = np.nonzero(id_map == each["id"])
            assert (each["area"], each["bbox"]) == (len(x), [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1])
        own = [row for row in candidates if row["image_id"] == annotation["image_id"]]
        assert all((row["decision"] == "selected") == (row["segment_id"] is not None) for row in own)
        kept = {
            (row["segment_id"], row["category_id"], row["visible_area"]) for row in own if row["segment_id"]
        }
        things = [each for each in annotation["segments_info"] if each["category_id"] != 201]
        assert kept == {(each["id"], each["category_id"], each["area"]) for each in things}

    table = {(row["floor"], row["name"]): row for row in pq.read_table(run / "pq.parquet").to_pylist()}
    assert {floor for floor, _ in table} == {0, 100, 400, 900}
    assert table[0, "Things"]["pq"] == manifest["pq"]["Things"]["pq"] > 0
    counted = [entry for row in images for entry in row["pq_counts"] if entry["floor"] == 100]
    assert [table[100, "All"][key] for key in ("tp", "fp", "fn")] == [
        sum(e[key] for e in counted) for key in ("tp", "fp", "fn")
    ]


def test_the_summary_counts_images_that_the_selector_judged_by_score_alone(data, tmp_path):
    manifest = segment(data, tmp_path / "run", "selector.name=posterior")
    [(caveat, images)] = manifest["caveats"].items()
    assert "judged by score alone" in caveat and images == 6


def test_posterior_fails_images_whose_scores_are_percentages(data, tmp_path):
    edit_json(data.results, lambda results: [r.update(score=100 * r["score"]) for r in results])
    manifest = segment(data, tmp_path / "run", "selector.name=posterior")
    assert manifest["counts"]["failed"] == 6 and "scores between 0 and 1" in manifest["first_errors"][0]


def test_an_image_with_bad_candidates_counts_as_misses_though_its_truth_states_no_size(data, tmp_path):
    instances = [{**r, "id": k} for k, r in enumerate(json.loads(data.results.read_text())[::9])]
    edit_json(data.truth, lambda truth: truth.update(annotations=instances))
    edit_json(data.truth, lambda truth: [image.update(height=None, width=None) for image in truth["images"]])
    edit_json(data.results, lambda results: results[0]["segmentation"].update(size=[5, 5]))
    assert segment(data, tmp_path / "run")["counts"]["scored"] == 6
    first = rows(tmp_path / "run")[0]
    assert first["status"] == "failed" and sum(e["fn"] for e in first["pq_counts"] if e["floor"] == 0) == 2


def test_a_name_means_the_category_that_annotations_use(data, tmp_path):
    edit_json(data.truth, lambda truth: truth["categories"].insert(0, {"id": 0, "name": "car", "isthing": 1}))
    plan = job_for(data.truth, tmp_path / "run", detections=data.results).plan
    assert plan.categories.named("car").id == 3
