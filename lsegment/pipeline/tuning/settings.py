"""The `tune` section of a recipe."""

import re
from typing import Literal

from pydantic import Field, PositiveInt

from lsegment.selection.base import Span
from lsegment.settings import Settings

Objective = Literal["pq", "count", "labels"]
OBJECTIVES: dict[Objective, str] = {
    "pq": "Things PQ",
    "count": "Images with the count right",
    "labels": "Images with the count and labels right",
}


class TuneSettings(Settings):
    objective: Objective = "pq"
    trials: PositiveInt = 200
    """Each tries one setting of the selector, and one of the baseline beside it."""
    report_share: float = Field(0.5, gt=0, lt=1)
    """Of the images, kept out of the search and reported on."""
    group: re.Pattern[str] | None = None
    """Images stay on one side if this matches the same text (its first group, if any) in their file names."""
    space: dict[str, Span | list[bool | float | str | None]] = Field(default_factory=dict)
    """Replaces the selector's own range of a key: `{low, high, log}`, or a list of choices. One choice pins it."""
