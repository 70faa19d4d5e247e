import json
import shlex
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from lsegment.cli.main import main
from lsegment.errors import InputError
from lsegment.export.job import FORMATS, ExportJob
from lsegment.pipeline.plan import open_source
from lsegment.pipeline.recipe import load_recipe
from tests.manual.pages import blocks
from tests.support import edit_json, job_for, load_ids, rows, segment, snapshot
from tests.toys import DETECTOR


@pytest.fixture
def run(data, tmp_path):
    (data.images / "6.png").write_bytes(b"broken")
    segment(data, tmp_path / "runs/first", "selector.min_score=0.2", "selector.overlap=0.9")
    return tmp_path / "runs/first"


def export(run, name, output=None, **options):
    output = output or run.parent.parent / name
    ExportJob(str(run), name, str(output), **options).run()
    return output


def segments_of(run):
    """Each image's masks and category ids, from the run's COCO panoptic files alone."""
    return {
        entry["image_id"]: [
            (load_ids(run / "panoptic" / entry["file_name"]) == s["id"], s["category_id"])
            for s in entry["segments_info"]
        ]
        for entry in json.loads((run / "panoptic.json").read_text())["annotations"]
    }


def as_set(segments, new_ids=None):
    return {(mask.tobytes(), new_ids[label] if new_ids else label) for mask, label in segments}


def test_coco_files_open_in_pycocotools_and_as_detections(run, data, tmp_path):
    instances = COCO(export(run, "coco") / "instances.json")
    results = export(run, "coco-results") / "results.json"
    assert instances.getImgIds() == [1, 2, 3, 4, 5]
    assert [category["name"] for category in instances.cats.values()] == ["person", "car", "dog"]
    scores = sorted(row["score"] for row in rows(run, "candidates") if row["decision"] == "selected")
    for coco in (instances, instances.loadRes(str(results))):
        assert sorted(each["score"] for each in coco.anns.values()) == scores
        for image_id, segments in segments_of(run).items():
            found = [(coco.annToMask(each) > 0, each["category_id"]) for each in coco.imgToAnns[image_id]]
            assert as_set(found) == as_set(segments[:-1])
    for each in instances.anns.values():
        mask = instances.annToMask(each)
        x0, y0, x1, y1 = Image.fromarray(mask).getbbox()
        assert (each["area"], each["bbox"]) == (mask.sum(), [x0, y0, x1 - x0, y1 - y0])
    job_for(data.truth, tmp_path / "again", "selector.min_score=0", detections=results).run()
    assert [row["segments"] for row in rows(tmp_path / "again")] == [row["segments"] for row in rows(run)]


def test_yolo_reads_back_to_the_same_pixels(run):
    output = export(run, "yolo")
    assert yaml.safe_load((output / "data.yaml").read_text())["names"] == {0: "person", 1: "car", 2: "dog"}
    dataset, index = open_source(str(output), load_recipe())
    expected = segments_of(run)
    assert len(index) == 5
    for record in index.records():
        truth = dataset.truth(record, (48, 64))
        found = [(truth.mask(k).to_array(), label) for k, label in enumerate(truth.category_ids.tolist())]
        assert as_set(found, [1, 3, 18, 201]) == as_set(expected[record.image_id])


@pytest.mark.parametrize(
    ("background", "value", "void"), [(201, 201, 255), (900, 900, 65535), (10**6, 3, 255)]
)
def test_semantic_pngs_hold_the_listed_values(data, tmp_path, background, value, void):
    data.truth.write_text(data.truth.read_text().replace('id": 201', f'id": {background}'))
    segment(data, run := tmp_path / "runs/first", limit=2)
    output = export(run, "semantic")
    listed = json.loads((output / "classes.json").read_text())
    values = {each["id"]: each["value"] for each in listed["classes"]}
    assert (values[background], listed["void"]) == (value, void)
    for image_id, segments in segments_of(run).items():
        expected = sum(mask * values[label] for mask, label in segments)
        assert np.array_equal(Image.open(output / f"semantic/{image_id}.png"), expected)


def test_overlays_change_the_things(run, data):
    drawn = np.asarray(Image.open(export(run, "overlays") / "overlays/1.jpg"), dtype=int)
    change = np.abs(drawn - Image.open(data.images / "1.png")).max(axis=2)
    background = segments_of(run)[1][-1][0]
    assert np.median(change[~background]) > 2 * np.median(change[background])


def test_awkward_file_names_stay_inside_and_apart(data, tmp_path):
    names = [
        "../up.png",
        str(tmp_path / "root.png"),
        "images/a.png",
        "_images/a.png",
        ".b.png",
        "c.depth.png",
    ]
    for k, name in enumerate(names, start=1):
        (data.images / name).parent.mkdir(exist_ok=True)
        (data.images / f"{k}.png").rename(data.images / name)
    edit_json(data.truth, lambda d: [e.update(file_name=n) for e, n in zip(d["images"], names, strict=True)])
    run = tmp_path / "runs/first"
    assert segment(data, run)["counts"]["ok"] == 6
    before = snapshot(tmp_path)
    for name in FORMATS:
        export(run, name, tmp_path / "out" / name)
    dataset, index = open_source(str(tmp_path / "out/yolo"), load_recipe())
    assert [len(dataset.truth(record, (48, 64))) > 1 for record in index.records()] == [True] * 6
    assert len(list((tmp_path / "out/overlays/overlays").rglob("*.jpg"))) == 6
    shutil.rmtree(tmp_path / "out")
    assert snapshot(tmp_path) == before


def test_an_edited_run_cannot_name_a_file_outside(run):
    [part] = (run / "images").iterdir()
    table = pq.read_table(part)
    edited = pa.array(["panoptic/../../first/panoptic/1.png"] * len(table))
    pq.write_table(table.set_column(table.column_names.index("png"), "png", edited), part)
    with pytest.raises(InputError, match="outside its panoptic/"):
        export(run, "semantic")


def test_wrong_calls_change_nothing(run, data, tmp_path):
    (tmp_path / "link").symlink_to(run)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    segment(data, other := tmp_path / "runs/other", limit=1)
    coco = export(run, "coco")
    before = snapshot(tmp_path)
    for arguments, cause in [
        ((run, "voc"), "unknown format 'voc'"),
        ((data.folder, "coco"), "not an lsegment run"),
        ((run, "coco", tmp_path / "mine"), "holds other files"),
        ((run, "coco", tmp_path / "link/coco"), "inside the run"),
        ((run, "yolo", coco), "holds other files"),
        ((other, "coco", coco), "--overwrite"),
    ]:
        with pytest.raises(InputError, match=cause):
            export(*arguments)
    export(run, "coco")
    assert snapshot(tmp_path) == before
    assert COCO(export(other, "coco", overwrite=True) / "instances.json").getImgIds() == [1]


def test_an_export_that_stops_does_not_look_finished(run, data):
    output, photo = export(run, "yolo"), (data.images / "4.png").read_bytes()
    shutil.copy(data.images / "1.png", data.images / "4.png")
    with pytest.raises(InputError, match=r"4\.png: has changed since the run"):
        export(run, "yolo", overwrite=True)
    assert not (output / "data.yaml").exists()
    assert json.loads((output / "export-yolo.json").read_text())["status"] == "running"
    (data.images / "4.png").write_bytes(photo)
    moved = data.images.rename(data.folder / "moved")
    with pytest.raises(InputError, match="give --source or --images"):
        export(run, "yolo")
    assert len(list((export(run, "yolo", images=str(moved)) / "labels").iterdir())) == 5


def test_s3_gives_the_same_files(data, tmp_path, flaky_bucket):
    job_for(data.images, f"{flaky_bucket.url}/run", *DETECTOR, limit=2).run()
    export(f"{flaky_bucket.url}/run", "yolo", f"{flaky_bucket.url}/out")
    local = export(f"{flaky_bucket.url}/run", "yolo", tmp_path / "out")
    for path in snapshot(local):
        stored = flaky_bucket.client.get_object(Bucket=flaky_bucket.name, Key=str(path.relative_to(tmp_path)))
        assert stored["Body"].read() == path.read_bytes()
    assert len(snapshot(local)) == 6


def test_the_page_runs(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line in blocks("export.md", "sh")[0].splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    assert "Left out: 1" in capsys.readouterr().out
    exec(blocks("export.md")[0], names := {})
    people = {f"{i}.png": [mask for mask, label in s if label == 1] for i, s in segments_of(run).items()}
    expected = [(name, len(masks), np.sum(masks) / (48 * 64)) for name, masks in people.items() if masks]
    assert names["crowded"].fetchall() == sorted(expected, key=lambda row: (-row[1], row[0])) != []
