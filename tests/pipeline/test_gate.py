import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lsegment.errors import InputError, RunError
from tests.support import edit_json, job_for, lsegment, make_dataset, results_of, rows, snapshot
from tests.toys import DETECTOR, flags


@pytest.fixture
def night(data, tmp_path):
    def run(name, *settings, source=data.truth, **options):
        job = job_for(
            source, tmp_path / name, *DETECTOR, f"gate.latest={tmp_path}/latest", *settings, **options
        )
        job.run()
        return job.judge()

    return run


def latest(tmp_path):
    return Path((tmp_path / "latest").read_text().strip())


def test_a_reader_of_latest_sees_only_whole_runs_through_upgrade_failed_gate_and_rollback(
    night, data, tmp_path
):
    night("monday")
    seen, stop = set(), threading.Event()

    def follow():
        while not stop.wait(0.002):
            run = latest(tmp_path)
            assert json.loads((run / "run.json").read_text())["status"] == "complete"
            found = results_of(run)
            assert (len(found["images"]), len(found["pngs"])) == (6, 6)
            seen.add(run.name)

    def until_seen(name):
        seen.clear()
        while name not in seen:
            assert not reader.done(), reader.exception()
            stop.wait(0.01)

    upgraded, broken = "detector.options.tolerance=22", "detector.options.tolerance=8"
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(follow)
        try:
            assert night("tuesday", upgraded)[0] == f"Passed the gate against {tmp_path}/monday."
            until_seen("tuesday")
            with pytest.raises(RunError, match="PQ fell from"):
                night("wednesday", broken)
            settings = flags(*DETECTOR, broken, f"gate.latest={tmp_path}/latest")
            again = lsegment("segment", data.truth, "--output", tmp_path / "wednesday", *settings)
            assert again.returncode == 1 and "the gate against" in again.stderr
            assert latest(tmp_path).name == "tuesday" and "wednesday" not in seen
            assert lsegment("promote", tmp_path / "monday", tmp_path / "latest").returncode == 0
            until_seen("monday")
        finally:
            stop.set()
        reader.result()
    before = snapshot(tmp_path)
    assert "stays there" in night("tuesday", upgraded)[0]
    assert snapshot(tmp_path) == before


def test_a_late_rerun_of_an_earlier_night_does_not_move_latest_back(night, data, tmp_path):
    job_for(data.truth, tmp_path / "monday", *DETECTOR).run()
    night("tuesday")
    assert "started later" in night("monday")[-1]
    assert latest(tmp_path).name == "tuesday"


def test_the_run_that_latest_names_is_never_changed(data, tmp_path):
    (data.images / "2.png").rename(tmp_path / "aside")
    job_for(data.truth, tmp_path / "run", *DETECTOR).run()
    assert lsegment("promote", tmp_path / "run", tmp_path / "latest").returncode == 0
    (tmp_path / "aside").rename(data.images / "2.png")
    before = snapshot(tmp_path)
    job_for(data.truth, tmp_path / "run", *DETECTOR).run()
    with pytest.raises(InputError, match="`latest` points at this run"):
        job_for(data.truth, tmp_path / "run", *DETECTOR, "seed=1", overwrite=True)
    assert snapshot(tmp_path) == before and rows(tmp_path / "run")[1]["status"] == "failed"


def test_latest_does_not_move_when_too_many_images_failed(night, data, tmp_path):
    for name in ("1.png", "2.png"):
        (data.images / name).unlink()
    with pytest.raises(RunError, match="max_failed"):
        night("monday")
    assert not (tmp_path / "latest").exists()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("gate.latest={}/data/detections.json", "not a `latest` pointer"),
        ("gate.latest={}/run/latest", "inside the run"),
        ("gate.latest={}/runtime_resources/working_dir_files/x/latest", "temporary working folder"),
        ("gate.against={}/absent", "not an lsegment run"),
    ],
)
def test_a_wrong_gate_is_refused_before_any_work(data, tmp_path, setting, cause):
    with pytest.raises(InputError, match=cause):
        job_for(data.truth, tmp_path / "run", *DETECTOR, setting.format(tmp_path))


def test_without_truth_the_gate_goes_by_counts(tmp_path):
    def run(name, change_results=None, seed=0, limit=None):
        data = make_dataset(tmp_path / f"{name} data", count=60, size=(24, 32), seed=seed)
        edit_json(data.truth, lambda document: document.pop("annotations"))
        edit_json(data.results, change_results or list)
        gate = [f"gate.against={tmp_path}/baseline"] * (name != "baseline")
        job = job_for(data.truth, tmp_path / name, *gate, detections=data.results, limit=limit)
        job.run()
        return job.judge()

    run("baseline")
    assert run("other photos", seed=1) == [f"Passed the gate against {tmp_path}/baseline."]
    with pytest.raises(RunError, match="the number of images went from 60 to 30"):
        run("half", limit=30)
    with pytest.raises(RunError, match=r"images with no candidate rose from 0\.0% to 20\.0%"):
        run("truncated", lambda results: results.__delitem__(slice(len(results) * 4 // 5, None)))
    with pytest.raises(RunError, match="dog has 0 segments"):
        run(
            "relabelled", lambda results: [r.update(category_id=3) for r in results if r["category_id"] == 18]
        )
