"""How `lsegment segment` scales with the number of images, and what a rerun and a kill cost.

    python benchmarks/scale.py [--sizes 1000 10000 50000] [--results-mb 500]

Runs the real command, on an embedded Ray, over 64x48 images with nine candidates each from a results file.
No network runs, so all that is measured is the pipeline's own cost. Needs Linux, for the peaks of memory.
"""

import argparse
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from PIL import Image
from pycocotools import mask as coco_mask

HEIGHT, WIDTH, CANDIDATES, SCENES = 48, 64, 9, 200
CATEGORIES = [{"id": k, "name": name} for k, name in enumerate(("person", "car", "dog"), start=1)]


def scene(rng: np.random.Generator) -> tuple[bytes, list[dict]]:
    png = io.BytesIO()
    Image.fromarray(rng.integers(0, 255, (HEIGHT, WIDTH, 3), dtype=np.uint8)).save(png, "JPEG")
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    results = []
    for y, x, radius, score in rng.uniform((0, 0, 5, 0), (HEIGHT, WIDTH, 14, 1), (CANDIDATES, 4)):
        disc = np.asfortranarray((rows - y) ** 2 + (columns - x) ** 2 < radius**2, dtype=np.uint8)
        mask = {"size": [HEIGHT, WIDTH], "counts": coco_mask.encode(disc)["counts"].decode()}
        results.append({"category_id": int(rng.integers(1, 4)), "score": score, "segmentation": mask})
    return png.getvalue(), results


def write_source(folder: Path, name: str, count: int, megabytes: float = 0) -> list[str]:
    """Returns the command's arguments. A results file reaches `megabytes` through a field on each result."""
    rng = np.random.default_rng(0)
    scenes = [scene(rng) for _ in range(SCENES)]
    (folder / "images").mkdir(exist_ok=True)
    for k in range(count):
        if not (path := folder / f"images/{k}.jpg").exists():
            path.write_bytes(scenes[k % SCENES][0])
    images = [{"id": k, "file_name": f"{k}.jpg"} for k in range(count)]
    source, results = folder / f"{name}.json", folder / f"{name}-results.json"
    source.write_text(json.dumps({"images": images, "categories": CATEGORIES}))
    with results.open("w") as stream:
        for k in range(count):
            note = rng.bytes(int(megabytes * 1e6 / count / CANDIDATES / 2)).hex()
            entries = (json.dumps(entry | {"image_id": k, "note": note}) for entry in scenes[k % SCENES][1])
            stream.write("[,"[k > 0] + ",".join(entries))
        stream.write("]")
    settings = ["--selector", "heuristic", "--set", "cache_dir=null"]
    return [str(source), "--detections", str(results), *settings]


@dataclass
class Run:
    seconds: float = 0
    peaks: dict[str, float] = field(default_factory=lambda: {"driver": 0, "actor": 0})
    """Megabytes resident in the driver, and in the largest actor."""

    def watch(self, driver: psutil.Process) -> None:
        with suppress(psutil.Error):
            for process in (driver, *driver.children(recursive=True)):
                with suppress(psutil.Error, OSError, TypeError):
                    if process is driver or "StageActor" in " ".join(process.cmdline()):
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        role = "driver" if process is driver else "actor"
                        peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
                        self.peaks[role] = max(self.peaks[role], peak)


def segment(arguments: list[str], output: Path, kill_when: Callable[[], bool] = lambda: False) -> Run:
    command = [sys.executable, "-m", "lsegment", "segment", *arguments, "--output", str(output)]
    run, started = Run(), time.monotonic()
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as driver:
        while driver.poll() is None and not kill_when():
            run.watch(psutil.Process(driver.pid))
            with suppress(subprocess.TimeoutExpired):
                driver.wait(0.5)
        if driver.poll():
            log.seek(0)
            sys.exit(log.read().decode())
        driver.kill()
    run.seconds = time.monotonic() - started
    return run


def png_times(output: Path) -> np.ndarray:
    with suppress(FileNotFoundError), os.scandir(output / "panoptic") as entries:
        return np.sort([entry.stat().st_mtime for entry in entries if entry.name.endswith(".png")])
    return np.zeros(0)


def start_up(arguments: list[str], folder: Path) -> float:
    """Seconds of a run of a few images: Python, Ray, and every kind of worker."""
    return min(segment(arguments, folder / f"start-up-{k}").seconds for k in range(2))


def redone_after_a_kill(arguments: list[str], output: Path, count: int) -> tuple[int, float]:
    """Images that were written and not committed, and the seconds of work since the first of them."""
    segment(arguments, output, lambda: (output / f"panoptic/{count * 2 // 3}.png").exists())
    parts = output.glob("images/part-*")
    committed = {png for part in parts for png in pq.read_table(part, columns=["png"])["png"].to_pylist()}
    lost = [p.stat().st_mtime for p in output.glob("panoptic/*.png") if f"panoptic/{p.name}" not in committed]
    return len(lost), max(lost, default=0) - min(lost, default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs=3, default=[1000, 10000, 50000])
    parser.add_argument("--results-mb", type=float, default=500)
    options = parser.parse_args()
    middle = options.sizes[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fixed = start_up(write_source(folder, "few", 8), folder)
        sources = {size: write_source(folder, str(size), size) for size in options.sizes}
        runs = {size: segment(arguments, folder / f"run-{size}") for size, arguments in sources.items()}
        spans = {size: np.ptp(png_times(folder / f"run-{size}")) / size for size in runs}
        rerun = segment(sources[middle], folder / f"run-{middle}")
        heavy = segment(write_source(folder, "heavy", middle, options.results_mb), folder / "run-heavy")
        lost, lost_seconds = redone_after_a_kill(sources[middle], folder / "run-killed", middle)

    def cell(value: float, base: float, unit: str, digits: int = 0) -> str:
        return f"{value:.{digits}f} {unit} ({value / base:.2f}x)"

    def memory(run: Run) -> str:
        return " | ".join(cell(peak, runs[middle].peaks[role], "MB") for role, peak in run.peaks.items())

    each = {size: (run.seconds - fixed) / size for size, run in runs.items()}
    print(
        f"Start-up is {fixed:.1f} s on {len(os.sched_getaffinity(0))} cores. Ratios are to {middle:,} images.\n"
    )
    print(
        "| run | per image, less start-up | per image, first PNG to last | driver's peak | largest actor's peak |"
    )
    print("|---|---|---|---|---|")
    for size, run in runs.items():
        times = (cell(1000 * kind[size], 1000 * kind[middle], "ms", 2) for kind in (each, spans))
        print(f"| {size:,} images | {' | '.join(times)} | {memory(run)} |")
    print(f"| {middle:,} images, {options.results_mb:g} MB of results | | | {memory(heavy)} |\n")
    print("| check | measured | limit | ratio |\n|---|---|---|---|")
    print(
        f"| unchanged rerun of {middle:,} images | {rerun.seconds:.1f} s | 10 s | {rerun.seconds / 10:.2f} |"
    )
    print(
        f"| redone after kill -9 | {lost:,} images, {lost_seconds:.1f} s | 60 s | {lost_seconds / 60:.2f} |"
    )


if __name__ == "__main__":
    main()
