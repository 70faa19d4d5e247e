"""Whole commands with next to nothing to do."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks.speed.timing import Row, fastest, lsegment, python

EMPTY_JOB = """
from lsegment.distributed.session import ray_session
import ray.data

class Stage:
    def __init__(self):
        import torch

    def __call__(self, batch):
        return batch

with ray_session():
    rows = ray.data.from_items([{"id": k} for k in range(8)])
    for cpus in (0.5, 0.6):
        rows = rows.map_batches(Stage, compute=ray.data.ActorPoolStrategy(size=1), num_cpus=cpus)
    rows.take_all()
"""
"""The pools' CPUs differ, or Ray would fuse them."""


def rows(folder: Path, sample: Path | None) -> Iterator[Row]:
    [empty], against = (
        fastest(lambda: python("-c", EMPTY_JOB), repeats=2),
        "an empty Ray Data job with two torch pools",
    )
    demos = []
    for home in (folder / "first", folder / "second"):
        with mock.patch.dict(os.environ, HOME=str(home)):  # For an empty cache.
            demos.append(lsegment("demo", "--output", home / "demo"))
    yield Row("`demo`", min(demos), against, empty, 1.75)
    if sample:
        photo = min((sample / "images").iterdir())
        runs = [
            lsegment("segment", photo, "--output", folder / f"run{k}", sets=["cache_dir=null"])
            for k in range(2)
        ]
        yield Row("`segment`, one photo", min(runs), "the same", empty, 1.75)
    helping, refusing, importing = fastest(
        lambda: lsegment("--help"),
        lambda: lsegment("segment", "nowhere", "--output", folder / "none", status=2),
        lambda: python("-c", "import torch, ray"),
        repeats=3,
    )
    yield Row("`--help`", helping, "importing torch and Ray", importing)
    yield Row("a refused call", refusing, "the same", importing)
