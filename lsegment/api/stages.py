"""From a caller's choices to the stages that `lsegment segment` runs."""

import copy
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lsegment.api.images import NoSource
from lsegment.datasets.index import Index
from lsegment.detectors.plan import settings_for
from lsegment.errors import InputError
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.plan import Plan, make_plan
from lsegment.pipeline.recipe import Recipe, load_recipe
from lsegment.pipeline.select import Select
from lsegment.pipeline.stage import Item, Stage
from lsegment.selection.base import Selector
from lsegment.selection.registry import register
from lsegment.structures import Categories


@dataclass(frozen=True)
class Stages:
    plan: Plan
    detect: Detect
    select: Select

    @cached_property
    def notes(self) -> list[str]:
        return [*self.plan.notes, *self.select.selector.notes(self.plan.detector_name)]

    def here(self) -> "Stages":
        """Ready to run in this process."""
        device = self.plan.recipe.device
        if device == "cuda" or (
            device == "auto" and (self.plan.detects_with_networks or self.select.selector.runs_networks)
        ):
            import torch

            if torch.cuda.is_available():
                self.detect.device = self.select.device = "cuda"
            elif device == "cuda":
                raise InputError("device is cuda, but this machine has no GPU that torch can see")
        self.plan.cache.create()
        return self

    def __call__(self, items: list[Item]) -> list[Item]:
        return _strictly(self.select, _strictly(self.detect, items))


def _strictly(stage: Stage, items: list[Item]) -> list[Item]:
    """An image that failed is tried once more, so that the caller gets the exception itself."""
    if len(items) == 1:
        return stage.process(items)
    return [
        stage.process([item])[0] if done.error else done
        for item, done in zip(items, stage(items), strict=True)
    ]


@dataclass(frozen=True)
class Choices:
    recipe: Recipe
    own_detector: Any
    """A class or an object; None if the recipe names the detector."""
    own_selector: Selector[Any] | None
    """A built one. A class is in the registry."""

    @classmethod
    def of(
        cls, recipe: Any, detector: Any, selector: Any, model: Any, settings: Mapping[str, Any]
    ) -> "Choices":
        own_detector = None if _is_name(detector) else detector
        built = None if _is_name(selector) or isinstance(selector, type) else selector
        name = selector if _is_name(selector) else register(selector if built is None else type(built))
        changes = dict(_flattened(settings))
        if built is not None and (model or any(key.startswith("selector") for key in changes)):
            raise InputError(
                "a selector that is already built keeps its own settings; give its class instead"
            )
        own = built.settings.model_dump(exclude={"name"}) if isinstance(built, Selector) else {}
        flags = {f"selector.{key}": value for key, value in own.items()}
        flags |= {"selector.name": name, "selector.model": model and os.fspath(model)}
        loaded = load_recipe(os.fspath(recipe), [_assignment(*change) for change in changes.items()], flags)
        for key, value in (
            ("detections", loaded.detections),
            ("stuff.labels", loaded.stuff.labels),
            ("stuff.results", loaded.stuff.results),
        ):
            if value:
                raise InputError(f"{key} goes by a source's images, so only `lsegment segment` takes it")

        update: dict[str, Any] = {}
        if detector is not None and own_detector is None:
            update["detector"] = settings_for(os.fspath(detector), loaded.detector)
        if "cache_dir" not in loaded.model_fields_set:
            update["cache_dir"] = None
        elif loaded.cache_dir and not (own_detector is None and _is_name(selector)):
            raise InputError(
                "cache_dir cannot notice changes to a live class or object; name it as module:Class, or keep no cache"
            )
        return cls(loaded.model_copy(update=update), own_detector, built)

    def stages(self, given: Categories | None = None) -> Stages:
        """With no model loaded. `given` are the things of candidates that come with the images."""
        source = NoSource("the images given", self.recipe.dataset)
        plan = make_plan(source, Index(), self.recipe, self.own_detector, given)
        selector = (
            plan.selector() if self.own_selector is None else _for(self.own_selector, plan.categories.things)
        )
        return Stages(plan, Detect(plan, keep_data=selector.runs_networks), Select(plan, selector))


def _is_name(choice: Any) -> bool:
    return choice is None or isinstance(choice, str | os.PathLike)


def _assignment(key: str, value: Any) -> str:
    """As `--set` would have it, since JSON is YAML."""

    def plain(odd: Any) -> Any:
        if isinstance(odd, os.PathLike):
            return os.fspath(odd)
        if hasattr(odd, "tolist"):
            return odd.tolist()
        raise InputError(f"settings: {key} takes what a recipe file can hold, not a {type(odd).__name__}")

    return f"{key}={json.dumps(value, default=plain, ensure_ascii=False)}"


def _flattened(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A section given as a dict changes the keys in it, and leaves the recipe's others."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in key:
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
        else:
            yield key, value


def _for(selector: Selector[Any], things: Categories) -> Selector[Any]:
    """A selector built without categories takes the run's."""
    if not selector.categories:
        selector = copy.copy(selector)
        selector.categories = things
    elif differing := [
        c for c in things if c.id not in selector.categories or selector.categories[c.id] != c
    ]:
        raise InputError(
            f"the selector was built for other categories: label {differing[0].id} is {differing[0].name!r} here"
        )
    return selector
