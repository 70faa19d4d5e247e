"""`segment --detections --selector heuristic`, where no network hides the pipeline's own cost."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from benchmarks.speed.stages import bare_stages
from benchmarks.speed.timing import Row, lsegment, on_every_core, repeated, steady

NEEDS_SAMPLE = True
MANY, FEW = 10_000, 1000


def plain(core: int, cores: int, truth: Path, results: Path) -> float:
    """Seconds an image of the script that a user would write, once its files are parsed."""
    by_image, document = defaultdict(list), json.loads(truth.read_text())
    for result in json.loads(results.read_text()):
        by_image[result["image_id"]].append(result)
    own, counts, started = document["annotations"][core::cores], defaultdict(float), time.perf_counter()
    for annotation in own:
        colours = np.asarray(Image.open(truth.with_suffix("") / annotation["file_name"]), dtype=np.uint32)
        true = colours[..., 0] + 256 * colours[..., 1] + 65536 * colours[..., 2]
        ids, classes = np.zeros(true.shape, dtype=np.uint32), {}
        for result in sorted(by_image[annotation["image_id"]], key=lambda each: -each["score"]):
            if result["score"] >= 0.5:
                mask = coco_mask.decode(result["segmentation"]).astype(bool)
                free = mask & (ids == 0)
                if 0 < mask.sum() <= 2 * free.sum():
                    classes[len(classes) + 1] = result["category_id"]
                    ids[free] = len(classes)
        png = np.dstack([ids & 255, ids >> 8 & 255, ids >> 16]).astype(np.uint8)
        Image.fromarray(png).save(truth.parent / f"{annotation['image_id']}.png")
        pairs, shared = np.unique(true.astype(np.int64) << 24 | ids, return_counts=True)
        areas, segments = (
            np.bincount(pairs & 2**24 - 1, shared),
            {s["id"]: s for s in annotation["segments_info"]},
        )
        for (t, p), both in zip((divmod(pair, 2**24) for pair in pairs.tolist()), shared, strict=True):
            if t and segments[t]["category_id"] == classes.get(p):
                iou = both / (segments[t]["area"] + areas[p] - both)
                counts[classes[p]] += iou * (iou > 0.5)
    return (time.perf_counter() - started) / len(own)


def rows(folder: Path, sample: Path) -> Iterator[Row]:
    truth, results = repeated(sample, folder / "many", MANY)
    sets = ["selector=heuristic", "cache_dir=null"]
    whole = lsegment("segment", truth, "--detections", results, "--output", folder / "run", sets=sets)
    ours = steady(folder / "run")
    truth, results = repeated(sample, folder / "few", FEW)
    script = on_every_core(plain, truth, results)
    yield Row("`heuristic` with PQ, a photo", ours, "pycocotools, Pillow and `np.unique`", script, 0.5)
    yield Row(f"...the whole command, {MANY:,} photos", whole, "that script's loop alone", script * MANY)
    bare = on_every_core(bare_stages, str(truth), "coco", [*sets, f"detections={results}"], 64)
    yield Row("`heuristic` through Ray, a photo", ours, "its stages in a bare loop", bare, 1.11)
