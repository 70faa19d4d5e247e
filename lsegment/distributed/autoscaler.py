"""What a cluster's autoscaler could bring up.

Ray has a call for this, but its open-source autoscaler never supplies the answer. So the head's autoscaler
process is asked, by way of its command line, which file it goes by.
"""

from collections import Counter
from pathlib import Path

import psutil
import ray
from ray._private.state import state
from ruamel.yaml import YAML

_HEAD = "node:__internal_head__"


def possible_resources() -> dict[str, float]:
    """With every worker running. Empty if no autoscaler is known of."""
    if reported := state.get_max_resources_from_cluster_config():
        return dict(reported)
    context = ray.get_runtime_context()
    session = ray._private.worker.global_worker.node.session_name
    if any(node["NodeID"] == context.get_node_id() and _HEAD in node["Resources"] for node in ray.nodes()):
        return _configured(session)
    return dict(ray.get(ray.remote(num_cpus=0, resources={_HEAD: 0.001})(_configured).remote(session)))


def _configured(session: str) -> dict[str, float]:
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if session in options.get("--logs-dir", "") and "--autoscaling-config" in options:
            try:
                path = Path(process.cwd(), Path(options["--autoscaling-config"]).expanduser())
                config = YAML(typ="safe").load(path)
            except (OSError, psutil.Error):  # Another user's.
                return {}
            total: Counter[str] = Counter()
            for name, kind in config["available_node_types"].items():
                is_head = name == config["head_node_type"]
                workers = kind.get("max_workers", 0 if is_head else config.get("max_workers", 0))
                total.update({key: n * (workers + is_head) for key, n in kind.get("resources", {}).items()})
            return dict(total)
    return {}
