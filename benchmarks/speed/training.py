"""Epochs through Ray Train, against the same loops in this process on data in memory. First epochs are left out."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.timing import Row
from lsegment.datasets.scenes.settings import RenderSettings
from lsegment.detectors.training.loop import Training
from lsegment.distributed.session import ray_session
from lsegment.distributed.train_decoder import train_decoder
from lsegment.distributed.train_detector import train_detector
from lsegment.generative.decoder.training import DecoderTraining
from lsegment.pipeline.crops import CutFrames
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.render import RenderJob
from lsegment.pipeline.stage import Item
from lsegment.pipeline.train_detector import DetectorJob
from lsegment.storage.workspace import Workspace
from lsegment.team import Team
from lsegment.watcher import Watcher

PAIRS = 1500


class Clock(Team, Watcher):
    """Notes when each epoch ends."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def tell(self, progress: str, *counts: object) -> None:
        if re.search(r"epoch \d+.*validation", progress):
            self.ends.append(time.perf_counter())

    progress = tell

    @property
    def epoch(self) -> float:
        return float(np.diff(self.ends).mean())


def rows(folder: Path, sample: Path | None) -> Iterator[Row]:
    RenderJob(
        str(folder / "scenes"), RenderSettings(seed=7, splits=("train",), scenes={"train": PAIRS})
    ).run()
    recipe = load_recipe("shapes", ["detector_training.epochs=2", "generative.decoder.epochs=15"])
    job = DetectorJob(str(folder / "scenes/train/instances.json"), str(folder / "detector"), recipe)
    cut, items = CutFrames(job.dataset, job.things, recipe.generative), list(map(Item, job.records()))
    on_ray, bare = (Clock(), Clock()), (Clock(), Clock())
    with ray_session():
        train_detector(job, on_ray[0])
        train_decoder(
            cut, items, recipe, Workspace.open(str(folder / "decoder"), "train", [], False), on_ray[1]
        )

    examples, held = [job.load.example(item) for item in items], round(PAIRS * job.settings.validation_share)
    loop = Training(
        job.start.network([category.name for category in job.things]), False, job.settings, 0, bare[0]
    )
    loop.run(lambda epoch: examples[held:], lambda epoch: examples[:held], PAIRS - held)
    frames = [item.payload for item in cut(items)]
    crops, labels = (
        torch.from_numpy(np.concatenate([each[key] for each in frames])) for key in ("crop", "label")
    )
    DecoderTraining(crops, labels, len(job.things), recipe.generative, 0, bare[1]).run()
    for name, ours, theirs in zip(("detector", "generative"), on_ray, bare, strict=True):
        yield Row(
            f"`train {name}`, an epoch of {PAIRS:,} pairs",
            ours.epoch,
            "the loop alone, on data in memory",
            theirs.epoch,
            1.11,
        )
