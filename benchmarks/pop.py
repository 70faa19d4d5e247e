"""POP without a detector: classification of single shapes, and detection in whole scenes.

    python benchmarks/pop.py SCENES_FOLDER

SCENES_FOLDER is from `lsegment render`. Templates are learned from `train`, and judged on `test`.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from lsegment.evaluation.counting import counted
from lsegment.generative.pop.detection import detect
from lsegment.generative.pop.edges import brightness
from lsegment.generative.pop.model import cut_window
from lsegment.pipeline.detect import Photo
from lsegment.pipeline.plan import open_source, require_amodal, require_truth
from lsegment.pipeline.recipe import Recipe, load_recipe
from lsegment.pipeline.train_pop import train_pop
from lsegment.selection.base import Decision, Scene
from lsegment.selection.pop import Pop, PopSettings
from lsegment.selection.suppression import Suppression, suppressed_scores
from lsegment.storage.workspace import Workspace
from lsegment.structures import Amodal, Cells, Detections
from lsegment.structures.boxes import box_iou
from lsegment.watcher import Watcher

THRESHOLD, NMS_IOU = 0.5, 0.2
"""Of detection alone."""
LOW_THRESHOLD, PENALTY, KEPT = 0.2, 100, 300
"""Of the detections from which multi-object selection chooses."""
MATCH_IOU = 0.5


def learned(source: str, recipe: Recipe) -> Pop:
    dataset, index = open_source(source, recipe, training=True)
    with tempfile.TemporaryDirectory() as folder:
        train_pop(dataset, index, None, recipe, Workspace(folder, "train generative", ""), Watcher())
        settings = PopSettings(model=folder, penalty=PENALTY, score_weight=0, max_candidates=KEPT)
        return Pop(settings, require_truth(dataset, "training").things)


def scenes(source: str, count: int, pop: Pop) -> Iterator[tuple[np.ndarray, Amodal]]:
    dataset, index = open_source(source, load_recipe("shapes"))
    require_amodal(dataset, "this benchmark")
    for record in index.records(count):
        photo = Photo(dataset, record)
        if photo.digest not in pop.fitted_images:
            yield photo.pixels, dataset.amodal(record, photo.size)


def share(right: int, count: int) -> str:
    """With its 95% Wilson interval."""
    if not count:
        return "-"
    low, high = binomtest(right, count).proportion_ci(method="wilson")
    return f"{right / count:.3f} ({low:.3f} to {high:.3f}) of {count:,}"


def ids_of(pop: Pop, labels: np.ndarray) -> np.ndarray:
    return np.array([category["id"] for category in pop.folder.manifest["categories"]])[labels]


def classification(pop: Pop, source: str, count: int) -> list[str]:
    """On the shapes that overlap no other, and on all those that nothing hides. Each is given by its true box."""
    right, isolated = [], []
    for pixels, truth in scenes(source, count, pop):
        grey, overlaps = brightness(pixels), Cells.cut(truth.whole, truth.size).intersections()
        for k, (visible, whole) in enumerate(zip(truth.visible, truth.whole, strict=True)):
            if visible.area == whole.area:
                label = pop.model.classify(cut_window(grey, np.array(whole.extent), pop.model.settings))
                right.append(ids_of(pop, np.array(label)) == truth.category_ids[k])
                isolated.append(overlaps[k].sum() == whole.area)
    return [share(int(sum(each)), len(each)) for each in (np.compress(isolated, right), right)]


def tally(found: Detections, truth: Amodal) -> np.ndarray:
    """Matches, detections, true objects, whether the scene's count and labels are right, and 1."""
    ious = box_iou(found.boxes_xyxy[:, None], np.array([mask.extent for mask in truth.whole]).reshape(-1, 4))
    agree = (ious > MATCH_IOU) & (found.category_ids[:, None] == truth.category_ids)
    matches = agree[linear_sum_assignment(agree, maximize=True)].sum()
    right = counted(truth.category_ids, found.category_ids).labels_right
    return np.array([matches, len(found), len(truth), right, 1])


def suppressed(pop: Pop, found: Detections, threshold: float, iou: float) -> np.ndarray:
    """Those over the threshold that NMS keeps, across classes and by log posterior."""
    over = np.flatnonzero(found.scores > threshold)
    usual = pop.model.usual[np.searchsorted(pop.model.classes, found.category_ids[over])]
    ranked = replace(found[over], scores=found.scores[over] * usual)
    return over[~np.isnan(suppressed_scores(ranked, "nms", Suppression(iou=iou, per_class=False)))]


def detection(pop: Pop, source: str, count: int) -> None:
    totals, started = np.zeros((2, 5), dtype=np.int64), time.process_time()
    for pixels, truth in scenes(source, count, pop):
        found = detect(pop.model, brightness(pixels), LOW_THRESHOLD)
        kept = suppressed(pop, found, THRESHOLD, NMS_IOU)
        found = replace(found, category_ids=ids_of(pop, found.category_ids))
        totals[0] += tally(found[kept], truth)
        [evidence] = pop.gather([Scene(found, pixels)], "cpu")
        selection = pop.decide(found, evidence, pop.settings)
        totals[1] += tally(found[selection.decisions == Decision.SELECTED], truth)
    print("\n| whole scenes | precision | recall | count and labels right |\n|---|---|---|---|")
    for name, (matches, detections, objects, right, images) in zip(
        ("detection (2.8), then NMS", "detection, then selection (2.9)"), totals.tolist(), strict=True
    ):
        print(
            f"| {name} | {share(matches, detections)} | {share(matches, objects)} | {share(right, images)} |"
        )
    print(f"\nBoth together: {(time.process_time() - started) / max(totals[0, -1], 1):.2f} s of CPU a scene.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--split", default="test")
    parser.add_argument("--classify", type=int, default=500, help="scenes whose shapes are classified")
    parser.add_argument("--detect", type=int, default=150, help="scenes that are searched")
    arguments = parser.parse_args()
    train, test = (f"{arguments.folder}/{split}/instances.json" for split in ("train", arguments.split))
    print("| model | isolated shapes | all unoccluded shapes |\n|---|---|---|")
    for name, changes in (("rigid", ["generative.pop.reach=0"]), ("deformable", [])):
        pop = learned(train, load_recipe("shapes", changes))
        print(f"| {name} | {' | '.join(classification(pop, test, arguments.classify))} |", flush=True)
    detection(pop, test, arguments.detect)


if __name__ == "__main__":
    main()
