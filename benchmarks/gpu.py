"""Check every network stage on a device against the CPU in fp32, and time both. It needs no Ray.

    python benchmarks/gpu.py [--photos FOLDER] [--count 8] [--device cuda]

The `shapes` stages run on the bundled scenes. The `coco` stages need photos, and their models in the hub's
cache. With `--device cpu` it checks half precision alone. The exit status is 1 if a stage disagrees.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import numpy as np
from commands import print_table

from lsegment.cli.demo import SCENES
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.plan import make_plan, open_source
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.select import Select
from lsegment.pipeline.stage import Item, Stage
from lsegment.structures import Cells, Mask

LEAST_AGREEMENT = 0.9
SELECTORS = {"shapes": ("dsa",), "coco": ("posterior", "mpps", "dsam")}
Found = list[tuple[Mask, int]]


def timed(stage: Stage, device: str, items: list[Item]) -> tuple[list[Item], float]:
    """Stages end by copying their results to the host, so the clock needs no synchronising."""
    stage.device = device
    stage.process(items[:1])
    started = time.perf_counter()
    return stage.process(items), (time.perf_counter() - started) / len(items)


def agreement(expected: list[Found], got: list[Found]) -> float:
    """The mean, over the expected masks, of the best IoU with a mask of the same class."""
    best = []
    for first, second in zip(expected, got, strict=True):
        if first:
            masks, classes = zip(*first, *second, strict=True)
            shared, count = Cells.cut(masks, masks[0].size).intersections(), len(first)
            ious = shared / np.maximum(shared.diagonal()[:, None] + shared.diagonal() - shared, 1)
            best += (ious * np.equal.outer(classes, classes))[:count, count:].max(axis=1, initial=0).tolist()
    return float(np.mean(best))


def candidates(item: Item, least: float) -> Found:
    found = item.detections[item.detections.scores > least]
    return list(zip(found.masks, found.category_ids.tolist(), strict=True))


def segments(item: Item) -> Found:
    return [(item.result.mask(k), category) for k, category in enumerate(item.result.category_ids.tolist())]


def check(recipe: str, source: str, count: int, device: str) -> Iterator[tuple[str, float, float, float]]:
    def plan(*sets: str):
        loaded = load_recipe(recipe, ["cache_dir=null", "baseline=heuristic", *sets])
        dataset, index = open_source(source, loaded)
        return make_plan(dataset, index, loaded), list(map(Item, index.records(count)))

    (exact, items), (usual, _) = plan("detector.precision=fp32"), plan()
    detected, on_cpu = timed(Detect(exact, keep_data=True), "cpu", items)
    again, on_device = timed(Detect(usual, keep_data=True), device, items)
    agreed = agreement([candidates(item, 0.5) for item in detected], [candidates(item, 0) for item in again])
    yield f"`{recipe}` detector", on_cpu, on_device, agreed
    for name in SELECTORS[recipe]:
        key = "selector.fit.precision" if name == "dsa" else "selector.precision"
        (exact, _), (usual, _) = plan(f"selector={name}", f"{key}=fp32"), plan(f"selector={name}")
        expected, on_cpu = timed(Select(exact, exact.selector()), "cpu", detected)
        got, on_device = timed(Select(usual, usual.selector()), device, detected)
        yield f"`{name}`", on_cpu, on_device, agreement([*map(segments, expected)], [*map(segments, got)])


def main(photos: str | None, count: int, device: str) -> None:
    results = [
        *check("shapes", str(SCENES), count, device),
        *(check("coco", photos, count, device) if photos else ()),
    ]
    rows = [
        [name, f"{1000 * cpu:.0f}", f"{1000 * own:.0f}", f"{agreed:.3f}"]
        for name, cpu, own, agreed in results
    ]
    print_table(["stage", "ms an image, cpu in fp32", f"on {device}", "mean IoU of their masks"], rows)
    sys.exit(any(agreed < LEAST_AGREEMENT for *_, agreed in results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos")
    parser.add_argument("--count", type=int, default=8)
    parser.add_argument("--device", default="cuda")
    main(**vars(parser.parse_args()))
