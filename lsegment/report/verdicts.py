"""What PQ made of each segment of one image. `evaluation.pq.add_counts` sums the same verdicts by class."""

from typing import Literal, NamedTuple

import numpy as np

from lsegment.evaluation.pq import overlap_table
from lsegment.structures import Panoptic


class Verdict(NamedTuple):
    kind: Literal["matched", "false", "missed", "ignored"]
    iou: float | None = None


def judge(truth: Panoptic, result: Panoptic) -> tuple[list[Verdict], list[Verdict]]:
    """For the true segments, and for the result's."""
    table = overlap_table(truth, result)
    shared, on_void = table[1:, 1:], table[0, 1:]
    alike = truth.category_ids[:, None] == result.category_ids
    ious = shared / np.maximum(truth.areas[:, None] + result.areas - shared - on_void, 1)

    last_crowds = {int(truth.category_ids[t]): t for t in np.flatnonzero(truth.iscrowd).tolist()}
    excused = on_void + (shared * alike)[list(last_crowds.values())].sum(axis=0) > result.areas / 2
    of_truth = [Verdict("ignored" if crowd else "missed") for crowd in truth.iscrowd]
    of_result = [Verdict("ignored" if each else "false") for each in excused]
    for t, p in np.argwhere(alike & (ious > 0.5) & ~truth.iscrowd[:, None]).tolist():
        of_truth[t] = of_result[p] = Verdict("matched", round(float(ious[t, p]), 3))
    return of_truth, of_result
