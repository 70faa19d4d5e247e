"""The `coco` recipe, from photos to PNGs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.detector import stock_seconds
from benchmarks.speed.stages import bare_stages
from benchmarks.speed.timing import Row, lsegment, on_every_core, repeated, steady
from lsegment.detectors.settings import DetectorSettings

NEEDS_SAMPLE = True
PHOTOS = 32


def rows(folder: Path, sample: Path) -> Iterator[Row]:
    truth, _ = repeated(sample, folder, PHOTOS)
    lsegment("segment", truth, "--output", folder / "run", sets=["cache_dir=null"])
    ours = steady(folder / "run", 0.125)
    photos = [np.array(Image.open(folder / f"images/{k}.jpg").convert("RGB")) for k in range(2)]
    stock = stock_seconds(DetectorSettings(), photos, "cpu")
    yield Row("`coco` recipe, a photo", ours, "transformers' DETR and SAM in fp32", stock, 0.125)
    bare = on_every_core(bare_stages, str(truth), "coco", ["cache_dir=null"], 2)
    yield Row("`coco` through Ray, a photo", ours, "its stages in a bare loop", bare, 1.11)
