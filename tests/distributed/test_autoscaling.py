"""`cluster.yaml`, and Ray's real autoscaler over nodes that are processes with a logical GPU."""

import json
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.processes import Started, free_port, wait_for
from tests.support import ROOT, job_for, lsegment, results_of
from tests.toys import Control, flags

# Named as an external provider: as `fake_multinode`, it needs a file of defaults that Ray's wheel lacks.
FAKE = "ray.autoscaler._private.fake_multi_node.node_provider"


def test_cluster_yaml_is_valid_and_opens_nothing_to_the_world():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(YAML(typ="safe").load(ROOT / "cluster.yaml"))
    validate_config(config)
    head, gpu = (config["available_node_types"][name] for name in (config["head_node_type"], "gpu"))
    assert config["auth_mode"] == "token" and config["provider"]["use_internal_ips"]
    assert "0.0.0.0" not in json.dumps(config)
    assert all(node["node_config"]["SecurityGroupIds"] for node in config["available_node_types"].values())
    assert gpu["min_workers"] == 0 < gpu["max_workers"] and gpu["resources"]["GPU"]
    assert ["InstanceMarketOptions" in node["node_config"] for node in (head, gpu)] == [False, True]


@pytest.mark.ray
def test_gpu_workers_scaled_to_zero_are_asked_for_and_not_replaced_by_the_head(data, tmp_path, ray_folder):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID as HEAD

    gpu = {
        "resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8},
        "min_workers": 0,
        "max_workers": 1,
    }
    port, control = free_port(), Control(data)
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": {"type": "external", "module": f"{FAKE}.FakeMultiNodeProvider", "head_node_id": HEAD}
        | dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True)
        | {"launch_multiple": True, "gcs_address": f"127.0.0.1:{port}"},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "gpu": gpu | {"node_config": {}},
        },
        "idle_timeout_minutes": 5,
        "upscaling_speed": 1.0,
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{f"{key}_commands": [] for key in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{key}_start_ray_commands": [] for key in ("head", "worker")},
    }
    (tmp_path / "cluster.json").write_text(json.dumps(config))
    start = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", f"--port={port}"]
    start += [
        "--num-cpus=1",
        "--num-gpus=0",
        "--include-dashboard=false",
        f"--temp-dir={ray_folder}/ray",
        f"--object-store-memory={10**8}",
    ]
    start += [f"--autoscaling-config={tmp_path}/cluster.json", "--min-worker-port=0", "--max-worker-port=0"]
    env = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    env |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD, "PYTHONUNBUFFERED": "1"}
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "made-up"}
    with Started(start, tmp_path / "head.log", env | token) as head:
        wait_for(lambda: "Ray runtime started" in head.output(), head)
        call = [
            "segment",
            data.truth,
            "--output",
            tmp_path / "run",
            *flags(*control.settings, "resources.gpu_wait_seconds=90"),
        ]
        done = lsegment(*call, env=token | {"RAY_ADDRESS": f"127.0.0.1:{port}"})
    assert done.returncode == 0, done.stderr + head.output()
    assert "Waiting up to 90 s for a GPU worker" in done.stderr and "Device: cuda" in done.stderr
    assert {(call["device"], call["node"] == HEAD) for call in control.calls()} == {("cuda", False)}
    job_for(data.truth, tmp_path / "here", *control.settings).run()
    assert results_of(tmp_path / "run") == results_of(tmp_path / "here")
