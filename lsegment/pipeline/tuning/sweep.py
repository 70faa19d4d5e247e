"""One `tune` call: the selectors that it searches, its log of trials, and what it writes at the end."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from lsegment.datasets.base import DatasetSettings
from lsegment.errors import InputError
from lsegment.evaluation.bootstrap import PairedBootstrap
from lsegment.evaluation.pq import mean_pq
from lsegment.pipeline.backlog import input_digest
from lsegment.pipeline.plan import make_plan, open_source, require_truth
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stage import require_mostly_usable, skipped_note
from lsegment.pipeline.stuff import StuffSettings
from lsegment.pipeline.tuning.cases import Case, thing_counts
from lsegment.pipeline.tuning.split import FITTED, REPORT, TUNE, group_names, split
from lsegment.selection.base import Selector, Span
from lsegment.storage import files, models
from lsegment.storage.schemas import id_type
from lsegment.storage.tables import write_table
from lsegment.storage.workspace import CHECKPOINTS, Workspace

Space = Mapping[str, Span | Sequence[Any]]
Trial = dict[str, dict[str, Any]]
"""By selector name: the settings tried, and their `score` on the tuning part."""


class Sweep:
    """Building one checks the call, and changes nothing."""

    def __init__(self, source: str, output: str, recipe: Recipe, limit: int | None, overwrite: bool) -> None:
        self.recipe, self.limit = recipe, limit
        dataset, self.index = open_source(source, recipe)
        require_truth(dataset, "tuning")
        # Stuff lies under the things, so it has no say in their PQ.
        self.plan = plan = make_plan(
            dataset, self.index, recipe.model_copy(update={"stuff": StuffSettings()})
        )
        self.selector = selector = plan.selector()
        self.selectors = {
            recipe.baseline.name: plan.selector(recipe.baseline),
            recipe.selector.name: selector,
        }
        self.spaces: dict[str, Space] = {name: each.search_space for name, each in self.selectors.items()}
        self.spaces[recipe.selector.name] = _narrowed(selector, recipe.tune.space)
        group_names([record.file_name for record in self.index.records(limit)], recipe.tune.group)
        call = [
            input_digest(dataset, self.index, limit),
            recipe.model_dump(mode="json", include={"selector", "baseline", "tune", "seed", "stuff"}),
            [plan.detector and plan.detector.fingerprint, plan.occlusion.fingerprint, selector.fingerprint],
        ]
        self.workspace = Workspace.open(output, "tune", call, overwrite)
        self._log = self.workspace.file(CHECKPOINTS, "trials.json")

    def divide(self, made: Mapping[int, Case | str]) -> list[Case]:
        """Split the usable images. Returns those to tune on."""
        outcomes = [made[position] for position in sorted(made)]
        self.cases = [case for case in outcomes if isinstance(case, Case)]
        errors = [error for error in outcomes if isinstance(error, str)]
        require_mostly_usable(len(self.cases), errors)
        self.groups = group_names([case.file_name for case in self.cases], self.recipe.tune.group)
        fitted = self.plan.fitted_images(self.selector)
        self.parts = split(
            self.groups, [case.digest in fitted for case in self.cases], self.recipe.tune, self.recipe.seed
        )
        self.notes = [*self.plan.notes, *self.selector.notes(self.plan.detector_name), *skipped_note(errors)]
        return [case for case, part in zip(self.cases, self.parts, strict=True) if part == TUNE]

    def earlier_trials(self) -> list[Trial]:
        return list(files.read_json(self._log)) if files.exists(self._log) else []

    def save_trials(self, trials: Sequence[Trial]) -> None:
        files.write_bytes(self._log, json.dumps(trials).encode(), durable=True)

    def conclude(self, trials: Sequence[Trial]) -> None:
        """Score each selector's best trial on the report part, and write the results."""
        name, file = self.recipe.selector.name, self.workspace.file
        rows = [
            {"trial": k, "selector": n, **tried}
            for k, trial in enumerate(trials)
            for n, tried in trial.items()
        ]
        columns = dict.fromkeys(["trial", "selector", "score", *(key for row in rows for key in row)])
        write_table(
            file("trials.parquet"), pa.table({key: [row.get(key) for row in rows] for key in columns})
        )
        ids = [str(case.image_id) if self.plan.string_ids else case.image_id for case in self.cases]
        division = {
            "image_id": pa.array(ids, id_type(self.plan.string_ids)),
            "group": self.groups,
            "part": self.parts,
        }
        write_table(file("split.parquet"), pa.table(division))

        reported = defaultdict(list)
        for case, group, part in zip(self.cases, self.groups, self.parts, strict=True):
            if part == REPORT:
                reported[group].append(case)
        results, counts, baseline = {}, {}, self.recipe.baseline.name
        count = partial(thing_counts, categories=self.plan.categories, objective=self.recipe.tune.objective)
        for each, selector in self.selectors.items():
            best = best_trial([trial[each] for trial in trials])
            settings = {key: value for key, value in trials[best][each].items() if key != "score"}
            counts[each] = np.stack([count(cases, selector, settings) for cases in reported.values()])
            untuned = sum(count(cases, selector, {}) for cases in reported.values())
            results[each] = {
                "trial": best,
                "settings": settings,
                "tune_score": trials[best][each]["score"],
                "report_score": float(mean_pq(counts[each].sum(axis=0))),
                "untuned_report_score": float(mean_pq(np.asarray(untuned))),
                "all_images_score": float(mean_pq(count(self.cases, selector, settings))),
            }
        everything = np.ones(counts[name].shape[1], dtype=bool)
        summary = {
            "selector": name,
            "baseline": baseline,
            "objective": self.recipe.tune.objective,
            "trials": len(trials),
            "images": {part: self.parts.count(part) for part in (TUNE, REPORT, FITTED)},
            "groups": len(set(self.groups)),
            "results": results,
            "against_baseline": asdict(PairedBootstrap(counts[baseline], counts[name]).over(everything)),
            "notes": self.notes,
        }
        files.write_bytes(
            file("recipe.yaml"), self._tuned_recipe(results[name]["settings"]).to_yaml().encode(), True
        )
        files.write_json(file("summary.json"), summary)

    def _tuned_recipe(self, settings: dict[str, Any]) -> Recipe:
        """Without this sweep's own input, which must not come along to other images unnoticed."""
        recipe, model = self.recipe, getattr(self.recipe.selector, "model", None)
        if model and not models.is_shipped(model):
            settings = settings | {"model": models.locate(model)}
        changes = {
            "selector": recipe.selector.model_copy(update=settings),
            "dataset": DatasetSettings(),
            "detections": None,
            "occlusion": recipe.occlusion.model_copy(update={"folder": None}),
            "stuff": recipe.stuff.model_copy(update={"labels": None, "results": None}),
        }
        return recipe.model_copy(update=changes)


def best_trial(trials: Sequence[Mapping[str, Any]]) -> int:
    """Accuracies often tie. Then the first trial, which is the recipe's, wins; else the most central one."""
    scores = np.array([trial["score"] for trial in trials])
    tied = np.flatnonzero(scores == scores.max())
    if tied[0] == 0:
        return 0
    off_centre = np.zeros(len(tied))
    for key in trials[0]:
        if isinstance(trials[0][key], float):
            values = np.array([trials[k][key] for k in tied.tolist()])
            off_centre += np.abs(values - np.median(values)) / (np.ptp(values) or 1)
    return int(tied[off_centre.argmin()])


def _narrowed(selector: Selector[Any], given: Space) -> Space:
    own, settings = selector.search_space, selector.settings
    for key, values in given.items():
        if key not in own:
            raise InputError(f"tune.space.{key}: {settings.name} can search {', '.join(own)}")
        ends = [values.low, values.high] if isinstance(values, Span) else values
        if not ends or (
            isinstance(values, Span) and (values.low > values.high or (values.log and values.low <= 0))
        ):
            raise InputError(
                f"tune.space.{key}: needs a choice, or a low below its high (and above 0 for log)"
            )
        try:
            for value in ends:
                type(settings).model_validate(settings.model_dump() | {key: value})
        except ValidationError as error:
            raise InputError(f"tune.space.{key}: {error.errors()[0]['msg']}; got {value!r}") from error
    return {**own, **given}
