"""Which images a sweep tunes on, and which it reports on. Frames of one group stay together."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lsegment.errors import InputError
from lsegment.pipeline.tuning.settings import TuneSettings

TUNE, REPORT, FITTED = "tune", "report", "fitted"
_BEFORE_LAST_NUMBER = re.compile(r"^(.*?)\d+(?:[^/\d]|(?<=[a-zA-Z])\d+(?=[a-zA-Z]))*\.\w+$")
"""Digits between letters, as in `leftImg8bit`, are part of a word."""
LARGEST_GROUP = 0.8
"""Names that put more than this share of the images in one group are serial numbers, not frame numbers."""


def group_names(file_names: Sequence[str], pattern: re.Pattern[str] | None) -> list[str]:
    """By default, images are one group if their names agree up to the last number, as video frames do."""
    found = [(pattern or _BEFORE_LAST_NUMBER).search(name) for name in file_names]
    if pattern and None in found:
        raise InputError(f"tune.group does not match the file name {file_names[found.index(None)]}")
    names = [
        str(m[1 if m.re.groups else 0]) if m else name for m, name in zip(found, file_names, strict=True)
    ]
    if pattern is None and max(Counter(names).values()) > LARGEST_GROUP * len(names):
        return list(file_names)
    return names


def split(groups: Sequence[str], fitted: Sequence[bool], settings: TuneSettings, seed: int) -> list[str]:
    """Each image's part. A group that the model has seen any of is in neither: it would flatter the model."""
    seen = {group for group, was_fitted in zip(groups, fitted, strict=True) if was_fitted}
    sizes = Counter(group for group in groups if group not in seen)
    if len(sizes) < 2:
        cause = f"the selector or the detector was fitted on {sum(fitted):,} of the {len(groups):,} images"
        raise InputError(
            "nothing is left to report on: "
            + (f"{cause}; tune on others" if seen else "the images are all one group; see tune.group")
        )
    names = sorted(sizes)
    order = [names[k] for k in np.random.default_rng(seed).permutation(len(names))]
    reported = np.cumsum([sizes[name] for name in order[:-1]])
    count = int(np.abs(reported - settings.report_share * sizes.total()).argmin()) + 1
    parts = {name: REPORT if k < count else TUNE for k, name in enumerate(order)}
    return [parts.get(group, FITTED) for group in groups]
