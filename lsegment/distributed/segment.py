"""The main graph: list -> detect pool -> select pool -> writing tasks, or one pool for all three."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from ray.data import Dataset

from lsegment.distributed import graph
from lsegment.distributed.crashes import surviving_crashes
from lsegment.distributed.resources import (
    Cluster,
    Layout,
    lay_out,
    require_possible,
    require_shared,
    settle_device,
)
from lsegment.distributed.session import ray_session
from lsegment.pipeline.job import Runner, SegmentJob
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stage import Item, Stage
from lsegment.pipeline.write import Rows, Write
from lsegment.storage import files
from lsegment.storage.claim import Claim
from lsegment.watcher import Watcher


def prepare(
    recipe: Recipe, images: int, detect_networks: bool, select_networks: bool, claim: Claim, watcher: Watcher
) -> Layout:
    """Settle the device and the pools in a running Ray, or refuse."""
    settings = recipe.resources
    wanted = recipe.device if detect_networks or select_networks or recipe.device == "cuda" else "cpu"
    device = settle_device(wanted, settings.gpu_wait_seconds, watcher)
    require_shared(claim)
    layout = lay_out(Cluster.now(device), settings, device, images, detect_networks, select_networks)
    pools = layout.pools.values()
    require_possible(
        sum(pool.size * pool.cpus for pool in pools),
        sum(pool.size * pool.gpus for pool in pools),
        "the workers",
    )
    graph.configure(settings)
    watcher.say(f"Device: {device} ({layout})")
    return layout


def through_pools(
    items: Iterable[Item],
    detect: Stage,
    select: Stage,
    layout: Layout,
    claim: Claim,
    last: graph.Work | None = None,
) -> Dataset:
    """A joint pool does the `last` work too, unless the output is remote: its cores would wait on the network."""
    size = layout.batch_size
    dataset = graph.listed(items, claim, size)
    if layout.joint and not files.is_remote(claim.folder):
        return graph.in_pool(dataset, [detect, select], layout.joint, claim, size, last)
    if layout.joint:
        dataset = graph.in_pool(dataset, [detect, select], layout.joint, claim, size)
    else:
        dataset = graph.in_pool(dataset, [detect], layout.detect, claim, size)
        dataset = graph.in_pool(dataset, [select], layout.select, claim, size)
    return graph.in_tasks(dataset, last, layout.tasks) if last else dataset


@contextmanager
def on_ray(job: SegmentJob, claim: Claim, watcher: Watcher) -> Iterator[Runner]:
    plan = job.plan
    with ray_session():
        layout = prepare(
            plan.recipe,
            len(job.backlog),
            plan.detects_with_networks,
            job.selector.runs_networks,
            claim,
            watcher,
        )
        write = Write(plan, claim)
        # An image that kills its writers is recorded without its truth, which may be what kills them.
        guarded = partial(surviving_crashes, "write", write, partial(write, score=False), token=claim.token)

        def run(items: Iterable[Item]) -> Iterator[Rows]:
            written = through_pools(items, job.detect, job.select, layout, claim, guarded)
            return chain.from_iterable(graph.arriving(written))

        yield run
