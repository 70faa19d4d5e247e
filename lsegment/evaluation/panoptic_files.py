"""PQ of one COCO panoptic file against another."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import rapidjson

from lsegment.datasets.base import DatasetSettings
from lsegment.datasets.coco import Coco
from lsegment.datasets.index import Index, Record
from lsegment.devices import usable_cores
from lsegment.errors import InputError
from lsegment.evaluation.pq import count_image
from lsegment.storage import files
from lsegment.structures import Categories, Panoptic

MERGED_STUFF_NOTE = (
    "The truth has stuff classes and the result has none: all stuff is scored as one `background`."
)


@dataclass(frozen=True)
class Evaluation:
    counts: np.ndarray
    """(floors, categories, 4)"""
    categories: Categories
    notes: list[str]


def _open(path: str, is_truth: bool) -> tuple[Coco, Index]:
    dataset, index = Coco(files.absolute(path), DatasetSettings()), Index()
    dataset.needs_categories = is_truth
    dataset.scan(index)
    if not dataset.is_panoptic and (is_truth or dataset.has_truth):
        raise InputError(f"{path}: not a COCO panoptic file: no annotation has segments_info")
    return dataset, index


def evaluate_files(prediction_path: str, truth_path: str) -> Evaluation:
    """Images are paired by id, and categories by name where both files have it, else by id."""
    truth, truth_index = _open(truth_path, is_truth=True)
    predicted, predicted_index = _open(prediction_path, is_truth=False)
    only_background = predicted.categories.background.id in predicted.categories and (
        not predicted.categories.has_real_stuff
    )
    merge = only_background and truth.categories.has_real_stuff
    categories = truth.categories.things_and_background() if merge else truth.categories
    same_name = {
        own: twin
        for own, twin in predicted.categories.match(categories).items()
        if own not in categories or categories[own].name != predicted.categories[own].name
    }

    def read_prediction(annotation: dict[str, Any], true: Panoptic) -> Panoptic:
        result, path = predicted.read_panoptic(annotation, true.size), predicted.png_path(annotation)
        if not result.areas.all():
            absent = annotation["segments"][result.areas.argmin()][0]
            raise InputError(f"{path}: segment {absent} is in segments_info but not in the PNG")
        ids = [same_name.get(i, i) for i in result.category_ids.tolist()]
        if unknown := [i for i in ids if i not in categories]:
            raise InputError(f"{path}: category {unknown[0]} is not among those of {truth_path}")
        return replace(result, category_ids=np.array(ids, dtype=np.int64))

    def score(pair: tuple[Record, list[dict[str, Any]]]) -> np.ndarray:
        record, annotations = pair
        if len(annotations) > 1:
            raise InputError(f"{prediction_path}: image {record.image_id} has {len(annotations)} annotations")
        true = truth.truth(record, None)
        result = read_prediction(annotations[0], true) if annotations else Panoptic.void(true.size)
        return count_image(
            true.with_stuff_as_background(truth.categories) if merge else true, result, categories
        )

    pairs = (
        (record, rapidjson.loads(predicted_index.attached("truth", record.image_id)))
        for record in truth_index.annotated()
    )
    counts: Any = 0
    images = missing = 0
    with ThreadPoolExecutor(usable_cores()) as pool:
        while chunk := list(itertools.islice(pairs, 256)):
            counts += sum(pool.map(score, chunk))
            images += len(chunk)
            missing += sum(not annotations for _, annotations in chunk)
    if missing == images:
        raise InputError(f"{prediction_path} and {truth_path} have no image id in common")
    notes = [MERGED_STUFF_NOTE] if merge else []
    if missing:
        notes.append(
            f"{missing:,} of {images:,} images have no prediction; their true segments count as misses."
        )
    return Evaluation(counts, categories, notes)
