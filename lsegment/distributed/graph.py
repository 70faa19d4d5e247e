"""Stages as Ray Data operators. A block is one batch; its one column holds pickled objects."""

import gc
import itertools
import json
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data
from ray.data import ActorPoolStrategy, DataContext, Dataset, TaskPoolStrategy
from ray.data.exceptions import ExecutionTimeoutError

from lsegment.datasets.index import Record
from lsegment.distributed.crashes import in_hand, surviving_crashes
from lsegment.distributed.resources import Pool
from lsegment.distributed.session import silence_ray
from lsegment.errors import RunError
from lsegment.pipeline.recipe import ResourceSettings
from lsegment.pipeline.stage import Item, Stage
from lsegment.storage import files
from lsegment.storage.claim import Claim
from lsegment.storage.runs import WORK
from lsegment.storage.tables import read_table, write_table

SHORT_LIST = 200
"""Up to this many images are handed to Ray directly, which spares starting a worker to read them."""
LIST_ITEMS = 512
"""Images in each file of the work list, or fewer once their annotations and results reach `LIST_BYTES`."""
LIST_BYTES = 2**22
Work = Callable[[list[Item]], Any]
"""Makes one object of a batch."""


def configure(settings: ResourceSettings) -> None:
    context = DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    context.execution_no_progress_timeout_s = settings.stall_seconds
    silence_ray()


def pack(objects: Iterable[Any]) -> pa.Table:
    return pa.table(
        {"object": pa.array([pickle.dumps(each, protocol=5) for each in objects], pa.large_binary())}
    )


def unpack(batch: pa.Table) -> list[Any]:
    return [pickle.loads(data) for data in batch["object"].to_pylist()]


def _next_lines(items: Iterator[Item], batch_size: int) -> list[str]:
    """Whole batches, for one file of the work list."""
    lines: list[str] = []
    size = 0
    while (
        len(lines) < LIST_ITEMS and size < LIST_BYTES and (batch := list(itertools.islice(items, batch_size)))
    ):
        lines += [json.dumps([item.stamp, *vars(item.record).values()]) for item in batch]
        size += sum(map(len, lines[-len(batch) :]))
    return lines


def listed(items: Iterable[Item], claim: Claim, batch_size: int) -> Dataset:
    """A long list goes by way of files under the output, so that neither driver nor object store holds it all."""
    folder, remaining = files.join(claim.folder, WORK), iter(items)
    first = list(itertools.islice(remaining, SHORT_LIST + 1))
    if 0 < len(first) <= SHORT_LIST:
        return ray.data.from_blocks(
            [pack(first[k : k + batch_size]) for k in range(0, len(first), batch_size)]
        )
    remaining, count = itertools.chain(first, remaining), 0
    while lines := _next_lines(remaining, batch_size):
        write_table(files.join(folder, f"{count}.parquet"), pa.table({"line": lines}), durable=False)
        count += 1

    def read(batch: pa.Table) -> Iterator[pa.Table]:
        claim.check()
        for number in batch["id"].to_pylist():
            lines = read_table(files.join(folder, f"{number}.parquet"))["line"].to_pylist()
            yield pack(Item(Record(*fields), stamp) for stamp, *fields in map(json.loads, lines))

    # The tasks of `ray.data.range` and of `repartition` each want a whole CPU, which the pools may never leave
    # free. The second has no argument for that, so it is set on the operator.
    numbers = ray.data.from_items([{"id": k} for k in range(count)], override_num_blocks=count)
    items_read = numbers.map_batches(
        read, batch_format="pyarrow", num_cpus=0, compute=TaskPoolStrategy(size=1)
    )
    batches = items_read.repartition(target_num_rows_per_block=batch_size)
    batches._logical_plan.dag.ray_remote_args["num_cpus"] = 0
    object.__setattr__(batches._logical_plan.dag, "compute", TaskPoolStrategy(size=1))
    return batches


def use_threads(threads: int) -> None:
    """For torch, whether it is imported yet or not. Ray would leave it one."""
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)


class StageActor:
    def __init__(self, stages: Sequence[Stage], pool: Pool, token: str, last: Work | None = None) -> None:
        use_threads(pool.threads)
        for stage in stages:
            stage.device = pool.device
        self.stages, self.token, self.last = stages, token, last
        # No full collection until the first batch has loaded its models: imports make much to scan.
        self._thresholds = gc.get_threshold()
        gc.set_threshold(*self._thresholds[:2], 10**6)

    def through_stages(self, items: list[Item], token: str) -> list[Item]:
        for stage in self.stages:
            parts = surviving_crashes(stage.name, stage, stage, items, token)
            items = list(itertools.chain.from_iterable(parts))
        if gc.get_threshold() != self._thresholds:
            gc.freeze()
            gc.set_threshold(*self._thresholds)
        return items

    def __call__(self, batch: pa.Table) -> pa.Table:
        items = self.through_stages(unpack(batch), self.token)
        return pack([self.last(items)] if self.last else items)


def in_pool(
    dataset: Dataset,
    stages: Sequence[Stage],
    pool: Pool,
    claim: Claim,
    batch_size: int,
    last: Work | None = None,
) -> Dataset:
    smallest = pool.size if pool.max_size == pool.size else 1
    return dataset.map_batches(
        StageActor,
        fn_constructor_args=(stages, pool, claim.token, last),
        batch_size=batch_size if pool.gpus else None,  # A block is a batch, but on a GPU Ray wants it said.
        batch_format="pyarrow",
        compute=ActorPoolStrategy(
            min_size=smallest, initial_size=pool.size, max_size=pool.max_size, max_tasks_in_flight_per_actor=2
        ),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )


def in_tasks(dataset: Dataset, work: Work, at_once: int) -> Dataset:
    return dataset.map_batches(
        lambda batch: pack([work(unpack(batch))]),
        batch_format="pyarrow",
        num_cpus=0,
        compute=TaskPoolStrategy(size=at_once),
    )


def as_tables(dataset: Dataset, work: Callable[[list[Item]], pa.Table]) -> Dataset:
    """Plain columns from each batch, for Ray Train to read. No pool runs beside these tasks."""
    return dataset.map_batches(lambda batch: work(unpack(batch)), batch_format="pyarrow", num_cpus=1)


def arriving(dataset: Dataset) -> Iterator[Any]:
    """Run the graph, and yield its objects on the driver as they are made."""
    try:
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from unpack(batch)
    except ExecutionTimeoutError:
        free = ray.available_resources()
        cause = "; ".join(in_hand()[:3]) or (
            f"no worker could start, with {free.get('CPU', 0):g} CPUs and {free.get('GPU', 0):g} GPUs free"
        )
        seconds = dataset.context.execution_no_progress_timeout_s
        raise RunError(f"stalled for {seconds:g} s (resources.stall_seconds): {cause}") from None
