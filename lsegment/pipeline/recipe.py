"""A recipe: every setting of every stage, from a YAML file and `KEY=VALUE` overrides."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from ruamel.yaml import YAML

from lsegment.datasets.base import DatasetSettings
from lsegment.datasets.text import read_yaml
from lsegment.detectors.settings import DetectorSettings
from lsegment.detectors.training.settings import DetectorTrainingSettings
from lsegment.devices import DeviceChoice
from lsegment.errors import InputError
from lsegment.generative.settings import GenerativeSettings
from lsegment.occlusion.base import OcclusionSettings
from lsegment.pipeline.gate import GateSettings
from lsegment.pipeline.overrides import (
    assign,
    dotted_keys,
    key_of,
    nearest_key,
    parse_assignment,
    wrong_value,
)
from lsegment.pipeline.stuff import StuffSettings
from lsegment.pipeline.tuning.settings import TuneSettings
from lsegment.selection.base import SelectorSettings
from lsegment.selection.heuristic import HeuristicSettings
from lsegment.selection.posterior.settings import SelectorTrainingSettings
from lsegment.selection.registry import DEFAULT_SELECTOR, selector_class
from lsegment.settings import Settings, Share
from lsegment.storage import files
from lsegment.storage.workspace import LEASE_SECONDS

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "pipelines" if (_PACKAGE / "pipelines").is_dir() else _PACKAGE.parent / "pipelines"
_DEFAULT_NAMES = {"selector": DEFAULT_SELECTOR, "baseline": "heuristic"}
"""The sections that each name a selector."""


class ResourceSettings(Settings):
    """None of these changes a result. Those left null are planned from the cluster and the work."""

    detect_workers: PositiveInt | None = None
    select_workers: PositiveInt | None = None
    threads: Literal[1, 2, 4, 8, 16] | None = None
    """Of each worker's networks."""
    batch_size: PositiveInt | None = None
    """Images per task."""
    gpu_wait_seconds: PositiveFloat = 1200
    """How long a cluster may take to bring up its first GPU."""
    stall_seconds: PositiveFloat = 1800
    """The run fails if no stage makes progress for this long."""
    commit_seconds: PositiveFloat = 15
    """Finished images are recorded at least this often."""
    lease_seconds: PositiveFloat = LEASE_SECONDS
    """How long the claim on the output outlives a run that died on another host, or is paused."""


class Recipe(Settings):
    dataset: DatasetSettings = DatasetSettings()
    detections: str | None = None
    """A COCO results file, used instead of the detector."""
    detector: DetectorSettings = DetectorSettings()
    occlusion: OcclusionSettings = OcclusionSettings()
    selector: SerializeAsAny[SelectorSettings]
    baseline: SerializeAsAny[SelectorSettings] = HeuristicSettings()
    """A selector without networks. Runs are scored beside it, and sweeps tune it too."""
    stuff: StuffSettings = StuffSettings()
    seed: NonNegativeInt = 0
    device: DeviceChoice = "auto"
    cache_dir: str | None = "~/.cache/lsegment"
    """Null keeps no cache."""
    max_failed: Share = 0.001
    """The share of images that may fail. One always may, unless none succeeds."""
    resources: ResourceSettings = ResourceSettings()
    gate: GateSettings = GateSettings()
    detector_training: DetectorTrainingSettings = DetectorTrainingSettings()
    generative: GenerativeSettings = GenerativeSettings()
    selector_training: SelectorTrainingSettings = SelectorTrainingSettings()
    tune: TuneSettings = TuneSettings()

    @field_validator(*_DEFAULT_NAMES, mode="before")
    @classmethod
    def _settings_of_the_named_selector(cls, section: Any, info: ValidationInfo) -> Any:
        if section is None:
            raise ValueError("must name a selector; a baseline that equals the selector is not run")
        if not isinstance(section, dict):
            return section
        name = str(section.get("name") or _DEFAULT_NAMES[str(info.field_name)])
        if info.field_name == "baseline" and selector_class(name).runs_networks:
            raise ValueError(f"{name} runs networks; take heuristic, nms, soft-nms or diou-nms")
        return selector_class(name).settings_class.model_validate(section | {"name": name})

    def to_yaml(self) -> str:
        text, yaml = io.StringIO(), YAML()
        yaml.dump(self.model_dump(mode="json"), text)
        return text.getvalue()


def load_recipe(
    name_or_file: str = "coco", assignments: Sequence[str] = (), flags: Mapping[str, Any] | None = None
) -> Recipe:
    """The file, then `flags` (dotted keys; None is not given), then each `KEY=VALUE`."""
    path = _locate(name_or_file)
    tree = read_yaml(path) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{path}: a recipe is a mapping of sections, such as `selector:`")
    tree = {key: value for key, value in tree.items() if value is not None or not _is_section(key)}
    for section in _DEFAULT_NAMES:
        if not isinstance(tree.setdefault(section, {}), dict):
            tree[section] = {"name": tree[section]}

    changes = [(key, value) for key, value in (flags or {}).items() if value is not None]
    changes += map(parse_assignment, assignments)
    changes = [
        (f"{key}.name" if key in _DEFAULT_NAMES and isinstance(value, str) else key, value)
        for key, value in changes
    ]
    # Another selector starts from its own defaults, wherever its name stands among the changes.
    for section, default in _DEFAULT_NAMES.items():
        name = tree[section].get("name", default)
        if (asked := dict(changes).get(f"{section}.name", name)) != name:
            tree[section] = {"name": asked}
    for key, value in changes:
        assign(tree, key, value)
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error, tree, path, [key for key, _ in changes])) from error


def _locate(name_or_file: str) -> str:
    shipped = {file.stem: str(file) for file in SHIPPED.glob("*.yaml")}
    path = shipped.get(name_or_file) or files.absolute(name_or_file)
    if not files.exists(path):
        raise InputError(
            f"{name_or_file}: no such recipe; give a YAML file or one of {', '.join(sorted(shipped))}"
        )
    return path


def _is_section(key: Any) -> bool:
    return key == "selector" or (
        key in Recipe.model_fields and isinstance(Recipe.model_fields[key].default, Settings)
    )


def _explain(error: ValidationError, tree: dict[str, Any], path: str, changed: list[str]) -> str:
    fault = error.errors()[0]
    key = key_of(fault)
    given = next((change for change in changed if change.startswith(key) or key.startswith(change)), None)
    where = "" if given else f"{path}: "
    if fault["type"] != "extra_forbidden":
        return where + wrong_value(fault)

    section = "baseline" if key.startswith("baseline.") else "selector"
    name = str((tree[section] or {}).get("name") or _DEFAULT_NAMES[section])
    if key == "selector.model":
        return f"{where}the selector {name} takes no model"
    own = list(dotted_keys(selector_class(name).settings_class, f"{section}."))
    key = given if given and given.startswith(key) else key
    known = own if key.startswith(f"{section}.") else [*own, *dotted_keys(Recipe)]
    owner = f" (the {section} is {name})" if key.startswith(f"{section}.") else ""
    return f"{where}unknown key {key}{owner}; did you mean {nearest_key(key, known)}?"
