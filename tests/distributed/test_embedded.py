"""The Ray that the command starts for itself."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.processes import MACHINE_ADDRESS, Started, free_port, is_gone, listening, private_network, wait_for
from tests.servers import Bucket, aws_settings, leaks, seaweedfs, use_only
from tests.support import command, job_for, lsegment, make_dataset, results_of, rows
from tests.toys import DETECTOR, Control, flags

LOOPBACK = ("127.0.0.1", "::1")


def exposed(process):
    sockets = listening(process)
    assert any("gcs_server" in name for name, _ in sockets)
    return [(name, address) for name, address in sockets if address not in LOOPBACK]


def read_all(terminal):
    shown = b""
    with suppress(OSError):
        while chunk := os.read(terminal, 65536):
            shown += chunk
    return shown.decode()


@pytest.mark.ray
def test_on_a_terminal_mpps_shows_one_bar_listens_on_loopback_and_equals_the_in_process_run(data, tmp_path):
    control = Control(data)
    settings = [*control.settings, "selector.name=mpps", "device=cpu", "resources.select_workers=1"]
    control.hold(6)
    terminal, other_end = pty.openpty()
    call = command("segment", data.truth, "--output", tmp_path / "ray", *flags(*settings))
    env = {"TERM": "xterm", "COLUMNS": "200"}
    with ThreadPoolExecutor(1) as pool, private_network():
        left_alone = [sys.executable, "-c", "import ray; print(ray.util.get_node_ip_address())"]
        assert subprocess.check_output(left_alone, text=True).strip() == MACHINE_ADDRESS
        with Started(call, tmp_path / "log", env, stdout=other_end, stderr=other_end) as run:
            os.close(other_end)
            shown = pool.submit(read_all, terminal)
            wait_for(lambda: control.calls(6), run)
            assert exposed(run) == []
            control.release(6)
            assert run.wait(240) == 0, shown.result()
    os.close(terminal)
    lines = [line.strip() for line in re.split("[\r\n]", re.sub(r"\x1b\[[0-9;?]*\w", "", shown.result()))]
    bars = [line for line in lines if "━" in line]
    assert any("6/6" in line for line in bars) and all(
        line.startswith(("starting", "segmenting")) for line in bars
    )
    assert "\x1b[1A\x1b[2K\x1b[1A" not in shown.result()  # A display of several lines is erased like this.
    said = [line for line in lines if line and line not in bars]
    assert (
        said[0].startswith("Device: cpu (detect: ")
        and said[1].startswith("Segmented 6 images")
        and len(said) < 14
    )
    assert not [line for line in said if re.search(r"INFO|WARN|ERROR|pid=|site-packages|Dataset", line)]
    job_for(data.truth, tmp_path / "here", *settings).run()
    assert results_of(tmp_path / "ray") == results_of(tmp_path / "here")


@pytest.mark.ray
def test_a_long_list_reaches_the_workers_by_way_of_s3(tmp_path, bucket):
    from lsegment.distributed.graph import SHORT_LIST

    data = make_dataset(tmp_path / "data", count=SHORT_LIST + 1)
    settings = [*DETECTOR, "selector=heuristic", "cache_dir=null"]
    lsegment("segment", data.truth, "--output", f"{bucket.url}/run", *flags(*settings)).check_returncode()
    job_for(data.truth, tmp_path / "here", *settings).run()
    assert results_of(bucket.download("run", tmp_path / "copy")) == results_of(tmp_path / "here")


@pytest.mark.ray
def test_on_one_core_a_run_survives_kill_9_and_ctrl_c(tmp_path):
    data, output = make_dataset(tmp_path / "data", count=16), tmp_path / "run"
    control, core = Control(data), str(min(os.sched_getaffinity(0)))

    def start(*settings):
        settings = flags(*control.settings, "resources.batch_size=1", *settings)
        call = ["taskset", "-c", core, *command("segment", data.truth, "--output", output, *settings)]
        return Started(call, tmp_path / "log", {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'})

    control.hold(4, 16)
    with start("resources.commit_seconds=1e-9") as run:
        wait_for(lambda: control.calls(4) and list(output.glob("images/part-*")), run)
        assert "detect and select: 1 x 1 thread" in run.output()
        tree = run.tree()
        # Ray's two agents do no work, and take a minute to notice.
        agents = [process for process in tree if "Agent" in " ".join(process.cmdline())]
        run.kill()
        wait_for(lambda: all(is_gone(process) for process in tree if process not in agents))
        for agent in agents:
            with suppress(psutil.NoSuchProcess):
                agent.kill()
    after_the_kill = len(rows(output))

    control.release(4)
    with start("resources.commit_seconds=3600") as run:
        wait_for(lambda: control.calls(16) and len(list(output.glob("panoptic/*.png"))) >= 14, run)
        assert len(rows(output)) == after_the_kill
        tree = run.tree()
        os.killpg(run.pid, signal.SIGINT)
        assert run.ends_with(130).splitlines()[1:] == ["Stopped. The same command again goes on from here."]
        wait_for(lambda: all(map(is_gone, tree)))
    assert len(rows(output)) > after_the_kill

    control.release(16)
    with start() as run:
        assert "from before" in run.ends_with(0)
    job_for(data.truth, tmp_path / "calm", *control.settings).run()
    assert results_of(output) == results_of(tmp_path / "calm")


@pytest.mark.ray
def test_two_training_workers_stay_on_loopback_and_resume_from_a_checkpoint_in_s3(
    tmp_path, monkeypatch, ray_folder
):
    data = make_dataset(tmp_path / "data", count=8)
    settings = ["workers=2", "kinds=[vae]", "epochs=4", "checkpoint_seconds=0", "validation_share=0.25"]
    with private_network(), seaweedfs(tmp_path / "s3") as endpoint:
        # Only botocore reads a profile's endpoint: Ray's own S3 client would miss it.
        (tmp_path / "config").write_text(f"[default]\nendpoint_url = {endpoint}\n")
        use_only(aws_settings(endpoint) | {"AWS_CONFIG_FILE": str(tmp_path / "config")}, monkeypatch)
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        bucket = Bucket(endpoint)
        call = ["train", "generative", data.truth, "--output", f"{bucket.url}/model"]
        call = command(*call, *flags("device=cpu", *(f"generative.{each}" for each in settings)))

        def checkpoints():
            return {name for name in bucket.names("model/checkpoints/") if name.endswith("state.pt")}

        with Started(call, tmp_path / "killed.log") as run:
            wait_for(lambda: len(checkpoints()) >= 2, run)
            assert exposed(run) == []
            assert any("RayTrainWorker" in name for name, _ in listening(run))
        assert "model/model.json" not in bucket.names()
        # The mark reaches the model only if the second run goes on from a checkpoint.
        marked = mark_history(bucket, checkpoints())
        with Started(call, tmp_path / "resumed.log") as run:
            assert "The model is in s3://" in run.ends_with(0)
        model = bucket.download("model", tmp_path / "model")
    history = json.loads((model / "model.json").read_text())["history"]
    assert history[0]["training"] == marked
    assert [entry["epoch"] for entry in history] == [1, 2, 3, 4] * 2
    assert not (model / "checkpoints").exists()
    assert not leaks(model, ray_folder)


def mark_history(bucket, checkpoints):
    import io

    import torch

    for name in checkpoints:
        state = torch.load(io.BytesIO(bucket.client.get_object(Bucket=bucket.name, Key=name)["Body"].read()))
        state["history"][0]["training"] = 12345.0
        torch.save(state, saved := io.BytesIO())
        bucket.put(name, saved.getvalue())
    return 12345.0


@pytest.mark.parametrize(
    ("address", "cause"),
    [("127.0.0.1:{}", "no Ray cluster answers"), ("http://127.0.0.1:{}", "ray job submit")],
)
def test_a_wrong_ray_address_is_refused_at_once(data, tmp_path, address, cause):
    env = {"RAY_ADDRESS": address.format(free_port())}
    done = lsegment("segment", data.truth, "--output", tmp_path / "run", *flags(*DETECTOR), env=env)
    assert done.returncode == 2 and cause in done.stderr and len(done.stderr.splitlines()) == 1
