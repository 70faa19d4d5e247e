"""The detect and select pools, added to a dataset that a user built and will run."""

import pickle
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, Dataset
from ray.data._internal.execution.interfaces.task_context import TaskContext

from lsegment.datasets.index import Record
from lsegment.distributed.graph import StageActor
from lsegment.distributed.resources import Cluster, Pool, lay_out, require_possible, settle_device
from lsegment.errors import InputError, describe
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.select import Select
from lsegment.pipeline.stage import Item, Stage
from lsegment.storage import files
from lsegment.watcher import Watcher

SMALL_NODE_CPUS = 4
_CARRIED = "__lsegment_item"
_UNCOUNTED = 10**6
"""Counting a dataset's rows could run it, so the pools are sized as for many."""


@dataclass(frozen=True)
class Columns:
    """How a row becomes an item, and an item the row's new values."""

    image: str
    item_of: Callable[[Any, str], Item]
    row_of: Callable[[Item], dict[str, Any]]
    schema: pa.Schema
    prefix: str

    @property
    def added(self) -> list[str]:
        return [self.prefix + name for name in self.schema.names]

    def require_fit(self, names: list[str]) -> None:
        if self.image not in names:
            raise InputError(
                f"the dataset has no column {self.image!r}; set column to one of {', '.join(names)}"
            )
        if taken := [name for name in self.added if name in names]:
            raise InputError(f"the dataset already has a column {taken[0]!r}; give the new ones a prefix")


class _Actor(StageActor):
    def __init__(self, stage: Stage, pool: Pool, token: str, columns: Columns) -> None:
        super().__init__([stage], pool, token)
        self.columns = columns

    def run(self, items: list[Item]) -> list[Item]:
        if not items:
            return []
        token = f"{self.token}/{TaskContext.get_current().task_idx}"  # A retry has the same index.
        return self.through_stages(items, token)


class DetectRows(_Actor):
    def __call__(self, batch: pa.Table) -> pa.Table:
        self.columns.require_fit(batch.column_names)
        items = self.run([self._item(cell, row) for row, cell in enumerate(batch[self.columns.image])])
        packed = pa.array([pickle.dumps(item, protocol=5) for item in items], pa.large_binary())
        return batch.append_column(_CARRIED, packed)

    def _item(self, cell: pa.Scalar, row: int) -> Item:
        """Rows have no numbers, so a position by which a crash is remembered is made from the content."""
        try:
            item = self.columns.item_of(cell.as_py(), f"column {self.columns.image!r}")
        except InputError as error:
            return Item(Record(row, 0, "", "", "", None, None, "[]", "[]", "[]"), error=describe(error))
        content = item.data if item.pixels is None else item.pixels.tobytes()
        return replace(item, record=replace(item.record, position=int(files.digest(row, content), 16)))


class SelectRows(_Actor):
    def __call__(self, batch: pa.Table) -> pa.Table:
        items = self.run([pickle.loads(data) for data in batch[_CARRIED].to_pylist()])
        added = pa.Table.from_pylist([self.columns.row_of(item) for item in items], self.columns.schema)
        batch = batch.drop_columns(_CARRIED)
        for name, values in zip(self.columns.added, added.columns, strict=True):
            batch = batch.append_column(name, values)
        return batch


def reserved_cpus(pool: Pool, cluster: Cluster) -> float:
    """The user's own steps want whole CPUs, and wait for ever if the pools hold them all.

    So the pools reserve half of their share, and nothing on small nodes.
    """
    half = pool.cpus / 2
    return 0 if cluster.node_cpus <= SMALL_NODE_CPUS else int(half) if half > 1 else half


def with_stages(dataset: Any, detect: Detect, select: Select, columns: Columns) -> Any:
    """Leaves Ray, its logging and the dataset's context as the user set them."""
    if not isinstance(dataset, Dataset):
        raise InputError(f"expected a ray.data.Dataset, not a {type(dataset).__name__}")
    if not ray.is_initialized():
        raise InputError("Ray is not running; call ray.init() first")
    if names := dataset.columns(fetch_if_missing=False):
        columns.require_fit(names)
    recipe, networks = detect.plan.recipe, (detect.plan.detects_with_networks, select.selector.runs_networks)
    device = settle_device(recipe.device, recipe.resources.gpu_wait_seconds, Watcher())
    cluster = replace(Cluster.now(device), can_grow=False)
    layout = lay_out(cluster, recipe.resources, device, _UNCOUNTED, *networks)
    pools = (layout.detect, layout.select)
    require_possible(
        sum(pool.size * reserved_cpus(pool, cluster) for pool in pools),
        sum(pool.size * pool.gpus for pool in pools),
        "the workers",
    )
    detect.plan.cache.create()
    token = uuid.uuid4().hex
    for actor, stage, pool in ((DetectRows, detect, layout.detect), (SelectRows, select, layout.select)):
        dataset = dataset.map_batches(
            actor,
            fn_constructor_args=(stage, pool, token, columns),
            batch_size=layout.batch_size,
            batch_format="pyarrow",
            # One call at a time, on the task's own thread: no other has its `TaskContext`.
            compute=ActorPoolStrategy(
                size=pool.size,
                max_tasks_in_flight_per_actor=2,
                max_concurrent_calls_per_actor=1,
                enable_true_multi_threading=True,
            ),
            num_cpus=reserved_cpus(pool, cluster),
            num_gpus=pool.gpus,
        )
    return dataset
