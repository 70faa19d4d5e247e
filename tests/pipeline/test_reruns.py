import shutil
import subprocess
import sys

import pytest

from lsegment.errors import InputError, RunError
from lsegment.pipeline.preview import preview
from lsegment.report.folders import write_report
from lsegment.storage.latest import move_pointer
from lsegment.storage.runs import RunFolder
from tests.support import ROOT, edit_json, job_for, make_dataset, results_of, rows, segment, snapshot
from tests.toys import DETECTOR, flags

WATCHED = """
import sys
from lsegment.cli.main import main
try:
    main(sys.argv[1:])
finally:
    print("imported:", sorted({"ray", "torch"} & sys.modules.keys()))
"""


def without_ray(data, output, *more):
    call = ["segment", data.truth, "--detections", data.results, "--output", output, *flags(), *more]
    done = subprocess.run([sys.executable, "-c", WATCHED, *call], cwd=ROOT, capture_output=True, text=True)
    assert "imported: []" in done.stdout
    return done


def test_reruns_dry_runs_and_refusals_start_no_ray_and_change_nothing(data, tmp_path):
    segment(data, tmp_path / "run")
    write_report(str(tmp_path / "run"))
    before = snapshot(tmp_path)
    again = without_ray(data, tmp_path / "run", "--set", "resources.batch_size=3")
    assert again.returncode == 0 and "already complete" in again.stdout
    refused = without_ray(data, tmp_path / "run", "--set", "selector.overlap=0.2")
    assert refused.returncode == 2 and "selector.overlap differs" in refused.stderr
    assert len(refused.stderr.splitlines()) == 1
    assert "6 of 6 images would be segmented" in without_ray(data, tmp_path / "new", "--dry-run").stdout
    assert snapshot(tmp_path) == before and not (tmp_path / "new").exists()


def touch_up(data):
    shutil.copy(data.images / "1.png", data.images / "2.png")


def drop_image(data):
    edit_json(data.truth, lambda document: document["images"].pop())


def rescore(data):
    edit_json(data.results, lambda results: results[0].update(score=0.01))


def retouch_truth(data):
    path = data.folder / "panoptic/3.png"
    path.write_bytes(path.read_bytes() + b"\0")


@pytest.mark.parametrize(
    ("change", "cause", "redone"),
    [
        (touch_up, "1 image changed.*2.png", 1),
        (rescore, "1 image changed.*1.png", 1),
        (retouch_truth, "1 image changed.*3.png", 1),
        (drop_image, "1 image no longer in the source.*6.png", 0),
    ],
)
def test_changed_input_is_refused_and_overwrite_redoes_only_that(data, tmp_path, change, cause, redone):
    segment(data, tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("mine")
    change(data)
    with pytest.raises(InputError, match=cause):
        segment(data, tmp_path / "run")
    job = job_for(data.truth, tmp_path / "run", detections=data.results, overwrite=True)
    assert len(job.backlog) == redone
    job.run()
    segment(data, tmp_path / "fresh")
    assert results_of(tmp_path / "run") == results_of(tmp_path / "fresh")
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


def test_overwrite_with_another_call_leaves_nothing_of_the_first(data, tmp_path):
    segment(data, tmp_path / "run")
    for name, overwrite in (("run", True), ("fresh", False)):
        segment(data, tmp_path / name, "selector.min_score=0.9", limit=2, overwrite=overwrite)
    assert results_of(tmp_path / "run") == results_of(tmp_path / "fresh")


def test_failed_images_and_lost_pngs_are_done_again(data, tmp_path):
    segment(data, tmp_path / "calm")
    (data.images / "2.png").rename(tmp_path / "aside")
    (data.images / "3.png").rename(tmp_path / "aside too")
    job = job_for(data.truth, tmp_path / "run", detections=data.results)
    job.run()
    assert [row["image_id"] for row in rows(tmp_path / "run") if row["status"] == "failed"] == [2, 3]
    with pytest.raises(RunError, match="2 images failed, and max_failed allows 1"):
        job.judge()
    (tmp_path / "aside").rename(data.images / "2.png")
    (tmp_path / "aside too").rename(data.images / "3.png")
    (tmp_path / "run/panoptic/5.png").write_bytes(b"")
    job = job_for(data.truth, tmp_path / "run", detections=data.results)
    assert preview(job)[1:3] == [
        "  2 images failed before (such as 2.png)",
        "  1 image lost their PNG (such as 5.png)",
    ]
    job.run()
    assert results_of(tmp_path / "run") == results_of(tmp_path / "calm")


@pytest.mark.parametrize("theirs", ["images/cat.jpg", "run.json", ".work/draft", ".git/config"])
def test_a_folder_that_is_not_a_run_is_never_touched(data, tmp_path, theirs):
    (path := tmp_path / "folder" / theirs).parent.mkdir(parents=True)
    path.write_text('{"status": "complete"}')
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="holds other files"):
        segment(data, tmp_path / "folder", overwrite=True)
    assert snapshot(tmp_path) == before


def test_input_that_overwrite_would_delete_is_refused(data, tmp_path):
    segment(data, tmp_path / "run")
    (tmp_path / "link").symlink_to(tmp_path / "run/panoptic")
    for source, settings in (
        (tmp_path / "link", []),
        (data.truth, [f"dataset.images={tmp_path}/run/panoptic"]),
    ):
        with pytest.raises(InputError, match="is inside the output"):
            job_for(source, tmp_path / "run", *DETECTOR, *settings, overwrite=True)


def test_an_empty_source_is_refused(tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        job_for(tmp_path / "photos", tmp_path / "run", *DETECTOR)


def test_a_signed_url_as_a_file_name_reaches_no_output(data, tmp_path):
    edit_json(data.truth, lambda d: d["images"][1].update(file_name="https://host/2.png?Signature=hush"))
    with pytest.raises(InputError, match="image 2 has a URL") as refusal:
        segment(data, tmp_path / "run")
    assert "hush" not in str(refusal.value) and not (tmp_path / "run").exists()


def test_listings_skip_runs_and_the_cache_inside_the_source(data):
    for night in ("first", "second"):
        job = job_for(data.images, data.images / night, *DETECTOR, f"cache_dir={data.images}/cache")
        assert job.run()["counts"]["images"] == 6


def test_a_rerun_in_which_many_images_fail_again_completes(tmp_path):
    data = make_dataset(tmp_path / "data", count=195, size=(16, 16))
    for number in range(1, 196, 3):
        (data.images / f"{number}.png").write_bytes(b"broken")
    first, second = (segment(data, tmp_path / "run") for _ in range(2))
    assert first["counts"] == second["counts"] and second["counts"]["failed"] == 65


def test_a_lost_panoptic_file_is_written_again(data, tmp_path):
    segment(data, tmp_path / "run")
    before = (tmp_path / "run/panoptic.json").read_text()
    (tmp_path / "run/panoptic.json").unlink()
    segment(data, tmp_path / "run")
    assert (tmp_path / "run/panoptic.json").read_text() == before


def test_a_rolled_back_run_that_is_redone_meets_the_gate_again(data, tmp_path):
    def night(name, **options):
        job = job_for(
            data.truth, tmp_path / name, f"gate.latest={tmp_path}/latest", detections=data.results, **options
        )
        job.run()
        return job.judge()

    night("a")
    night("b")
    move_pointer(str(tmp_path / "latest"), RunFolder(str(tmp_path / "a")))
    with pytest.raises(RunError, match="number of images went from 6 to 1"):
        night("trial", limit=1)
    data.results.write_text("[]")
    with pytest.raises(RunError, match="PQ fell"):
        night("b", overwrite=True)
