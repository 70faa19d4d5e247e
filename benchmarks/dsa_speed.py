"""Default DSA against algorithms 1 to 3 as printed: 500 steps for each fit, one fit at a time.

    python benchmarks/dsa_speed.py SCENES/test/instances.json [COUNT]

Both have the shipped detector and decoder, and one thread. The literal loop has the thesis's NMS at 0.5, score
threshold of 0.25 and penalty of 15. Times are CPU seconds of selection alone.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from commands import print_table

sys.path.insert(0, str(Path(__file__).parents[1]))
from lsegment.evaluation.counting import counted
from lsegment.generative.decoder.network import Decoder
from lsegment.pipeline.detect import Detect, Photo
from lsegment.pipeline.plan import make_plan, open_source
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.stage import Item
from lsegment.selection.base import Decision, Scene
from lsegment.selection.suppression import Suppression, suppressed_scores
from tests.selection.dsa import transcription


def main(source: str, count: str = "40") -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    recipe = load_recipe("shapes", ["cache_dir=null"])
    dataset, index = open_source(source, recipe)
    plan, records = make_plan(dataset, index, recipe), list(index.records(int(count)))
    items = Detect(plan, keep_data=False)(list(map(Item, records)))
    scenes = [Scene(item.detections, Photo(dataset, item.record).pixels) for item in items]
    truths = [dataset.amodal(item.record, item.size).category_ids for item in items]
    dsa = plan.selector()
    decoder, fits = Decoder.of(dsa.folder), {"literal": 0, "default": 0}

    def default(scene: Scene) -> np.ndarray:
        [evidence] = dsa.gather([scene], "cpu")
        selection = dsa.decide(scene.detections, evidence, dsa.settings)
        fits["default"] += len(evidence.arrays["scores"])
        return selection.category_ids[selection.decisions == Decision.SELECTED]

    def literal(scene: Scene) -> np.ndarray:
        found = scene.detections[suppressed_scores(scene.detections, "nms", Suppression()) >= 0.25]
        image = scene.image / 255

        def reconstruct(i: int, blank: np.ndarray) -> tuple:
            fits["literal"] += 1
            label = dsa.labels[found.category_ids[i]]
            return transcription.single_reconstruction(
                decoder, image, blank, found.boxes_xyxy[i].tolist(), label
            )

        return found.category_ids[transcription.select(image, found, reconstruct, 15, 0.1)]

    default(scenes[0])
    fits["default"], seconds, right = 0, {"literal": 0.0, "default": 0.0}, {"literal": 0, "default": 0}
    for scene, truth in zip(scenes, truths, strict=True):
        for select in (literal, default):
            started = time.process_time()
            right[select.__name__] += counted(truth, select(scene)).labels_right
            seconds[select.__name__] += time.process_time() - started
    n = len(scenes)
    rows = [
        [
            name,
            f"{seconds[name] / n:.3f}",
            f"{fits[name] / n:.1f}",
            f"{right[name]} of {n}",
            f"{seconds['literal'] / seconds[name]:.0f}",
        ]
        for name in seconds
    ]
    print_table(["", "seconds a scene", "fits a scene", "count and labels right", "times faster"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
