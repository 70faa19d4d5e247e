"""A caller's boxes, masks, scores and labels, checked and packed as `Detections`."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lsegment.api.arrays import to_numpy
from lsegment.api.layouts import columns_of
from lsegment.datasets.segmentation import parse_mask
from lsegment.detectors.custom import named_categories
from lsegment.errors import InputError, malformed
from lsegment.structures import BACKGROUND, Categories, Detections, Mask, Size
from lsegment.structures.boxes import checked_boxes
from lsegment.structures.categories import name_key
from lsegment.structures.detections import require_few_enough

Names: TypeAlias = Mapping[int, str] | Mapping[str, str] | Sequence[str] | Categories


def as_detections(output: Any, size: Sequence[int], names: Names) -> Detections:
    """What `Segmenter.select` takes, as what a detector returns. `size` starts with height and width."""
    return read_candidates(output, (int(size[0]), int(size[1])), names, needs_masks=None)


def categories_of(names: Names) -> Categories:
    if isinstance(names, Mapping | Categories):
        return named_categories(names, "names")
    if isinstance(names, str) or not isinstance(names, Sequence | np.ndarray):
        raise InputError(f"names must be a dict from label to name, not a {type(names).__name__}")
    return named_categories(dict(enumerate(names)), "names")


def read_candidates(output: Any, size: Size, names: Names, needs_masks: str | None) -> Detections:
    """`needs_masks` names a selector for which boxes alone will not do."""
    columns = columns_of(output)
    scores = to_numpy(columns["scores"], "scores")
    if scores.ndim != 1:
        raise InputError(f"scores: expected shape (N,), not {scores.shape}")
    count = len(scores)

    def column(key: str, *shape: int) -> np.ndarray:
        values = _shaped(columns[key], key, (count, *shape))
        if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
            raise InputError(f"{key}: holds a value that is not a finite number")
        return values

    with malformed("candidates"):
        require_few_enough(count)
    ids = _category_ids(_shaped(columns["labels"], "labels", (count,)), names)
    boxes = _checked_boxes(column("boxes", 4), size) if "boxes" in columns else None
    if "masks" in columns:
        masks = _masks(columns["masks"], count, size)
    elif needs_masks and count:
        raise InputError(f"{needs_masks} needs `masks`; nms, soft-nms and diou-nms take boxes alone")
    else:
        masks = tuple(Mask.from_box(box, size) for box in (() if boxes is None else boxes))
    return Detections(
        size,
        np.array([mask.extent for mask in masks]) if boxes is None else boxes,
        column("scores"),
        ids,
        masks,
        **{key: column(key) for key in ("mask_iou", "occlusion") if key in columns},
    )


def _shaped(values: Any, key: str, shape: tuple[int, ...]) -> np.ndarray:
    array = to_numpy(values, key)
    if array.shape != shape and (array.size or shape[0]):
        raise InputError(f"{key}: expected shape {shape} for {shape[0]} scores, not {array.shape}")
    return array.reshape(shape)


def _category_ids(labels: np.ndarray, names: Names) -> np.ndarray:
    categories, values = categories_of(names), labels.tolist()
    if all(isinstance(label, str) for label in values):
        return np.array([_id_of(label, categories) for label in values], dtype=np.int64)
    if labels.dtype.kind not in "fiu" or (labels % 1 != 0).any():
        raise InputError(f"labels must be whole numbers or names, not such as {values[:3]}")
    if not isinstance(names, Mapping | Categories) and not (len(names) and name_key(names[0]) == BACKGROUND):
        raise InputError(
            "a list of names does not say whether labels count from 0 or from 1, unless it starts with "
            "`background`; give dict(enumerate(names)) or dict(enumerate(names, 1))"
        )
    if len(unknown := np.setdiff1d(labels, categories.ids)):
        raise InputError(f"label {unknown[0]:g} is not among the {len(categories)} in names")
    return labels.astype(np.int64)


def _id_of(label: str, categories: Categories) -> int:
    if category := categories.named(label):
        return category.id
    nearest = difflib.get_close_matches(label, [category.name for category in categories], n=1)
    raise InputError(f"label {label!r} is not in names" + "".join(f"; did you mean {n!r}?" for n in nearest))


def _checked_boxes(boxes: np.ndarray, size: Size) -> np.ndarray:
    try:
        return checked_boxes(boxes, size)
    except ValueError as error:
        hint = "; transformers' post-processing needs target_sizes" * ("pixels" in str(error))
        raise InputError(f"{error}{hint}") from error


def _masks(stack: Any, count: int, size: Size) -> tuple[Mask, ...]:
    """One at a time, so that a stack on a GPU is never copied whole."""
    shape = tuple(getattr(stack, "shape", ()))
    if not count and (shape[:1] == (0,) or (isinstance(stack, Sequence) and not stack)):
        return ()
    if not isinstance(stack, list | tuple) and shape not in ((count, *size), (count, 1, *size)):
        raise InputError(
            f"masks: expected shape {(count, *size)} for {count} scores and this image, "
            f"not {shape or type(stack).__name__}"
        )
    if len(stack) != count:
        raise InputError(f"masks: expected {count} for {count} scores, not {len(stack)}")
    return tuple(_mask(mask, size, f"masks[{k}]") for k, mask in enumerate(stack))


def _mask(mask: Any, size: Size, what: str) -> Mask:
    if isinstance(mask, Mapping):
        counts = mask.get("counts")
        with malformed(what):
            return parse_mask(
                {**mask, "counts": counts.decode() if isinstance(counts, bytes) else counts}, size
            )
    array = to_numpy(mask, what)
    if array.shape not in (size, (1, *size)):
        raise InputError(f"{what}: expected shape {size}, the image's, not {array.shape}")
    array = array.reshape(size)
    if array.dtype.kind not in "bfiu":
        raise InputError(f"{what}: expected booleans or numbers, not {array.dtype}")
    if array.dtype.kind != "b":
        low, high = array.min(), array.max()
        top = 255 if array.dtype.kind != "f" and high > 1 else 1
        if not -0.01 <= low <= high <= 1.01 * top:
            raise InputError(
                f"{what}: expected values from 0 to {top}, not from {low:g} to {high:g}; for logits, give masks > 0"
            )
        array = array > (0.5 if top == 1 else 127 if high > 127 else 0)
    rows, columns = np.flatnonzero(array.any(axis=1)), np.flatnonzero(array.any(axis=0))
    if not len(rows):
        return Mask.from_array(array[:0, :0], size)
    crop = array[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Mask.from_array(crop, size, (int(columns[0]), int(rows[0])))
