"""What a sweep's page says: the objective over each parameter, for the selector and its baseline."""

import random
from contextlib import suppress
from itertools import accumulate
from typing import Any

from lsegment.errors import InputError
from lsegment.pipeline.tuning.settings import OBJECTIVES
from lsegment.report.charts import Axis, Chart, is_number
from lsegment.report.page import figure
from lsegment.selection.base import Span
from lsegment.selection.registry import selector_class
from lsegment.storage import files
from lsegment.storage.tables import read_table

CHOICES = 5
"""A parameter that took no more values than this is drawn as a choice among them."""


def describe_sweep(folder: str, summary: dict[str, Any]) -> dict[str, Any]:
    rows = read_table(files.join(folder, "trials.parquet")).to_pylist()
    scores = Axis.over(100 * row["score"] for row in rows)
    charts = {}
    for name in dict.fromkeys([summary["selector"], *summary["results"]]):
        result, trials = summary["results"][name], [row for row in rows if row["selector"] == name]
        tone = "own" if name == summary["selector"] else "other"
        charts[name] = [
            _over(key, _is_logarithmic(name, key), trials, result["trial"], scores, tone)
            for key in result["settings"]
        ]
        charts[name].append(_progress(trials, scores, tone))
    return {"sweep": summary, "objective": OBJECTIVES[summary["objective"]], "charts": charts, "missing": []}


def _is_logarithmic(selector: str, key: str) -> bool:
    with suppress(InputError):  # A user's own selector need not be installed here.
        span = selector_class(selector).search_space.get(key)
        return isinstance(span, Span) and span.log
    return False


def _over(key: str, log: bool, trials: list[dict[str, Any]], best: int, scores: Axis, tone: str) -> Chart:
    values = [trial[key] for trial in trials]
    if all(map(is_number, values)) and len(set(values)) > CHOICES:
        axis, places = Axis.over(values, log and max(values) > 10 * min(values) > 0), values
    else:
        choices = sorted(set(values), key=lambda value: (value if is_number(value) else 0, str(value)))
        axis, spread = Axis.of_choices([figure(choice) for choice in choices]), random.Random(0)
        places = [choices.index(value) + spread.uniform(-0.2, 0.2) for value in values]
    pairs = [(place, 100 * trial["score"]) for place, trial in zip(places, trials, strict=True)]
    chart = Chart(key, axis, scores, key + " (log scale)" * axis.log, f"best {figure(values[best])}")
    chart.add("dots", tone, pairs)
    chart.add("ring", "best", [pairs[best]])
    return chart


def _progress(trials: list[dict[str, Any]], axis: Axis, tone: str) -> Chart:
    scores = [100 * trial["score"] for trial in trials]
    chart = Chart("The search", Axis.over([1, len(trials)], whole=True), axis, "trial", "the best so far")
    chart.add("dots", tone, enumerate(scores, start=1))
    chart.add("line", "best", enumerate(accumulate(scores, max), start=1))
    return chart
