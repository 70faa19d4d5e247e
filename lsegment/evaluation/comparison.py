"""Two runs over the same images and truth, side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lsegment.errors import InputError
from lsegment.evaluation.bootstrap import Difference, PairedBootstrap
from lsegment.evaluation.pq import FLOORS, groups, qualities, unpack_counts
from lsegment.storage.runs import RunFolder
from lsegment.structures import Categories

UNITS = 2000
"""More images than this are dealt into this many lots, which are resampled instead. Memory then stays flat."""


@dataclass(frozen=True)
class ImageChange:
    file_name: str
    first: float
    second: float
    """The image's own PQ, over its things of all classes together."""


@dataclass(frozen=True)
class Comparison:
    images: int
    groups: dict[str, Difference]
    classes: list[tuple[str, Difference]]
    """From the largest loss to the largest gain."""
    changed_most: list[ImageChange]


def compare_runs(first: RunFolder, second: RunFolder, shown: int = 10) -> Comparison:
    manifests = [run.complete_manifest() for run in (first, second)]
    for run, manifest in zip((first, second), manifests, strict=True):
        if not manifest["pq"]:
            raise InputError(f"{run.path}: has no PQ, as its source has no truth")
    names = _same_images(first, second)
    if manifests[0]["categories"] != manifests[1]["categories"]:
        raise InputError(f"{first.path} and {second.path} were scored over different categories")
    categories = Categories.from_coco(manifests[0]["categories"])
    number = {image: k for k, image in enumerate(sorted(names))}

    lots = np.zeros((2, min(len(names), UNITS), len(categories), 4))
    pooled = np.zeros((2, len(names), 4))
    for side, run in enumerate((first, second)):
        for row in run.rows(["image_id", "pq_counts"]):
            counts, k = np.zeros((len(FLOORS), len(categories), 4)), number[str(row["image_id"])]
            unpack_counts(row["pq_counts"] or (), categories, counts)
            lots[side, k % UNITS] += counts[0]
            pooled[side, k] = counts[0, categories.isthing].sum(axis=0)

    bootstrap, occurs = PairedBootstrap(lots[0], lots[1]), lots.sum(axis=(0, 1, 3)) > 0
    classes = [
        (c.name, bootstrap.over(categories.ids == c.id)) for k, c in enumerate(categories) if occurs[k]
    ]
    image_pq = np.nan_to_num(
        qualities(pooled)["pq"], nan=1.0
    )  # With nothing true or predicted, all is right.
    # Weighted by segments, or the list would be images with one object each.
    weight = np.abs(image_pq[1] - image_pq[0]) * pooled[..., 1:].sum(axis=2).max(axis=0)
    file_names = [names[image] for image in number]
    return Comparison(
        len(names),
        {
            name: bootstrap.over(members)
            for name, members in groups(categories).items()
            if occurs[members].any()
        },
        sorted(classes, key=lambda named: named[1].change),
        [
            ImageChange(file_names[k], *image_pq[:, k].tolist())
            for k in np.argsort(-weight, kind="stable")[:shown]
            if weight[k] > 1e-12
        ],
    )


def _same_images(first: RunFolder, second: RunFolder) -> dict[str, str]:
    """File names by image id, once ids, content and truth are seen to agree."""
    columns = ["image_id", "file_name", "image_digest", "truth_digest"]
    ours: dict[str, Any] = {str(row.pop("image_id")): tuple(row.values()) for row in first.rows(columns)}
    names = {}
    both = f"{first.path} and {second.path}"
    for row in second.rows(columns):
        image, name = str(row["image_id"]), row["file_name"]
        if image not in ours:
            raise InputError(f"{both} are over different images: only the second has {name}")
        _, image_digest, truth_digest = ours.pop(image)
        if image_digest and row["image_digest"] and image_digest != row["image_digest"]:
            raise InputError(f"{both} are over different images: the content of {name} differs")
        if truth_digest != row["truth_digest"]:
            raise InputError(f"{both} were scored against different truth, as for {name}")
        names[image] = name
    if ours:
        raise InputError(
            f"{both} are over different images: only the first has {next(iter(ours.values()))[0]}"
        )
    return names
