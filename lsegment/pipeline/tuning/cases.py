"""Images ready to be decided again and again: evidence, and the truth as pixel counts in each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from lsegment.datasets.index import ImageId
from lsegment.errors import InputError, describe
from lsegment.evaluation.counting import counted
from lsegment.evaluation.pq import IOU, TP, add_counts
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.stage import Item
from lsegment.pipeline.tuning.settings import Objective
from lsegment.selection.base import Decision, Evidence, Scene, Selector
from lsegment.structures import Categories, Detections, Panoptic
from lsegment.structures.spans import overlap_spans


@dataclass(frozen=True)
class Judged:
    """One selector's evidence for one image, with the truth cut by its cells."""

    evidence: Evidence
    shared: np.ndarray
    """(pairs, 3): a cell, a row of the `overlap_table`, and the pixels that they share."""

    @classmethod
    def of(cls, evidence: Evidence, truth: Panoptic) -> "Judged":
        cells, rows = evidence.cells, len(truth) + 1
        in_cells, in_truth, lengths = overlap_spans(cells.bounds, truth.bounds)
        pair_of = cells.span_cell[in_cells].astype(np.int64) * rows + truth.span_segment[in_truth] + 1
        pairs, places = np.unique(pair_of, return_inverse=True)
        shared = np.stack([*np.divmod(pairs, rows), np.bincount(places, lengths).astype(np.int64)], axis=1)
        return cls(evidence, shared)


@dataclass(frozen=True)
class Case:
    image_id: ImageId
    file_name: str
    digest: str
    detections: Detections
    true_classes: np.ndarray
    iscrowd: np.ndarray
    judged: Mapping[str, Judged]
    """By selector name."""


def make_cases(plan: Plan, items: list[Item]) -> dict[int, Case | str]:
    """By position, from items that hold their evidence: a case, or the cause of the image's failure."""

    def make(item: Item) -> Case | str:
        if item.error or item.detections is None or item.digest is None:
            return str(item.error)
        try:
            truth = plan.truth(item.record, item.size)
        except InputError as error:
            return describe(error)
        found = item.detections
        evidence = {plan.recipe.selector.name: item.payload}
        if (baseline := plan.recipe.baseline).name not in evidence:
            [evidence[baseline.name]] = plan.selector(baseline).gather([Scene(found, None)], "cpu")
        judged = {name: Judged.of(each, truth) for name, each in evidence.items()}
        classes = plan.categories.positions(truth.category_ids)
        return Case(
            item.record.image_id, item.record.file_name, item.digest, found, classes, truth.iscrowd, judged
        )

    return {item.record.position: make(item) for item in items}


def thing_counts(
    cases: Sequence[Case],
    selector: Selector[Any],
    changes: Mapping[str, Any],
    categories: Categories,
    objective: Objective = "pq",
) -> np.ndarray:
    """(things, 4) counts over the cases, as `segment` would score them with these settings changed.

    Their `mean_pq` is the objective. For an accuracy they are one row, in which each image is a match with an
    IoU of 0 or 1.
    """
    settings = type(selector.settings).model_validate(selector.settings.model_dump() | dict(changes))
    counts = np.zeros((len(categories), 4))
    for case in cases:
        judged = case.judged[settings.name]
        selection = selector.decide(case.detections, judged.evidence, settings)
        classes, is_thing = (
            categories.positions(selection.category_ids),
            categories.isthing[case.true_classes],
        )
        if objective == "pq":
            table = _overlaps(judged.shared, selection.owners, len(case.true_classes), len(case.detections))
            add_counts(table, case.true_classes, case.iscrowd, classes, categories.isthing, 0, counts)
        elif not case.iscrowd[is_thing].any():
            verdict = counted(case.true_classes[is_thing], classes[selection.decisions == Decision.SELECTED])
            counts[0, [IOU, TP]] += verdict.count_right if objective == "count" else verdict.labels_right, 1
    return counts[categories.isthing] if objective == "pq" else counts[:1]


@numba.njit(cache=True)
def _overlaps(shared: np.ndarray, owners: np.ndarray, truths: int, candidates: int) -> np.ndarray:
    table = np.zeros((truths + 1, candidates + 1))
    for cell, row, pixels in shared:
        table[row, owners[cell] + 1] += pixels
    return table
