"""The graph of `tune`: Ray Data gathers evidence once, then Ray Tune's trials decide on it."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from lsegment.distributed import graph
from lsegment.distributed.segment import prepare, through_pools
from lsegment.distributed.session import ray_session, silence_ray
from lsegment.distributed.storage import ray_storage
from lsegment.errors import RunError
from lsegment.evaluation.pq import mean_pq
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.select import Gather
from lsegment.pipeline.stage import Item
from lsegment.pipeline.tuning.cases import Case, make_cases, thing_counts
from lsegment.pipeline.tuning.studies import Studies
from lsegment.pipeline.tuning.sweep import Sweep, Trial
from lsegment.selection.base import Selector
from lsegment.storage.claim import Claim
from lsegment.storage.workspace import CHECKPOINTS
from lsegment.watcher import Watcher

MOST_AT_ONCE = 8
"""A trial learns nothing from those that run beside it."""
SAVE_SECONDS = 3
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # The sweep's own log is what it resumes from.
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_sweep(sweep: Sweep, watcher: Watcher) -> None:
    with sweep.workspace.working(sweep.recipe.resources.lease_seconds) as claim, ray_session():
        cases = sweep.divide(_gather(sweep, claim, watcher))
        trials = sweep.earlier_trials()
        if trials:
            watcher.say(f"Resuming after {len(trials)} trials.")
        if len(trials) < sweep.recipe.tune.trials:
            _search(sweep, cases, trials, claim, watcher)
        claim.check()
        sweep.conclude(trials)


def _gather(sweep: Sweep, claim: Claim, watcher: Watcher) -> dict[int, Case | str]:
    plan, networks = sweep.plan, sweep.selector.runs_networks
    images = sweep.index.count(sweep.limit)
    plan.cache.create()
    layout = prepare(plan.recipe, images, plan.detects_with_networks, networks, claim, watcher)
    items = map(Item, sweep.index.records(sweep.limit))
    stages = Detect(plan, keep_data=networks), Gather(plan, sweep.selector)
    made: dict[int, Case | str] = {}
    for batch in graph.arriving(through_pools(items, *stages, layout, claim, partial(make_cases, plan))):
        made |= batch
        watcher.progress("gathering evidence", len(made), images)
    return made


class _Decide(tune.Trainable):
    """A reused actor. The cases reach it once, through the object store."""

    def setup(self, config: Trial, count: Callable[..., Any], selectors: Mapping[str, Selector[Any]]) -> None:
        self.count, self.selectors = count, selectors

    def reset_config(self, config: Trial) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        scores = {
            name: float(mean_pq(self.count(selector, self.config[name])))
            for name, selector in self.selectors.items()
        }
        return {"score": scores, "done": True}


class _SideBySide(Searcher):
    """Each trial holds a proposal for each selector, so that all get the same budget."""

    def __init__(self, studies: Studies, on_trial: Callable[[Trial], None]) -> None:
        super().__init__()
        self.studies, self.on_trial = studies, on_trial

    def suggest(self, trial_id: str) -> Trial:
        return self.studies.ask(trial_id)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and not error:
            scores = {name: result[f"score/{name}"] for name in self.studies.names}
            self.on_trial(self.studies.tell(trial_id, scores))

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a resume of its own, which is not used.

    def save(self, checkpoint_path: str) -> None:
        return


def _search(sweep: Sweep, cases: list[Case], trials: list[Trial], claim: Claim, watcher: Watcher) -> None:
    """Extends `trials` to the sweep's number."""
    total, saved_at = sweep.recipe.tune.trials, time.monotonic()

    def record(trial: Trial) -> None:
        nonlocal saved_at
        trials.append(trial)
        watcher.progress("trials", len(trials), total)
        if time.monotonic() - saved_at > SAVE_SECONDS or len(trials) == total:
            claim.check()
            sweep.save_trials(trials)
            saved_at = time.monotonic()

    os.environ.update(_TUNE_ENVIRONMENT)
    silence_ray()
    starts = {name: selector.settings.model_dump() for name, selector in sweep.selectors.items()}
    count = partial(
        thing_counts, cases, categories=sweep.plan.categories, objective=sweep.recipe.tune.objective
    )
    decide = tune.with_parameters(_Decide, count=count, selectors=sweep.selectors)
    results = tune.Tuner(
        decide,
        tune_config=tune.TuneConfig(
            search_alg=_SideBySide(Studies(sweep.spaces, starts, trials, sweep.recipe.seed), record),
            num_samples=total - len(trials),
            max_concurrent_trials=max(min(int(ray.cluster_resources().get("CPU", 1)), MOST_AT_ONCE), 1),
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="ray",
            **ray_storage(sweep.workspace.file(CHECKPOINTS)),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=2),
        ),
    ).fit()
    if len(trials) < total:
        sweep.save_trials(trials)
        raise (
            results.errors[0] if results.errors else RunError(f"the sweep stopped after {len(trials)} trials")
        )
