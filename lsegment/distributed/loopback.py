"""Torch's process group for workers on one machine, with no socket that another machine could reach.

Ray Train's own set-up opens a TCP store on every interface, and lets gloo listen on the host name's address.
"""

import os
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import config


@dataclass
class LoopbackConfig(config.TorchConfig):
    folder: str = ""
    """The workers meet at a file here."""

    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend


class _LoopbackBackend(config._TorchBackend):
    def on_start(self, worker_group: Any, settings: LoopbackConfig) -> None:
        size, meeting = len(worker_group), f"file://{Path(settings.folder, uuid.uuid4().hex)}"
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, settings.backend, rank, size, meeting)
                for rank in range(size)
            ]
        )


def _join(backend: str, rank: int, size: int, meeting: str) -> None:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    config._set_torch_distributed_env_vars()
    config._setup_torch_process_group(backend, rank, size, meeting)
