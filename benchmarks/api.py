"""What the Python API adds to the bare stages, and how fast runs are exported.

    python benchmarks/api.py COCO_SAMPLE/val [--count 6] [--exported 100]

The API and the bare stages take turns on each image, and must agree. Times are CPU time unless said.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from lsegment import Segmenter
from lsegment.datasets.images import decode_image
from lsegment.detectors.plan import plan_detector
from lsegment.export.job import FORMATS, ExportJob
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe
from lsegment.selection.base import Scene
from lsegment.selection.compose import things_of
from lsegment.selection.posterior.selector import Posterior
from lsegment.selection.posterior.settings import PosteriorSettings


def time_api(images, count):
    detector = plan_detector(load_recipe("coco").detector).load("cpu")
    selector = Posterior(PosteriorSettings(), detector.categories)
    segmenter, spent = Segmenter(settings={"device": "cpu"}), defaultdict(list)
    names = {category.id: category.name for category in detector.categories}

    def timed(name, work, *arguments):
        started = time.process_time()
        value = work(*arguments)
        spent[name].append(time.process_time() - started)
        return value

    def detect(path):
        pixels = decode_image(path.read_bytes(), str(path))
        return pixels, *detector.detect([pixels])

    def select(pixels, found):
        [evidence] = selector.gather([Scene(found, pixels)], "cpu")
        return things_of(selector.decide(found, evidence, selector.settings), evidence.cells)

    for path in sorted(images.iterdir())[: count + 1]:
        pixels, found = timed("bare detector", detect, path)
        things = timed("bare selector", select, pixels, found)
        own = {"boxes": found.boxes_xyxy, "scores": found.scores, "labels": found.category_ids}
        own |= {"masks": np.array([mask.to_array() for mask in found.masks]), "mask_iou": found.mask_iou}
        for result in (
            timed("segment", segmenter.segment, path),
            timed("select", segmenter.select, pixels, own, names),
        ):
            assert np.array_equal(result.masks, [things.mask(k).to_array() for k in range(len(things))])
    mean = {name: 1000 * np.mean(times[1:]) for name, times in spent.items()}  # The first loads the networks.
    bare = mean["bare detector"] + mean["bare selector"]
    print(f"segment: {mean['segment']:.0f} ms an image; bare stages {bare:.0f} ms")
    print(f"select: {mean['select']:.0f} ms an image; bare selector {mean['bare selector']:.0f} ms")


def time_exports(sample, count):
    flags = {"detections": str(sample / "detections.json"), "selector.name": "heuristic"}
    with tempfile.TemporaryDirectory() as folder:
        run, recipe = f"{folder}/run", load_recipe("coco", ["cache_dir=null"], flags)
        images = SegmentJob(str(sample / "panoptic.json"), run, recipe, count).run()["counts"]["ok"]
        print(f"images a second, of {images}: by CPU time on 1 thread; by the clock on 1 and on 2")
        for name in FORMATS:
            rates = []
            for threads in (1, 2):
                job = ExportJob(run, name, f"{folder}/{name}-{threads}")
                cpu, clock = time.process_time(), time.perf_counter()
                job.run(threads=threads)
                rates += [images / (time.process_time() - cpu), images / (time.perf_counter() - clock)]
            print(f"{name:<13} {rates[0]:5.0f} {rates[1]:5.0f} {rates[3]:5.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--count", type=int, default=6, help="images for the API; 0 skips it")
    parser.add_argument("--exported", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.count:
        time_api(arguments.sample / "images", arguments.count)
    time_exports(arguments.sample, arguments.exported)
