"""The time of `posterior`'s evidence and decision as a share of the `coco` detector's, in one run.

    python benchmarks/posterior_cost.py IMAGES [--count 12]

The two take turns on each image, so that other load on the machine falls on both.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from lsegment.datasets.images import decode_image
from lsegment.detectors.plan import plan_detector
from lsegment.pipeline.recipe import load_recipe
from lsegment.selection.base import Scene
from lsegment.selection.posterior.selector import Posterior
from lsegment.selection.posterior.settings import PosteriorSettings

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=12)
    arguments = parser.parse_args()
    detector = plan_detector(load_recipe("coco").detector).load("cpu")
    selector = Posterior(PosteriorSettings(), detector.categories)
    spent = []
    for path in sorted(arguments.images.iterdir())[: arguments.count + 1]:
        pixels, marks = decode_image(path.read_bytes(), str(path)), [time.perf_counter()]
        [found] = detector.detect([pixels])
        marks.append(time.perf_counter())
        [evidence] = selector.gather([Scene(found, pixels)], "cpu")
        marks.append(time.perf_counter())
        selector.decide(found, evidence, selector.settings)
        spent.append(np.diff([*marks, time.perf_counter()]))
    detect, gather, decide = np.mean(spent[1:], axis=0)  # The first image loads the networks.
    print(
        f"{torch.get_num_threads()} threads, an image: detector {detect:.2f} s, evidence {gather:.2f} s, ",
        end="",
    )
    print(f"decision {1000 * decide:.2f} ms; ratio {(gather + decide) / detect:.3f}")
