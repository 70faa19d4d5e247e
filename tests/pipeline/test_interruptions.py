import json
import shutil
import subprocess
import sys

import pytest

from lsegment.errors import RunError
from lsegment.report.folders import write_report
from tests.processes import with_tmpfs
from tests.support import ROOT, job_for, make_dataset, results_of, rows, segment
from tests.toys import DETECTOR

EAGER = "resources.commit_seconds=1e-9"


@pytest.mark.parametrize("before", ["nothing", "another call", "a failed image"])
def test_after_kill_9_at_any_moment_the_same_call_gives_the_undisturbed_result(tmp_path, before):
    data, start = make_dataset(tmp_path / "data", count=3), tmp_path / "start"
    start.mkdir()
    segment(data, tmp_path / "calm")
    wholes = [results_of(tmp_path / "calm")]
    if before == "another call":
        segment(data, start / "run", "selector.min_score=0.9")
    elif before == "a failed image":
        (data.images / "2.png").rename(tmp_path / "aside")
        segment(data, start / "run")
        (tmp_path / "aside").rename(data.images / "2.png")
    if before != "nothing":
        wholes.append(results_of(start / "run"))
        assert wholes[0] != wholes[1]
        write_report(str(start / "run"))

    settings = [f"detections={data.results}", EAGER, "gate.latest='{}/latest'"]
    script = [sys.executable, "-m", "tests.pipeline.kill_everywhere", start, data.truth, "{}/run", *settings]
    subprocess.run(script, cwd=ROOT, check=True, timeout=240)
    copies = list(tmp_path.glob("start-*"))
    assert len(copies) > 15
    for copy in copies:
        run, manifest = copy / "run", copy / "run/run.json"
        if (copy / "latest").exists() or (
            manifest.exists() and json.loads(manifest.read_text())["status"] == "complete"
        ):
            assert results_of(run) in wholes, copy
            assert not (run / "report.html").exists() or results_of(run) == wholes[1], copy
        job = job_for(
            data.truth, run, *(each.format(copy) for each in settings), overwrite=before == "another call"
        )
        job.run()
        job.judge()
        assert results_of(run) == wholes[0] and not (run / "report.html").exists(), copy
        assert (copy / "latest").read_text() == f"{run}\n"


FILL = """
import pathlib, shutil, sys
from tests.support import Data, segment

disk, data, kept = map(pathlib.Path, sys.argv[1:])
for pages in range(0, 60, 3):
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 4096 * pages))
    try:
        segment(Data(data), disk / "run", "resources.commit_seconds=1e-9")
    except OSError as error:
        print(error)
    (disk / "ballast").unlink()
    segment(Data(data), disk / "run")
    shutil.move(disk / "run", kept / str(pages))
"""


def test_a_full_disk_stops_the_run_and_the_next_one_finishes_it(data, tmp_path):
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir(), kept.mkdir()
    script = [*with_tmpfs(disk, "1m"), sys.executable, "-c", FILL, disk, data.folder, kept]
    done = subprocess.run(script, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    errors = done.stdout.splitlines()
    assert len(errors) > 8 and all(f"No space left on device: '{disk}/run" in error for error in errors)
    segment(data, tmp_path / "calm")
    for run in kept.iterdir():
        assert results_of(run) == results_of(tmp_path / "calm")


def test_a_systematic_failure_stops_the_run_early(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for k in range(500):
        (photos / f"{k}.jpg").write_text("<html>404</html>")
    with pytest.raises(RunError, match=r"stopped early: .* not a PNG, JPEG"):
        job_for(photos, tmp_path / "run", *DETECTOR).run()
    assert len(rows(tmp_path / "run")) <= 64


def test_a_batch_that_runs_out_of_memory_is_halved(data, tmp_path):
    def detect(fits):
        job = job_for(data.truth, tmp_path / "run", *DETECTOR, f"detector.options.fits={fits}")
        return job.detect(list(job.backlog.items()))

    def found(items):
        return [(item.record.image_id, item.error, item.detections.areas.tolist()) for item in items]

    assert found(detect(fits=2)) == found(detect(fits=6))
    assert all("OutOfMemoryError: CUDA out of memory" in item.error for item in detect(fits=0))


def test_a_name_that_no_png_can_have_fails_alone(data, tmp_path):
    for name in ("a.jpg", "a.png/inside.png"):
        (data.images / name).parent.mkdir(exist_ok=True)
        shutil.copy(data.images / "1.png", data.images / name)
    manifest = job_for(data.images, tmp_path / "run", *DETECTOR).run()
    assert manifest["counts"]["ok"] >= 7 and manifest["counts"]["images"] == 8
    assert all("its PNG cannot have that name" in error for error in manifest["first_errors"])
