"""One Optuna study for each selector, stepped together."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from lsegment.pipeline.tuning.sweep import Space, Trial
from lsegment.selection.base import Span


def _distribution(values: Span | Sequence[Any]) -> BaseDistribution:
    if isinstance(values, Span):
        return FloatDistribution(values.low, values.high, log=values.log)
    return CategoricalDistribution(values)


def _allows(values: Span | Sequence[Any], value: Any) -> bool:
    return bool(values.low <= value <= values.high if isinstance(values, Span) else value in values)


class Studies:
    """The first trial is the settings in `starts`, as far as the spaces allow them."""

    def __init__(
        self,
        spaces: Mapping[str, Space],
        starts: Mapping[str, dict[str, Any]],
        earlier: Sequence[Trial],
        seed: int,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.names = list(spaces)
        self._distributions = {
            name: {k: _distribution(v) for k, v in space.items()} for name, space in spaces.items()
        }
        self._studies, self._open = {}, dict[str, dict[str, optuna.Trial]]()
        for name, space in spaces.items():
            sampler = optuna.samplers.TPESampler(seed=(seed + len(earlier)) % 2**32)
            study = self._studies[name] = optuna.create_study(direction="maximize", sampler=sampler)
            for trial in earlier:
                params = {key: trial[name][key] for key in space}
                study.add_trial(
                    optuna.create_trial(
                        params=params, distributions=self._distributions[name], value=trial[name]["score"]
                    )
                )
            if not earlier:
                study.enqueue_trial(
                    {k: starts[name][k] for k, values in space.items() if _allows(values, starts[name][k])}
                )

    def ask(self, trial_id: str) -> Trial:
        self._open[trial_id] = {
            name: study.ask(self._distributions[name]) for name, study in self._studies.items()
        }
        return {name: dict(trial.params) for name, trial in self._open[trial_id].items()}

    def tell(self, trial_id: str, scores: Mapping[str, float]) -> Trial:
        """Returns the trial as it is logged."""
        asked = self._open.pop(trial_id)
        for name, trial in asked.items():
            self._studies[name].tell(trial, scores[name])
        return {name: {"score": scores[name], **trial.params} for name, trial in asked.items()}
