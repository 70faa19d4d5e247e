"""PQ against hotcoco's."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hotcoco
import numpy as np
from hotcoco.panoptic import PanopticEval
from PIL import Image

from benchmarks.speed.timing import Row, fastest, lsegment, python, repeated
from lsegment.devices import usable_cores
from lsegment.evaluation.pq import count_image, summarise
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe
from lsegment.structures import Categories, Panoptic

NEEDS_SAMPLE = True
PAIRS = 5000


def label_maps(path: Path) -> list[tuple[int, np.ndarray, list[dict]]]:
    return [
        (
            annotation["image_id"],
            np.asarray(Image.open(path.with_suffix("") / annotation["file_name"]))
            @ np.uint32([1, 256, 65536]),
            [{"iscrowd": 0} | each for each in annotation["segments_info"]],
        )
        for annotation in sorted(json.loads(path.read_text())["annotations"], key=lambda a: a["image_id"])
    ]


def in_memory(truth: Path, prediction: Path) -> Iterator[Row]:
    listed, sides = json.loads(truth.read_text())["categories"], [label_maps(truth), label_maps(prediction)]
    categories = Categories.from_coco(listed)

    def score(*pair: tuple) -> np.ndarray:
        columns = ("id", "category_id", "iscrowd")
        both = (
            Panoptic.from_map(ids, *(np.array([s[key] for s in infos]) for key in columns))
            for _, ids, infos in pair
        )
        return count_image(*both, categories, (0,))[0]

    def ours() -> float:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return summarise(sum(pool.map(score, *sides)), categories)["All"]["pq"]

    def encoded() -> list[hotcoco.COCO]:
        """hotcoco takes masks, not label maps."""
        datasets = []
        for side in sides:
            images, annotations = [], []
            for image_id, ids, infos in side:
                images.append({"id": image_id, "height": ids.shape[0], "width": ids.shape[1]})
                columns = np.asfortranarray(ids)
                for info in infos:
                    mask = hotcoco.mask.encode((columns == info["id"]).view(np.uint8))
                    annotations.append(
                        info | {"id": len(annotations) + 1, "image_id": image_id, "segmentation": mask}
                    )
            datasets.append(
                hotcoco.COCO({"images": images, "annotations": annotations, "categories": listed})
            )
        return datasets

    def theirs(datasets: list[hotcoco.COCO]) -> float:
        evaluation = PanopticEval(*datasets)
        evaluation.evaluate()
        return evaluation.results()["All"]["pq"]

    ready = encoded()
    assert abs(ours() - theirs(ready)) < 1e-9
    mine, whole, scoring = fastest(ours, lambda: theirs(encoded()), lambda: theirs(ready), repeats=3)
    what = f"PQ of {len(sides[0])} pairs of label maps"
    yield Row(what, mine, "hotcoco, from the same maps", whole, 1)
    yield Row(what, mine, "hotcoco, from masks already encoded", scoring)


def rows(folder: Path, sample: Path) -> Iterator[Row]:
    recipe = load_recipe(
        "coco", ["selector=heuristic", "cache_dir=null", f"detections={sample}/detections.json"]
    )
    SegmentJob(str(sample / "panoptic.json"), str(folder / "run"), recipe).run()
    yield from in_memory(sample / "panoptic.json", folder / "run/panoptic.json")

    truth, _ = repeated(sample, folder / "many", PAIRS)
    result, prediction = json.loads((folder / "run/panoptic.json").read_text()), folder / "predicted.json"
    cycle = result["annotations"] * (PAIRS // len(result["annotations"]) + 1)
    result |= {"images": [], "annotations": [each | {"image_id": k} for k, each in enumerate(cycle[:PAIRS])]}
    prediction.write_text(json.dumps(result))
    prediction.with_suffix("").symlink_to(folder / "run/panoptic")
    peer = "import sys, hotcoco.panoptic as panoptic; panoptic.pq_compute(*sys.argv[1:])"
    works = (lambda: lsegment("evaluate", prediction, truth), lambda: python("-c", peer, truth, prediction))
    ours, theirs = fastest(*works, repeats=2)
    yield Row(f"`evaluate`, {PAIRS:,} pairs", ours, "hotcoco's `pq_compute`", theirs, 1.1)
    yield Row("`evaluate --sizes`", lsegment("evaluate", prediction, truth, "--sizes"), "the same", theirs)
