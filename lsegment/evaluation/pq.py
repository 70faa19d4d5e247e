"""Panoptic quality (Kirillov et al. 2019), with void and crowds as panopticapi treats them.

*Counts* are a float array (categories, 4) of summed IoU, TP, FP and FN, in the order of a `Categories`.
Counts of different images merge by addition.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from lsegment.structures import Categories, Panoptic
from lsegment.structures.spans import overlap_spans

FLOORS = (0, 100, 400, 900)
IOU, TP, FP, FN = range(4)


def overlap_table(truth: Panoptic, prediction: Panoptic) -> np.ndarray:
    """(T + 1, P + 1) Pixels shared by each true and each predicted segment. Row and column 0 are void."""
    in_truth, in_prediction, lengths = overlap_spans(truth.bounds, prediction.bounds)
    rows, columns = len(truth) + 1, len(prediction) + 1
    pairs = (
        (truth.span_segment[in_truth].astype(np.int64) + 1) * columns
        + prediction.span_segment[in_prediction]
        + 1
    )
    return np.bincount(pairs, lengths, rows * columns).reshape(rows, columns)


def count_image(
    truth: Panoptic, prediction: Panoptic, categories: Categories, floors: Sequence[int] = FLOORS
) -> np.ndarray:
    """(floors, categories, 4) counts. At a floor, smaller things become void, in truth and prediction alike."""
    table = overlap_table(truth, prediction)
    true_classes = categories.positions(truth.category_ids)
    predicted_classes = categories.positions(prediction.category_ids)
    counts = np.zeros((len(floors), len(categories), 4))
    for floor, into in zip(floors, counts, strict=True):
        add_counts(table, true_classes, truth.iscrowd, predicted_classes, categories.isthing, floor, into)
    return counts


@numba.njit(cache=True)
def add_counts(
    table: np.ndarray,
    true_classes: np.ndarray,
    iscrowd: np.ndarray,
    predicted_classes: np.ndarray,
    isthing: np.ndarray,
    floor: int,
    counts: np.ndarray,
) -> None:
    """Add one image to `counts`, from its `overlap_table`. Classes are positions; empty predictions are none."""
    true_areas = table.sum(axis=1)
    voided = np.zeros(len(true_classes), dtype=np.bool_)
    for t, true_class in enumerate(true_classes):
        voided[t] = isthing[true_class] and not iscrowd[t] and true_areas[t + 1] < floor
    found = np.zeros(len(true_classes), dtype=np.bool_)

    for p, predicted_class in enumerate(predicted_classes):
        column = table[:, p + 1]
        area = column.sum()
        if area == 0 or (isthing[predicted_class] and area < floor):
            continue
        on_void, on_crowd, match = column[0], 0.0, -1
        for t in range(len(true_classes)):
            if voided[t]:
                on_void += column[t + 1]
        for t, true_class in enumerate(true_classes):
            if true_class != predicted_class or voided[t]:
                continue
            shared = column[t + 1]
            if iscrowd[t]:
                on_crowd = shared  # Of several crowds of one class, panopticapi heeds the last.
                continue
            union = area + true_areas[t + 1] - shared - on_void
            if shared > union / 2:
                match = t
                counts[predicted_class, IOU] += shared / union
        if match >= 0:
            found[match] = True
            counts[predicted_class, TP] += 1
        elif (on_void + on_crowd) / area <= 0.5:
            counts[predicted_class, FP] += 1

    for t, true_class in enumerate(true_classes):
        if not (found[t] or iscrowd[t] or voided[t]):
            counts[true_class, FN] += 1


def pack_counts(counts: np.ndarray, categories: Categories) -> list[dict[str, Any]]:
    """The entries of (floors, categories, 4) counts that are not all zero, as a table row holds them."""
    entries = []
    for floor, k in np.argwhere(counts.any(axis=2)).tolist():
        iou, tp, fp, fn = counts[floor, k].tolist()
        where = {"floor": FLOORS[floor], "category_id": int(categories.ids[k])}
        entries.append(where | {"iou": iou, "tp": int(tp), "fp": int(fp), "fn": int(fn)})
    return entries


def unpack_counts(entries: Sequence[dict[str, Any]], categories: Categories, into: np.ndarray) -> None:
    """Add packed counts to an array (floors, categories, 4)."""
    if entries:
        floors = [FLOORS.index(entry["floor"]) for entry in entries]
        classes = categories.positions(np.array([entry["category_id"] for entry in entries]))
        into[floors, classes] += [[entry[key] for key in ("iou", "tp", "fp", "fn")] for entry in entries]


def qualities(counts: np.ndarray) -> dict[str, np.ndarray]:
    """PQ, SQ and RQ from counts of any shape (..., 4). NaN where a class was neither true nor predicted."""
    iou, tp, fp, fn = np.moveaxis(counts, -1, 0)
    size = np.where(tp + fp + fn > 0, tp + (fp + fn) / 2, np.nan)
    return {
        "pq": iou / size,
        "sq": np.where(np.isnan(size), np.nan, iou / np.maximum(tp, 1)),
        "rq": tp / size,
    }


def mean_pq(counts: np.ndarray) -> np.ndarray:
    """The mean over the classes that occur, of counts (..., categories, 4); 0 if none does."""
    pq = qualities(counts)["pq"]
    return np.nansum(pq, axis=-1) / np.maximum((~np.isnan(pq)).sum(axis=-1), 1)


def groups(categories: Categories) -> dict[str, np.ndarray]:
    return {
        "All": np.ones(len(categories), dtype=bool),
        "Things": categories.isthing,
        "Stuff": ~categories.isthing,
    }


def summarise(counts: np.ndarray, categories: Categories) -> dict[str, Any]:
    """Shaped like panopticapi's result. A group in which no class occurs has `n` 0 and null figures."""
    each = qualities(counts)
    summary: dict[str, Any] = {}
    for name, members in groups(categories).items():
        scored = members & ~np.isnan(each["pq"])
        means = {key: float(values[scored].mean()) if scored.any() else None for key, values in each.items()}
        summary[name] = means | {"n": int(scored.sum())}
    summary["per_class"] = {
        str(category.id): {key: float(np.nan_to_num(values[k])) for key, values in each.items()}
        for k, category in enumerate(categories)
    }
    return summary
