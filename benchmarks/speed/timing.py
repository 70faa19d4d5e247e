"""Rows of the table, and ways to take a time."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lsegment.devices import usable_cores


def _shown(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{float(f'{1000 * seconds:.3g}'):g} ms"


class Row(NamedTuple):
    what: str
    seconds: float
    against: str
    reference: float
    aim: float | None = None
    """The highest ratio that is good enough."""

    def __str__(self) -> str:
        ratio = self.seconds / self.reference
        aim = "" if self.aim is None else f"{self.aim:.3g}" + ", **missed**" * (round(ratio, 2) > self.aim)
        cells = (
            self.what,
            _shown(self.seconds),
            self.against,
            _shown(self.reference),
            f"{ratio:.{2 + (ratio < 0.1)}f}",
        )
        return f"| {' | '.join(cells)} | {aim} |"


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def fastest(*works: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each one's best time. They take turns, so that a busy spell hits them alike."""
    return np.min([[seconds(work) for work in works] for _ in range(repeats)], axis=0).tolist()


def python(*arguments: object, status: int = 0) -> float:
    """The seconds of a whole process."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started


def lsegment(*arguments: object, sets: Sequence[str] = (), status: int = 0) -> float:
    return python("-m", "lsegment", *arguments, *(word for s in sets for word in ("--set", s)), status=status)


def steady(run: Path, skipped: float = 0.1) -> float:
    """Seconds an image between a run's PNGs, once the first and last few are left out."""
    times = np.sort([path.stat().st_mtime for path in (run / "panoptic").iterdir()])
    edge = int(len(times) * skipped)
    return float((times[-1 - edge] - times[edge]) / (len(times) - 1 - 2 * edge))


def on_every_core(work: Callable[..., float], *arguments: Any) -> float:
    """`work(core, cores, ...)` gives its own seconds an image, in one single-threaded process for each core."""
    cores, before = usable_cores(), os.environ.copy()
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        os.environ.clear()
        os.environ.update(before)
        times = pool.starmap(work, [(core, cores, *arguments) for core in range(cores)], chunksize=1)
    return 1 / sum(1 / each for each in times)


def repeated(sample: Path, folder: Path, count: int, distinct: int | None = None) -> tuple[Path, Path]:
    """Truth and results of `count` images that are the sample's, or its first few, over and over, by links."""
    truth, results = (
        json.loads((sample / name).read_text()) for name in ("panoptic.json", "detections.json")
    )
    annotations, by_image = {a["image_id"]: a for a in truth["annotations"]}, {}
    for result in results:
        by_image.setdefault(result["image_id"], []).append(result)
    (folder / "images").mkdir(parents=True)
    (folder / "panoptic").symlink_to(sample / "panoptic")
    images = [truth["images"][k % (distinct or len(truth["images"]))] for k in range(count)]
    for k, image in enumerate(images):
        (folder / f"images/{k}.jpg").symlink_to(sample / "images" / image["file_name"])
    truth["annotations"] = [annotations[image["id"]] | {"image_id": k} for k, image in enumerate(images)]
    truth["images"] = [image | {"id": k, "file_name": f"{k}.jpg"} for k, image in enumerate(images)]
    results = [
        each | {"image_id": k} for k, image in enumerate(images) for each in by_image.get(image["id"], [])
    ]
    (folder / "panoptic.json").write_text(json.dumps(truth))
    (folder / "detections.json").write_text(json.dumps(results))
    return folder / "panoptic.json", folder / "detections.json"
