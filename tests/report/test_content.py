import json
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lsegment.datasets.base import DatasetSettings
from lsegment.datasets.registry import open_dataset
from lsegment.datasets.segmentation import format_mask, parse_mask
from lsegment.evaluation.pq import count_image
from lsegment.report import gallery
from lsegment.report.exhibit import Shrink
from lsegment.report.folders import write_report
from lsegment.report.page import MAX_BYTES
from lsegment.report.quality import Quality
from lsegment.report.survey import CAUSES, Causes, Survey
from lsegment.report.verdicts import judge
from lsegment.storage.models import locate
from lsegment.storage.runs import RunFolder
from lsegment.structures import Categories, Mask, Panoptic
from tests.report.pages import gallery_of, pictures_in, text_of
from tests.support import CATEGORIES, edit_json, job_for, rows, segment
from tests.toys import DETECTOR, Colours


def test_the_figures_are_those_of_the_run_and_of_its_baseline(data, tmp_path):
    (data.images / "2.png").unlink()
    segment(data, tmp_path / "run", "selector.min_score=0.8", "resources.commit_seconds=1e-9")
    segment(data, tmp_path / "plain")
    categories = Categories.from_coco(CATEGORIES)
    survey = Survey(RunFolder(str(tmp_path / "run")), categories, has_baseline=True, leaders=3)
    quality = Quality(categories, survey.own.total, survey.baseline.total)
    for run, attribute in (("run", "pq"), ("plain", "baseline")):
        table = {
            (r["floor"], r["name"]): r["pq"] for r in pq.read_table(tmp_path / run / "pq.parquet").to_pylist()
        }
        for line in (*quality.groups.values(), *quality.classes):
            assert getattr(line, attribute) == pytest.approx(table[0, line.name])
        by_size = [getattr(line, attribute) for line in quality.sizes]
        assert by_size == pytest.approx([table[floor, "Things"] for floor in (0, 100, 400, 900)])

    def things_pq(row):
        counts = [e for e in row["pq_counts"] if e["floor"] == 0 and e["category_id"] != 201]
        return sum(e["iou"] for e in counts) / sum(e["tp"] + (e["fp"] + e["fn"]) / 2 for e in counts)

    lowest = sorted(things_pq(row) for row in rows(tmp_path / "run") if not row["error"])[:3]
    assert [row["pq"] for row in survey.leaders("worst")] == pytest.approx(lowest)
    assert [(cause.text, cause.images) for cause in survey.failures.commonest_first()] == [
        ("no such file", 1)
    ]


def test_the_most_uncertain_images_come_first(data, tmp_path):
    segment(data, run := tmp_path / "run")
    [part] = (run / "images").iterdir()
    table, values = pq.read_table(part), pa.array([0.1, 0.9, None, 0.5, 0.7, 0.2])
    pq.write_table(table.set_column(table.column_names.index("uncertainty"), "uncertainty", values), part)
    write_report(str(run))
    shown = gallery_of(run)
    [ranked] = (each["images"] for each in shown["rankings"] if each["title"] == "Most uncertain")
    assert [shown["images"][k]["id"] for k in ranked] == ["2", "5", "4", "6", "1"]


def test_failures_are_grouped_by_cause_however_many_there_are():
    messages = [f"/a/{k}.jpg: {k}x9 pixels, but /a/b.json says 5x5" for k in range(1, 9)]
    messages += [f"/a/b.jpg: {'x' * k}" for k in range(1, 100)]
    causes = Causes("error")
    causes.add(pa.table({"file_name": ["name"] * (len(messages) + 1), "error": [*messages, None]}))
    found = causes.commonest_first()
    assert len(found) == CAUSES + 1 and sum(cause.images for cause in found) == len(messages)
    assert (found[1].images, len(found[1].examples)) == (8, 5)


def test_verdicts_add_up_to_pq_counts_with_void_and_crowds():
    rng, categories, seen = np.random.default_rng(0), Categories.from_coco(CATEGORIES), Counter()
    for _ in range(200):
        ids, classes = rng.integers(0, 7, (4, 4)), rng.choice([1, 3], 6)
        truth = Panoptic.from_map(ids, np.arange(1, 7), classes, rng.random(6) < 0.3).without_empty()
        other = np.where(rng.random((4, 4)) < 0.4, rng.integers(0, 7, (4, 4)), ids)
        result = Panoptic.from_map(other, np.arange(1, 7), classes).without_empty()
        of_truth, of_result = (Counter(v.kind for v in each) for each in judge(truth, result))
        counts = count_image(truth, result, categories)[0].sum(axis=0)
        assert [of_result["matched"], of_result["false"], of_truth["missed"]] == counts[1:].tolist()
        seen += of_result
    assert len(seen) == 3


@pytest.mark.parametrize("side", [1, 7, 30, 100])
@pytest.mark.parametrize("share", [0, 0.5, 0.97, 1])
def test_masks_shrink_as_by_nearest_neighbour(side, share):
    mask = Mask.from_array(np.random.default_rng(0).random((31, 45)) < share)
    shrink = Shrink(mask.size, side)
    for each in (mask, Mask.from_counts(mask.counts(), mask.size)):  # The second's runs go on across columns.
        small = parse_mask({"size": shrink.size, "counts": shrink(each)}, shrink.size)
        assert np.array_equal(small.to_array(), mask.resized(shrink.size).to_array())


def test_photos_are_embedded_only_on_request_upright_and_without_exif(data, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    exif = Image.Exif()
    exif.update({274: 6, 315: "a private artist"})
    Image.open(data.images / "1.png").save(photos / "a.jpg", exif=exif, comment="a private comment")
    job_for(photos, run := tmp_path / "run", *DETECTOR).run()
    write_report(str(run))
    assert not pictures_in(run) and "no PQ" in text_of(run)
    write_report(str(run), photos=True)
    [photo] = pictures_in(run)
    assert photo.size == (48, 64) and not photo.getexif() and b"private" not in photo.fp.getvalue()


def test_reconstructions_come_only_with_photos_and_from_the_same_model(data, tmp_path):
    model, run = shutil.copytree(locate("coco-generative"), tmp_path / "model"), tmp_path / "run"
    segment(data, run, "selector.name=mpps", f"selector.model={model}", limit=1)
    examples = open_dataset(str(data.truth), DatasetSettings())
    for folder in (run, model):
        write_report(str(folder), examples=examples)
        assert not pictures_in(folder)
        assert not write_report(str(folder), photos=True, examples=examples).missing
    assert {picture.size for picture in pictures_in(model)} == {(5 * 48, 48)}
    assert [picture.size for picture in pictures_in(run)] == [(64, 48)] + 9 * [(3 * 48, 48)]
    shown = gallery_of(run)
    assert all(each["reason"] for each in shown["images"][0]["candidates"])
    assert set(shown["images"][0]["terms"]) <= set(shown["meanings"])

    edit_json(model / "model.json", lambda manifest: manifest.update(notes=["another"]))
    [missing] = write_report(str(run), photos=True).missing
    assert "model has changed" in missing and len(pictures_in(run)) == 1


def other_photo(data):
    shutil.copy(data.images / "2.png", data.images / "1.png")


def other_truth(data):
    edit_json(data.truth, lambda truth: truth["annotations"][0]["segments_info"][1].update(iscrowd=1))


def other_results(data):
    edit_json(data.results, lambda results: results[0].update(score=0.01))


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda data: None, {"photo", "truth", "result", "mask"}),
        (other_photo, {"truth", "result"}),
        (other_truth, {"photo", "result", "mask"}),
        (other_results, {"photo", "truth", "result"}),
        (lambda data: data.results.unlink(), {"photo", "truth", "result"}),
        (lambda data: shutil.rmtree(data.folder.parent / "run/panoptic"), {"photo", "truth", "mask"}),
    ],
)
def test_what_has_changed_or_gone_is_left_out_and_named(data, tmp_path, change, left):
    segment(data, tmp_path / "run", limit=1)
    change(data)
    missing = write_report(str(tmp_path / "run"), photos=True).missing
    [image] = gallery_of(tmp_path / "run")["images"]
    assert {"photo", "truth", "result", "mask"} & {*image, *image["candidates"][0]} == left
    assert len(missing) == 4 - len(left) and len(image["candidates"]) == 9


def test_masks_come_from_the_cache_from_any_folder_and_never_from_the_detector(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job_for(data.truth, "run", *DETECTOR, "cache_dir=cache", limit=1).run()
    monkeypatch.chdir(data.images)
    monkeypatch.setattr(Colours, "detect", lambda *_: pytest.fail("the detector ran"))
    assert not write_report(str(tmp_path / "run")).missing
    shutil.rmtree(tmp_path / "cache/candidates")
    [missing] = write_report(str(tmp_path / "run")).missing
    assert "the cache has no candidates" in missing


def test_a_4k_image_with_1000_ragged_candidates_keeps_to_its_share_of_the_limit(tmp_path, monkeypatch):
    rng, size = np.random.default_rng(0), (2160, 3840)
    (tmp_path / "images").mkdir()
    noise = Image.fromarray(rng.integers(0, 256, (270, 480, 3), dtype=np.uint8))
    noise.resize(size[::-1], Image.Resampling.NEAREST).save(tmp_path / "images/a.jpg")
    source = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": CATEGORIES}
    (tmp_path / "source.json").write_text(json.dumps(source))
    masks = (
        Mask.from_array(np.repeat(rng.random((50, 120)) < 0.5, 5, 0), size, tuple(rng.integers(0, 1900, 2)))
        for _ in range(1000)
    )
    results = [
        {"image_id": 1, "category_id": 1, "score": rng.uniform(0, 0.55), "segmentation": format_mask(mask)}
        for mask in masks
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    job = job_for(tmp_path / "source.json", run := tmp_path / "run", detections=tmp_path / "results.json")
    job.run()
    monkeypatch.setattr(gallery, "BUDGET", gallery.BUDGET // gallery.SHOWN)
    for photos in (
        False,
        True,
    ):  # The masks do not all fit, until a photo of noise has everything drawn smaller.
        missing = write_report(str(run), photos, job=job).missing
        [image] = gallery_of(run)["images"]
        assert len(text_of(run).encode()) < MAX_BYTES / gallery.SHOWN
        assert (image["grid"][1], len(missing)) == ((400, 0) if photos else (800, 1))
        assert len(image["candidates"]) == 1000 and "result" in image and ("photo" in image) == photos
        assert all("mask" in each for each in image["candidates"] if each["decision"] == "selected")
