"""The `tune` section of a recipe."""

import re

from pydantic import Field, PositiveInt

from lsegment.selection.base import Span
from lsegment.settings import Settings


class TuneSettings(Settings):
    trials: PositiveInt = 200
    """Each tries one setting of the selector, and one of the heuristic beside it."""
    report_share: float = Field(0.5, gt=0, lt=1)
    """Of the images, kept out of the search and reported on."""
    group: re.Pattern[str] | None = None
    """Images stay on one side if this matches the same text (its first group, if any) in their file names."""
    space: dict[str, Span | list[float | str | None]] = Field(default_factory=dict)
    """Replaces the selector's own range of a key: `{low, high, log}`, or a list of choices. One choice pins it."""
