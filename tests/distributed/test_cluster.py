"""Ray's multi-node test cluster, with token authentication: a head with one CPU, and workers as needed."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.processes import Started, free_port, wait_for, with_tmpfs
from tests.servers import KEY, SECRET, aws_settings, leaks, use_only
from tests.support import ROOT, command, job_for, lsegment, make_dataset, results_of, rows
from tests.toys import DETECTOR, Control, flags

pytestmark = pytest.mark.ray
RAY = str(Path(sys.executable).with_name("ray"))


@pytest.fixture(scope="module")
def cluster(ray_folder, s3_endpoint):
    with pytest.MonkeyPatch.context() as patch:
        use_only(aws_settings(s3_endpoint), patch)
        patch.setenv("RAY_AUTH_TOKEN", uuid.uuid4().hex)
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        from ray.cluster_utils import Cluster

        made = Cluster()
        ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
        made.add_node(num_cpus=1, include_dashboard=True, **ports)
        patch.setenv("RAY_ADDRESS", made.address)
        yield made
        made.shutdown()


@contextmanager
def worker_node(cluster, cpus=1):
    node = cluster.add_node(num_cpus=cpus)
    try:
        yield node
    finally:
        if node in cluster.worker_nodes:
            cluster.remove_node(node, allow_graceful=False)


def job(cluster, verb, *arguments):
    return [RAY, "job", verb, "--address", f"http://{cluster.webui_url}", *map(str, arguments)]


@pytest.fixture
def checkout(tmp_path):
    """What a user would upload as the job's working folder."""
    for name in ("jobs", "lsegment", "pipelines"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name, ignore=shutil.ignore_patterns("weights"))
    return tmp_path / "checkout"


@contextmanager
def submit(cluster, checkout, *arguments):
    name, script = uuid.uuid4().hex, ["python", "jobs/segment_dataset.py", *arguments]
    call = job(cluster, "submit", "--submission-id", name, "--working-dir", checkout, "--", *script)
    with Started(call, checkout.parent / f"{name}.log") as started:
        started.name = name
        try:
            yield started
        finally:
            if started.poll() is None:  # Left running, it would keep the cluster from the next test.
                subprocess.run(job(cluster, "stop", name), capture_output=True)


def nodes(control):
    return {call["node"] for call in control.calls()}


def test_a_job_from_s3_to_s3_on_two_nodes_is_stopped_resumed_and_equals_the_local_run(
    cluster, bucket, checkout, tmp_path, ray_folder
):
    data = make_dataset(tmp_path / "data", count=16)
    control = Control(data)
    settings = flags(*control.settings, "resources.batch_size=1", "resources.commit_seconds=3600")
    call = [bucket.upload(data.folder, "data") + "/panoptic.json", "--output", f"{bucket.url}/run", *settings]
    control.hold(*range(1, 17))
    with worker_node(cluster):
        with submit(cluster, checkout, *call) as first:
            wait_for(lambda: len(nodes(control)) == 2, first)
            control.release(*range(1, 16))
            wait_for(lambda: len(bucket.names("run/panoptic/")) >= 13, first)
            assert not bucket.names("run/images/")
            subprocess.run(job(cluster, "stop", first.name), check=True, capture_output=True)
            first.wait(120)
        assert bucket.names("run/images/"), first.output()
        control.release(16)
        with submit(cluster, checkout, *call) as second:
            assert "from before" in second.ends_with(0)
    job_for(data.truth, tmp_path / "local", *control.settings).run()
    assert results_of(bucket.download("run", tmp_path / "copy")) == results_of(tmp_path / "local")
    assert not leaks(tmp_path / "copy", ray_folder)
    assert not [word for word in (KEY, SECRET) if word in first.output() + second.output()]


def test_output_in_the_jobs_working_folder_is_refused(cluster, checkout, data):
    with submit(cluster, checkout, data.truth, "--output", "runs/tonight", *flags(*DETECTOR)) as refused:
        assert "inside the job's temporary working folder" in refused.ends_with(1)


def test_the_pool_grows_and_outlives_a_killed_actor_a_killed_node_and_an_image_that_crashes_it(
    cluster, tmp_path
):
    data = make_dataset(tmp_path / "data", count=24)
    control, everything = Control(data), range(1, 25)
    control.hold(*everything)
    control.crash(20)
    call = command("segment", data.truth, "--output", tmp_path / "run", *flags(*control.settings))
    with Started(call, tmp_path / "log") as run:
        [first] = wait_for(control.calls, run)
        assert "detect and select: 1 x" in run.output()
        with worker_node(cluster, cpus=2) as node:
            wait_for(lambda: node.node_id in nodes(control), run)
            os.kill(first["pid"], signal.SIGKILL)
        control.release(*everything)
        assert "23 ok, 1 failed" in run.ends_with(0) and "raylet" not in run.output()
    [failed] = [row for row in rows(tmp_path / "run") if row["error"]]
    assert failed["image_id"] == 20 and "its detect worker died 2 times" in failed["error"]
    (control.folder / f"crash-{control.tags[20]}").unlink()
    for name in ("run", "calm"):
        job_for(data.truth, tmp_path / name, *control.settings).run()
    assert results_of(tmp_path / "run") == results_of(tmp_path / "calm")


def test_a_stalled_run_fails_and_names_the_image(cluster, data, tmp_path):
    control = Control(data)
    control.hold(1)
    settings = flags(*control.settings, "resources.stall_seconds=12")
    done = lsegment("segment", data.images / "1.png", "--output", tmp_path / "run", *settings)
    assert done.returncode == 1 and "stalled for 12 s" in done.stderr
    cause = f"detect is on the batch that starts with {data.images}/1.png"
    assert cause in done.stderr or (not control.calls() and "no worker could start" in done.stderr)


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        (["resources.detect_workers=9"], 2, "would need 7 CPUs, but Ray can have at most 1"),
        (["device=cuda", "resources.gpu_wait_seconds=1"], 1, "no GPU worker joined in 1 s"),
    ],
)
def test_resources_that_the_cluster_lacks_fail_with_the_cause(
    cluster, data, tmp_path, settings, status, cause
):
    done = lsegment("segment", data.truth, "--output", tmp_path / "run", *flags(*DETECTOR, *settings))
    assert done.returncode == status and cause in done.stderr
    assert not list((tmp_path / "run").iterdir())


def test_a_disk_that_the_nodes_do_not_share_is_refused(cluster, data, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    call = [
        *with_tmpfs(disk, "1m"),
        *command("segment", data.truth, "--output", disk / "run", *flags(*DETECTOR)),
    ]
    with worker_node(cluster), Started(call, tmp_path / "log") as run:
        assert "does not see it; use a disk that the nodes share" in run.ends_with(2)
