"""The graph of `train detector`: Ray Data reads the images, and Ray Train fits the model."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset, RandomSeedConfig, TaskPoolStrategy

from lsegment.detectors.training.examples import Example
from lsegment.distributed import graph
from lsegment.distributed.resources import require_shared, settle_device
from lsegment.distributed.session import ray_session
from lsegment.distributed.train import RayTeam, train_on_ray
from lsegment.pipeline.stage import Item
from lsegment.pipeline.train_detector import DetectorJob, Finding, Fit, LoadExamples
from lsegment.watcher import Watcher

IMAGES_PER_TASK = 16
READERS_PER_WORKER = 4
SHUFFLED_PER_BLOCK = 4096
"""A shuffle cuts every block for every other, so it wants few."""
KEPT_BYTES = 2**31
"""A worker keeps its images if they are sure to fit in this, and else has them read anew in each epoch."""


def train_detector(job: DetectorJob, watcher: Watcher) -> None:
    recipe, workers, load = job.recipe, job.settings.workers, job.load
    with job.workspace.working(recipe.resources.lease_seconds) as claim, ray_session():
        device = settle_device(recipe.device, recipe.resources.gpu_wait_seconds, watcher)
        require_shared(claim)
        graph.configure(recipe.resources)
        watcher.say(f"Device: {device} ({workers} training worker{'s' * (workers > 1)})")
        readers = max(min(READERS_PER_WORKER * workers, int(ray.cluster_resources().get("CPU", 0)) // 2), 1)
        # Names and annotations only: the object store never holds more pixels than are on their way.
        items = graph.listed(map(Item, job.records()), claim, IMAGES_PER_TASK).materialize()
        findings: list[Finding] = []
        for batch in graph.arriving(graph.in_tasks(items, load.survey, readers)):
            findings += batch
            watcher.progress("checking images", len(findings), job.images)
        division = job.divide(findings)
        for note in division.about["notes"]:
            watcher.say(note)

        def part(positions: frozenset[int], shuffle: bool) -> Dataset:
            # These tasks reserve no CPU, so that the workers cannot starve them, and are few instead.
            tasks = {"batch_format": "pyarrow", "num_cpus": 0, "compute": TaskPoolStrategy(size=readers)}
            blocks = min(max(readers, len(positions) // SHUFFLED_PER_BLOCK), len(positions))
            chosen = items.map_batches(partial(_only, positions), **tasks).repartition(blocks).materialize()
            if shuffle:
                chosen = chosen.random_shuffle(seed=RandomSeedConfig(recipe.seed), num_cpus=0)
            return chosen.map_batches(partial(_examples, load), batch_size=IMAGES_PER_TASK, **tasks)

        keeps = job.images * 3 * load.sides[0] * load.sides[1] <= KEPT_BYTES * workers
        train_on_ray(
            partial(_fit, job.fit(division, claim), keeps),
            job.workspace,
            watcher,
            device,
            workers,
            recipe.resources.threads,
            split={"training": part(division.training, True), "validation": part(division.validation, False)},
        )


def _only(positions: frozenset[int], batch: pa.Table) -> pa.Table:
    chosen = [item.record.position in positions for item in graph.unpack(batch)]
    return batch.filter(pa.array(chosen, pa.bool_()))


def _examples(load: LoadExamples, batch: pa.Table) -> pa.Table:
    return graph.pack(map(load.example, graph.unpack(batch)))


def _fit(fit: Fit, keeps: bool, team: RayTeam) -> None:
    def read(name: str) -> Iterator[Example]:
        for batch in team.shard(name).iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from graph.unpack(batch)

    @cache
    def kept(name: str) -> list[Example]:
        return sorted(read(name), key=lambda example: example.position)

    def examples(name: str, epoch: int) -> Iterator[Example]:
        if not keeps:
            return read(name)
        order = np.random.default_rng([fit.seed, epoch, team.rank]).permutation(len(kept(name)))
        return (kept(name)[k] for k in order)

    fit(team, partial(examples, "training"), partial(examples, "validation"))
