"""The `coco` recipe, from photos to PNGs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.detector import stock_seconds
from benchmarks.speed.stages import bare_stages
from benchmarks.speed.timing import Row, lsegment, on_every_core, repeated
from lsegment.detectors.settings import DetectorSettings
from lsegment.devices import usable_cores

NEEDS_SAMPLE = True
DISTINCT, FEW, MANY = 8, 16, 48


def rows(folder: Path, sample: Path) -> Iterator[Row]:
    """All see the same photos. The steady time is a longer run's less a shorter one's, on a long run's pools."""
    cores = usable_cores()
    sets = ["cache_dir=null", "resources.threads=1", "resources.batch_size=2"]
    sets += [f"resources.{pool}_workers={cores}" for pool in ("detect", "select")]
    few, many = (count * max(cores // 2, 1) for count in (FEW, MANY))
    truth, longer = (repeated(sample, folder / str(count), count, DISTINCT)[0] for count in (few, many))
    short, long = (lsegment("segment", s, "--output", s.with_name("run"), sets=sets) for s in (truth, longer))
    ours = (long - short) / (many - few)
    photos = [np.array(Image.open(truth.parent / f"images/{k}.jpg").convert("RGB")) for k in range(DISTINCT)]
    stock = stock_seconds(DetectorSettings(), photos, "cpu")
    yield Row("`coco` recipe, a photo", ours, "transformers' DETR and SAM in fp32", stock, 0.125)
    bare = on_every_core(bare_stages, str(truth), "coco", sets, 2)
    yield Row("`coco` through Ray, a photo", ours, "its stages in a bare loop", bare, 1.11)
