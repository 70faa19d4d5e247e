"""Things PQ of `posterior` against the tuned heuristic, by cross-validation, with ablations.

    python benchmarks/posterior_quality.py SAMPLE --work DIR

SAMPLE holds `train/` and `val/`, each with `panoptic.json` and `detections.json`. The detector is taken
to have been trained on `train`. Each half of `val` is scored by a model fitted on `train` and the other
half. The heuristic's settings are chosen likewise. Features and the four models are kept in DIR.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from lsegment.evaluation.bootstrap import PairedBootstrap
from lsegment.evaluation.pq import FN, FP, IOU, TP, mean_pq
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.examples import Labelled, MakeExamples
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.stage import Item
from lsegment.pipeline.tuning.cases import Case, Judged, thing_counts
from lsegment.selection.base import Evidence, Scene, Selector
from lsegment.selection.heuristic import Heuristic, HeuristicSettings
from lsegment.selection.posterior.example import Example
from lsegment.selection.posterior.fitting import Fitting
from lsegment.selection.posterior.lessons import Truth, perfected
from lsegment.selection.posterior.raster import extents
from lsegment.selection.posterior.selector import Posterior
from lsegment.selection.posterior.settings import (
    PosteriorSettings,
    SelectorTrainingSettings,
    resolve_backbone,
)
from lsegment.structures import Categories, Category, Detections, Panoptic
from lsegment.team import Team

Change = Callable[[Example], Detections]
GRID = list(
    itertools.product((0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9), (0.2, 0.3, 0.4, 0.5, 0.6, 0.7))
)


def load(folder: Path, work: Path, seen: bool) -> tuple[list[Example], Categories]:
    flags = {"detections": str(folder / "detections.json"), "cache_dir": str(work / "cache")}
    source = Labelled.open(str(folder / "panoptic.json"), load_recipe("coco", (), flags), None, seen)
    detect, make = Detect(source.plan, keep_data=True), MakeExamples(source.plan, seen)
    items = (make.process(detect.process([Item(record)]))[0] for record in source.index.records())
    return [item.payload for item in items], source.plan.categories


class Study:
    def __init__(self, sample: Path, work: Path) -> None:
        self.work = work
        self.train, self.categories = load(sample / "train", work, seen=True)
        self.val, _ = load(sample / "val", work, seen=False)
        self.things = self.categories.things
        self.halves = np.split(np.arange(len(self.val)), [len(self.val) // 2])
        self.heuristic = Heuristic(HeuristicSettings(), self.things)

    def model(self, half: int, likelihoods: bool) -> str:
        """The folder of the model that has not seen this half."""
        folder = self.work / f"{'full' if likelihoods else 'prior'}-{half}"
        if not (folder / "model.json").is_file():
            settings = SelectorTrainingSettings() if likelihoods else SelectorTrainingSettings(backbone=None)
            examples = self.train + [self.val[i] for i in self.halves[1 - half]]
            examples = examples if likelihoods else [replace(each, features=None) for each in examples]
            fitting = Fitting(examples, self.things, settings, 0, Team())
            fitting.run()
            backbone = resolve_backbone(settings.backbone) if settings.backbone else None
            fitting.write(str(folder), backbone, {"detector": "the sample's"})
        return str(folder)

    def case(self, example: Example, found: Detections, name: str, evidence: Evidence) -> Case:
        truth = example.truth
        classes = self.categories.positions(truth.category_ids)
        return Case(0, "", "", found, classes, truth.iscrowd, {name: Judged.of(evidence, truth)})

    def plain_cases(self, examples: Sequence[Example], change: Change = lambda e: e.detections) -> list[Case]:
        scenes = [Scene(change(example), None) for example in examples]
        gathered = zip(examples, scenes, self.heuristic.gather(scenes, "cpu"), strict=True)
        return [self.case(example, scene.detections, "heuristic", e) for example, scene, e in gathered]

    def cases(
        self,
        change: Change = lambda e: e.detections,
        likelihoods: bool = True,
        named: bool = True,
        **given: Any,
    ) -> list[Case]:
        things = self.things if named else Categories(Category(c.id, f"kind {c.id}") for c in self.things)
        cases = []
        for half, positions in enumerate(self.halves):
            self.selector = Posterior(PosteriorSettings(model=self.model(half, likelihoods), **given), things)
            for example in (self.val[i] for i in positions):
                scene = Scene(change(example), example.pixels)
                evidence = self.selector.evidence(scene, example.features)
                cases.append(self.case(example, scene.detections, "posterior", evidence))
        return cases

    def counts(self, cases: Sequence[Case], **changes: Any) -> np.ndarray:
        selector: Selector[Any] = self.heuristic if "heuristic" in cases[0].judged else self.selector
        return np.stack([thing_counts([case], selector, changes, self.categories) for case in cases])

    def tuned(self, order: str) -> np.ndarray:
        cases = self.plain_cases(self.train + self.val)
        grid = np.stack([self.counts(cases, min_score=s, overlap=o, order=order) for s, o in GRID])
        on_train, on_val = grid[:, : len(self.train)].sum(1), grid[:, len(self.train) :]
        best = [mean_pq(on_train + on_val[:, other].sum(1)).argmax() for other in self.halves[::-1]]
        return np.concatenate([on_val[k, half] for k, half in zip(best, self.halves, strict=True)])

    def calibration(self, cases: Sequence[Case]) -> tuple[float, float]:
        """Over the candidates that PQ would count, and over all of them."""
        rows = []
        for example, case in zip(self.val, cases, strict=True):
            evidence, found = case.judged["posterior"].evidence, case.detections
            cells = evidence.cells
            inside = (np.isin(cells.span_cell, cells.of(i)) - 1 for i in range(len(found)))
            masks = [
                Panoptic.from_spans(found.size, cells.bounds, spans, np.zeros(1)).mask(0) for spans in inside
            ]
            iou, counted = Truth.of(example.truth, self.things).matches(masks, found.category_ids)
            rows.append(np.stack([evidence.arrays["probability"], iou > 0, counted], axis=1))
        table = np.concatenate(rows)
        table = table[table[:, 0] > 0.1]
        table = table[table[:, 0].argsort()]
        counted, everything = (
            float(np.mean([abs(part[:, 0].mean() - part[:, 1].mean()) for part in np.array_split(kept, 10)]))
            for kept in (table[table[:, 2] > 0], table)
        )
        return counted, everything


def row(name: str, counts: np.ndarray, *baselines: np.ndarray) -> None:
    cells = [name, f"{100 * mean_pq(counts.sum(0)):.1f}"]
    for baseline in baselines:
        found = PairedBootstrap(baseline, counts).over(np.ones(counts.shape[1], dtype=bool))
        cells.append(f"{100 * found.change:+.1f} [{100 * found.low:+.1f}, {100 * found.high:+.1f}]")
    print("| " + " | ".join(cells) + " |", flush=True)


def main_table(study: Study) -> np.ndarray:
    cases, tuned = study.cases(), study.tuned("score")
    full = study.counts(cases)
    print("| selection | things PQ | against the tuned heuristic | against `posterior` |\n|---|---|---|---|")
    row("panopticapi's defaults", study.counts(study.plain_cases(study.val)), tuned, full)
    row("tuned heuristic", tuned, tuned, full)
    row("tuned heuristic, small first", study.tuned("small-first"), tuned, full)
    row("`posterior`", full, tuned, full)
    row("contested pixels to the smaller mask", study.counts(cases, order="small-first"), tuned, full)
    row("contested pixels to the higher score", study.counts(cases, order="score"), tuned, full)
    row("masks not refined", study.counts(study.cases(refine=False)), tuned, full)
    row("fitted without feature likelihoods", study.counts(study.cases(likelihoods=False)), tuned, full)

    print(
        "\nCalibration error: {:.3f} on candidates that PQ counts, {:.3f} on all".format(
            *study.calibration(cases)
        )
    )
    strange = sum(not c.judged["posterior"].evidence.arrays["familiar_image"].all() for c in cases)
    print(f"Unfamiliar images: {strange} of {len(cases)}")
    selector, started = study.selector, time.process_time()
    doubts = np.array(
        [
            selector.decide(c.detections, c.judged["posterior"].evidence, selector.settings).uncertainty
            for c in cases
        ]
    )
    print(f"Decision: {1000 * (time.process_time() - started) / len(cases):.3f} ms an image")
    pooled = full.sum(1)
    size = pooled[:, TP] + (pooled[:, FP] + pooled[:, FN]) / 2
    doubts, errors = doubts[size > 0], 1 - pooled[size > 0, IOU] / size[size > 0]
    quarters = [f"{part.mean():.2f}" for part in np.array_split(errors[doubts.argsort()], 4)]
    print(f"Uncertainty against 1 - PQ: Spearman {spearmanr(doubts, errors)[0]:.2f}; by quarter {quarters}\n")
    return full


def robustness_table(study: Study, full: np.ndarray) -> None:
    def scored(power: float, cut: float = 0) -> Change:
        def change(example: Example) -> Detections:
            found = example.detections[example.detections.scores >= cut]
            return replace(found, scores=found.scores**power)

        return change

    def boxless(example: Example) -> Detections:
        return replace(example.detections, boxes_xyxy=extents(example.detections.masks), mask_iou=None)

    def perfect(example: Example) -> Detections:
        found = perfected(example.detections, Truth.of(example.truth, study.things), np.random.default_rng(0))
        return replace(found, boxes_xyxy=extents(found.masks))

    changes: dict[str, Change] = {
        "scores cubed": scored(3),
        "scores cube-rooted": scored(1 / 3),
        "cut at 0.5": scored(1, 0.5),
        "cut at 0.5, then cubed": scored(3, 0.5),
        "cut at 0.5, then cube-rooted": scored(1 / 3, 0.5),
        "no `mask_iou`": lambda example: replace(example.detections, mask_iou=None),
        "no boxes, no `mask_iou`": boxless,
        "true masks wherever one matches": perfect,
    }
    print(
        "| input | things PQ | against panopticapi's defaults on it | against unchanged input |\n|---|---|---|---|"
    )
    for name, change in changes.items():
        row(name, study.counts(study.cases(change)), study.counts(study.plain_cases(study.val, change)), full)
    unrefined = study.counts(study.cases(perfect, refine=False))
    row("the same, not refined", unrefined, study.counts(study.plain_cases(study.val, perfect)), full)
    row(
        "every category unknown",
        study.counts(study.cases(named=False)),
        study.counts(study.plain_cases(study.val)),
        full,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    study = Study(arguments.sample, arguments.work)
    robustness_table(study, main_table(study))
