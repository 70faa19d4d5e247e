"""What `lsegment report` costs: for a run, for its rows repeated up to a million, and for 4K images.

python benchmarks/report.py val/panoptic.json val/detections.json
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from lsegment.datasets.segmentation import format_mask
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.ledger import PART_IMAGES
from lsegment.pipeline.recipe import load_recipe
from lsegment.report.gallery import SHOWN
from lsegment.storage.runs import RunFolder
from lsegment.structures import Mask

MEASURED = """
import re, sys, time
from lsegment.report import folders, run

imported = time.process_time()
folders.write_report(sys.argv[1], photos=len(sys.argv) > 2)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"{imported:.1f} s | {time.process_time() - imported:.1f} s | {peak * 1024 / 1e6:.0f} MB", end="")
"""


def measure(name: str, run: Path, *flags: str) -> None:
    call = [sys.executable, "-c", MEASURED, str(run), *flags]
    figures = subprocess.run(call, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"| {name} | {figures} | {(run / 'report.html').stat().st_size / 1e6:.1f} MB |", flush=True)


def segment(source: Path, detections: Path, run: Path) -> int:
    """With other settings than the baseline's, so that both are scored."""
    settings = ["selector.name=heuristic", "selector.overlap=0.4", "cache_dir=null"]
    recipe = load_recipe("coco", settings, {"detections": str(detections)})
    return int(SegmentJob(str(source), str(run), recipe).run()["counts"]["images"])


def repeat(run: Path, copy: Path, count: int) -> None:
    """Full parts of both tables, with new ids, and with the shown images spread among them."""
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("*.parquet"))
    rng, folder = np.random.default_rng(0), RunFolder(str(copy))
    images, candidates = (pq.read_table(run / table) for table in ("images", "candidates"))
    picks = rng.integers(len(images), size=PART_IMAGES)
    owned = [
        np.flatnonzero(candidates["image_id"].to_numpy() == i) for i in images["image_id"].to_numpy()[picks]
    ]
    images, candidates = images.take(picks), candidates.take(np.concatenate(owned))
    for part in range(count // PART_IMAGES):
        ids = part * PART_IMAGES + np.arange(PART_IMAGES)
        digests = [rng.bytes(16).hex() for _ in ids]
        folder.commit(
            part,
            _with(images, image_id=ids, uncertainty=rng.random(PART_IMAGES), image_digest=digests),
            _with(candidates, image_id=np.repeat(ids, list(map(len, owned)))),
        )
    manifest = folder.complete_manifest()
    folder.write_manifest(manifest | {"counts": manifest["counts"] | {"images": count}})


def _with(table: pa.Table, **columns: object) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})


def write_4k(folder: Path) -> None:
    """A photo of noise, listed as often as a page has images, with 1,000 ragged candidates."""
    rng, size = np.random.default_rng(0), (2160, 3840)
    (folder / "images").mkdir(parents=True)
    noise = Image.fromarray(rng.integers(0, 256, (540, 960, 3), dtype=np.uint8))
    noise.resize(size[::-1], Image.Resampling.NEAREST).save(folder / "images/a.jpg")
    images = [{"id": k, "file_name": "a.jpg"} for k in range(SHOWN)]
    (folder / "source.json").write_text(
        json.dumps({"images": images, "categories": [{"id": 1, "name": "a"}]})
    )
    found = []
    for _ in range(1000):
        mask = Mask.from_array(
            np.repeat(rng.random((50, 120)) < 0.5, 5, 0), size, tuple(rng.integers(0, 1900, 2))
        )
        found.append({"category_id": 1, "score": rng.uniform(0, 0.55), "segmentation": format_mask(mask)})
    results = [{"image_id": k, **each} for k in range(SHOWN) for each in found]
    (folder / "results.json").write_text(json.dumps(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("detections", type=Path)
    parser.add_argument("--rows", type=int, nargs="*", default=[200_000, 1_000_000])
    parser.add_argument("--no-4k", action="store_true")
    given = parser.parse_args()
    print("| run | imports | page | peak memory | file |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        count = segment(given.source, given.detections, run := folder / "run")
        measure(f"{count:,} images", run)
        measure(f"{count:,} images, `--photos`", run, "--photos")
        for rows in given.rows:
            repeat(run, copy := folder / "copy", rows)
            measure(f"{rows:,} rows", copy)
            shutil.rmtree(copy)
        if not given.no_4k:
            write_4k(large := folder / "4k")
            segment(large / "source.json", large / "results.json", large / "run")
            measure(f"{SHOWN} 4K images of 1,000 candidates, `--photos`", large / "run", "--photos")


if __name__ == "__main__":
    main()
