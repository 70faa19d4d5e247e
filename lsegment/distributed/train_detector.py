"""The graph of `train detector`: Ray Data reads the images anew in each epoch, and Ray Train fits the model."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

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

        train_on_ray(
            partial(_fit, job.fit(division, claim)),
            job.workspace,
            watcher,
            device,
            workers,
            recipe.resources.threads,
            split={"training": part(division.training, True), "validation": part(division.validation, False)},
        )


def _only(positions: frozenset[int], batch: pa.Table) -> pa.Table:
    items = map(pickle.loads, batch["object"].to_pylist())
    return batch.filter(pa.array([item.record.position in positions for item in items], pa.bool_()))


def _examples(load: LoadExamples, batch: pa.Table) -> pa.Table:
    examples = (load.example(pickle.loads(data)) for data in batch["object"].to_pylist())
    return pa.table({"object": pa.array([pickle.dumps(each, 5) for each in examples], pa.large_binary())})


def _fit(fit: Fit, team: RayTeam) -> None:
    def examples(shard: Any, epoch: int) -> Iterator[Example]:
        for batch in shard.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from map(pickle.loads, batch["object"].to_pylist())

    fit(team, partial(examples, team.shard("training")), partial(examples, team.shard("validation")))
