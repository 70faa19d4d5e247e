import signal
import sys
import time

import pyarrow as pa
import pytest

from lsegment.errors import InputError, RunError
from lsegment.storage import claim as claims
from lsegment.storage.claim import claimed, refuse_if_claimed
from lsegment.storage.runs import RunFolder
from lsegment.storage.schemas import images_schema
from tests.processes import Started, wait_for
from tests.support import job_for, results_of, snapshot
from tests.toys import Control

RUN = "import sys; from tests.support import job_for; job_for(*sys.argv[1:]).run()"


def is_free(folder):
    try:
        refuse_if_claimed(str(folder))
    except InputError:
        return False
    return True


@pytest.fixture
def control(data, tmp_path):
    control = Control(data)
    job_for(data.truth, tmp_path / "calm", *control.settings).run()
    (control.folder / "calls").unlink()
    control.hold(4)
    return control


def start(data, output, control, *settings):
    settings = [*control.settings, "resources.commit_seconds=1e-9", *settings]
    return Started([sys.executable, "-c", RUN, data.truth, output, *settings], output.with_suffix(".log"))


def test_a_second_run_is_refused_until_the_first_is_dead(data, tmp_path, control):
    with start(data, tmp_path / "run", control, "resources.lease_seconds=3600") as first:
        wait_for(lambda: control.calls(4), first)
        before = snapshot(tmp_path / "run")
        with pytest.raises(InputError, match=f"in use by process {first.pid}"):
            job_for(data.truth, tmp_path / "run", *control.settings, overwrite=True)
        assert snapshot(tmp_path / "run") == before
    control.release(4)
    job = job_for(data.truth, tmp_path / "run", *control.settings)
    assert len(job.backlog) == 3
    job.run()
    assert results_of(tmp_path / "run") == results_of(tmp_path / "calm")


def test_a_paused_run_that_lost_its_claim_stops_and_writes_nothing(data, tmp_path, control):
    with start(data, tmp_path / "run", control, "resources.lease_seconds=0.5") as paused:
        wait_for(lambda: control.calls(4), paused)
        paused.send_signal(signal.SIGSTOP)
        wait_for(lambda: is_free(tmp_path / "run"))
        control.release(4)
        job_for(data.truth, tmp_path / "run", *control.settings).run()
        before = snapshot(tmp_path / "run")
        paused.send_signal(signal.SIGCONT)
        assert "claim is gone" in paused.ends_with(1)
    assert snapshot(tmp_path / "run") == before
    assert results_of(tmp_path / "run") == results_of(tmp_path / "calm")


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_a_claim_from_another_host_holds_until_its_lease_ends(request, tmp_path, monkeypatch, where):
    folder = str(tmp_path) if where == "disk" else request.getfixturevalue("bucket").url + "/run"
    with claimed(folder, 3600) as first:
        monkeypatch.setattr(claims, "_process_space", lambda: "another host")
        with pytest.raises(InputError, match="its claim lapses within 3"):
            refuse_if_claimed(folder)
        now = time.time()
        with monkeypatch.context() as later:
            later.setattr(claims, "time", type("Clock", (), {"time": staticmethod(lambda: now + 3601)}))
            with claimed(folder, 3600) as second:
                assert (first.is_held(), second.is_held()) == (False, True)
        with pytest.raises(RunError, match="claim is gone"):
            first.check()
    assert is_free(folder)


def test_a_living_run_renews_its_claim(tmp_path):
    with claimed(str(tmp_path), 0.3):
        path = tmp_path / ".claims/1"
        first = path.read_text()
        wait_for(lambda: path.read_text() != first)
    assert not list(tmp_path.iterdir())


def test_a_committed_part_is_never_replaced_by_another_runs(tmp_path):
    run, schema = RunFolder(str(tmp_path)), images_schema(False)
    ours, theirs = (pa.Table.from_pylist([{"image_id": k}], schema) for k in (1, 2))
    run.commit(0, ours, None)
    run.commit(0, ours, None)
    with pytest.raises(RunError, match="another run wrote it"):
        run.commit(0, theirs, None)
    assert list(run.rows(["image_id"])) == [{"image_id": 1}]
