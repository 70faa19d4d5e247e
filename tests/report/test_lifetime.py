"""When a page is written, kept and removed."""

import subprocess
import sys

import numpy as np
import pytest

from lsegment.cli.main import main
from lsegment.errors import RunError
from lsegment.report import page
from lsegment.report.folders import ensure_report, write_report
from lsegment.storage import files
from lsegment.storage.models import ModelFolder
from tests.report.pages import gallery_of, pictures_in, text_of
from tests.support import ROOT, segment, snapshot
from tests.toys import flags

WATCHED = """
import sys
from lsegment.cli.main import main
try:
    main(sys.argv[1:])
finally:
    print("imported:", sorted({"ray", "torch", "matplotlib"} & sys.modules.keys()))
"""


def status_of(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, arguments)))
    return ending.value.code


def again(data, run, *more):
    return status_of("segment", data.truth, "--detections", data.results, "--output", run, *flags(), *more)


def test_the_command_imports_nothing_heavy(data, tmp_path):
    segment(data, tmp_path / "run")
    call = [sys.executable, "-c", WATCHED, "report", tmp_path / "run"]
    done = subprocess.run(call, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"Report: {tmp_path}/run/report.html", "imported: []"]


def test_a_rerun_writes_a_missing_page_and_keeps_one_with_photos(data, tmp_path):
    segment(data, run := tmp_path / "run")
    assert again(data, run) == 0 and not pictures_in(run)
    ensure_report(str(run), photos=True)
    before = snapshot(run)
    assert again(data, run) == 0 and snapshot(run) == before and pictures_in(run)


def test_a_run_that_changes_loses_its_page(data, tmp_path):
    (data.images / "2.png").unlink()
    segment(data, run := tmp_path / "run")
    for settings in ([], ["selector.min_score=0.9"]):
        write_report(str(run))
        segment(data, run, *settings, overwrite=True)
        assert not (run / "report.html").exists()


def test_a_page_that_a_run_overtakes_is_not_left(data, tmp_path, monkeypatch):
    segment(data, run := tmp_path / "run")
    monkeypatch.setattr(
        page, "render", lambda *_, **__: bytes(not segment(data, run, limit=1, overwrite=True))
    )
    with pytest.raises(RunError, match="changed it just now"):
        write_report(str(run))
    assert not (run / "report.html").exists()


def test_a_model_that_is_trained_again_gets_a_new_page(tmp_path):
    for note in ("the first fit", "the second fit"):
        ModelFolder.write(str(tmp_path), "selector", {"notes": [note]}, {"weights": {"w": np.zeros(1)}})
        ensure_report(str(tmp_path))
        assert note in text_of(tmp_path)


def test_a_failed_page_is_a_note_and_the_gate_still_passes(data, tmp_path, capsys):
    segment(data, run := tmp_path / "run")
    (run / "report.html").mkdir()
    assert again(data, run, "--set", f"gate.latest={tmp_path}/latest") == 0
    assert "The report could not be written" in capsys.readouterr().out
    assert status_of("report", tmp_path / "latest", "--photos", "--output", tmp_path / "report.html") == 0
    assert len(pictures_in(tmp_path)) == 6


def test_a_run_in_which_every_image_failed_has_a_page(data, tmp_path):
    for image in data.images.iterdir():
        image.write_bytes(b"")
    segment(data, tmp_path / "run")
    write_report(str(tmp_path / "run"))
    assert "<b>6</b> the file is empty" in text_of(tmp_path / "run")


def test_wrong_calls_are_refused(data, tmp_path):
    segment(data, run := tmp_path / "run", limit=1)
    (data.images / "summary.json").write_text("[]")
    before = snapshot(tmp_path)
    for call in (
        [tmp_path / "absent"],
        [data.folder],
        [data.images],
        [data.truth],
        [run, "--output", run / "run.json"],
        [run, "--photos", "--source", data.truth],
    ):
        assert status_of("report", *call) == 2
    assert snapshot(tmp_path) == before


def test_a_run_on_s3(data, tmp_path, flaky_bucket):
    segment(data, run := f"{flaky_bucket.url}/run", "resources.commit_seconds=1e-9", limit=2)
    assert ensure_report(run, photos=True) == f"Report: {run}/report.html"
    (tmp_path / "report.html").write_bytes(files.read_bytes(f"{run}/report.html"))
    assert [image["missing"] for image in gallery_of(tmp_path)["images"]] == [[], []]
    flaky_bucket.faults.requests.clear()
    ensure_report(run)
    assert {method for method, _ in flaky_bucket.faults.requests} <= {"GET", "HEAD"}
