"""Any training loop on Ray Train: the team of workers, its checkpoints, and its progress."""

import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import ray.train
from ray.data import Dataset
from ray.util.queue import Queue

from lsegment.distributed.graph import unpack, use_threads
from lsegment.distributed.resources import require_possible
from lsegment.distributed.session import joins_a_cluster, silence_ray
from lsegment.distributed.storage import ray_storage
from lsegment.pipeline.stage import Item
from lsegment.storage.workspace import CHECKPOINTS, Workspace
from lsegment.team import Team
from lsegment.watcher import Watcher

T = TypeVar("T")
RESTARTS = 2


class RayTeam(Team):
    """Made inside a Ray Train worker."""

    def __init__(self, progress: Queue) -> None:
        from ray.train.torch import get_device

        context = ray.train.get_context()
        self.rank, self.size = context.get_world_rank(), context.get_world_size()
        self.device = str(get_device())
        self._progress = progress

    def share(self, module: Any) -> Any:
        from ray.train.torch import prepare_model

        # Some parameters, such as the flow of a rare class, take no part in most steps.
        return prepare_model(
            module, move_to_device=False, parallel_strategy_kwargs={"find_unused_parameters": True}
        )

    def agree(self, value: T) -> T:
        import torch.distributed

        values = [value]
        if self.size > 1:
            torch.distributed.broadcast_object_list(values)
        return values[0]

    def total(self, value: float) -> float:
        import torch.distributed

        values = [value] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(values, value)
        return sum(values)

    def align(self, module: Any) -> None:
        import torch.distributed

        if self.size > 1:
            for buffer in module.buffers():
                torch.distributed.broadcast(buffer, 0)

    def tell(self, progress: str) -> None:
        if self.rank == 0:
            self._progress.put(progress)

    def checkpoint(self, state: dict[str, Any]) -> None:
        import torch

        with tempfile.TemporaryDirectory() as folder:
            if self.rank == 0:
                torch.save(state, Path(folder, "state.pt"))
            ray.train.report(
                {}, checkpoint=ray.train.Checkpoint.from_directory(folder) if self.rank == 0 else None
            )

    def restore(self) -> dict[str, Any] | None:
        import torch

        if not (checkpoint := ray.train.get_checkpoint()):
            return None
        with checkpoint.as_directory() as folder:
            state: dict[str, Any] = torch.load(
                Path(folder, "state.pt"), map_location=self.device, weights_only=True
            )
        self.tell("resuming from a checkpoint")
        return state

    def shard(self, name: str) -> Any:
        """This worker's part of a dataset that is split, or all of one that is not: a `DataIterator`."""
        return ray.train.get_dataset_shard(name)

    def items(self, name: str) -> list[Item]:
        """A shard of items, in the source's order."""
        batches = self.shard(name).iter_batches(batch_size=None, batch_format="pyarrow")
        return sorted(
            (item for batch in batches for item in unpack(batch)), key=lambda item: item.record.position
        )


def train_on_ray(
    loop: Callable[[RayTeam], None],
    workspace: Workspace,
    watcher: Watcher,
    device: str,
    workers: int = 1,
    threads: int | None = None,
    split: Mapping[str, Dataset] | None = None,
    whole: Mapping[str, Dataset] | None = None,
) -> None:
    """Run `loop` on each worker. `split` datasets are dealt out in equal shares; each worker sees `whole` ones."""
    # These import torch, which the tasks that read for a training must be spared.
    from ray.train.torch import TorchConfig, TorchTrainer

    from lsegment.distributed.loopback import LoopbackConfig

    class Trainer(TorchTrainer):
        def _register_sigint_handler(self, controller: Any) -> None:
            """Ray's handler would end an interrupted training with exit status 0."""

    sizes = [node["Resources"].get("CPU") for node in ray.nodes() if node["Alive"]]
    node_cpus = min(filter(None, sizes), default=1)
    share = max(int(min(ray.cluster_resources().get("CPU", 1) / workers, node_cpus, 16)), 1)
    cpus = max(share // 2, 0.25) if share > 1 else 0.25  # The rest is left for Ray Data.
    require_possible(workers * cpus, workers * (device == "cuda"), f"{workers} training workers")
    progress = Queue(actor_options={"num_cpus": 0})

    def on_worker() -> None:
        use_threads(threads or share)
        loop(RayTeam(progress))

    def relay() -> None:
        while (line := progress.get()) is not None:
            watcher.progress(line)

    backend, meeting = "nccl" if device == "cuda" else "gloo", tempfile.TemporaryDirectory()
    trainer = Trainer(
        on_worker,
        torch_config=TorchConfig(backend)
        if joins_a_cluster()
        else LoopbackConfig(backend, folder=meeting.name),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=device == "cuda", resources_per_worker={"CPU": cpus}
        ),
        run_config=ray.train.RunConfig(
            name=CHECKPOINTS,
            **ray_storage(workspace.path),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
        datasets={**(split or {}), **(whole or {})},
        dataset_config=ray.train.DataConfig(datasets_to_split=list(split or {})),
    )
    silence_ray()
    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    try:
        with meeting:
            trainer.fit()
    finally:
        progress.put(None)
        relaying.join(10)
