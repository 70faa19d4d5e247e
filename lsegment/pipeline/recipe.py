"""A recipe: every setting of every stage, from a YAML file and `KEY=VALUE` overrides."""

import difflib
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    field_validator,
)
from ruamel.yaml import YAML

from lsegment.datasets.base import DatasetSettings
from lsegment.datasets.text import parse_yaml, read_yaml
from lsegment.detectors.settings import DetectorSettings
from lsegment.detectors.training.settings import DetectorTrainingSettings
from lsegment.devices import DeviceChoice
from lsegment.errors import InputError
from lsegment.generative.settings import GenerativeSettings
from lsegment.occlusion.base import OcclusionSettings
from lsegment.pipeline.gate import GateSettings
from lsegment.pipeline.stuff import StuffSettings
from lsegment.pipeline.tuning.settings import TuneSettings
from lsegment.selection.base import SelectorSettings
from lsegment.selection.posterior.settings import SelectorTrainingSettings
from lsegment.selection.registry import DEFAULT_SELECTOR, selector_class
from lsegment.settings import Settings, Share
from lsegment.storage import files

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "pipelines" if (_PACKAGE / "pipelines").is_dir() else _PACKAGE.parent / "pipelines"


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
    lease_seconds: PositiveFloat = 120
    """How long the claim on the output outlives a run that died on another host, or is paused."""


class Recipe(Settings):
    dataset: DatasetSettings = DatasetSettings()
    detections: str | None = None
    """A COCO results file, used instead of the detector."""
    detector: DetectorSettings = DetectorSettings()
    occlusion: OcclusionSettings = OcclusionSettings()
    selector: SerializeAsAny[SelectorSettings]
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

    @field_validator("selector", mode="before")
    @classmethod
    def _settings_of_the_named_selector(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        name = str(section.get("name", DEFAULT_SELECTOR))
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
    if not isinstance(tree.setdefault("selector", {}), dict):
        tree["selector"] = {"name": tree["selector"]}

    changes = [(key, value) for key, value in (flags or {}).items() if value is not None]
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: expected KEY=VALUE")
        changes.append((key.strip(), parse_yaml(text, f"--set {key}")))
    changes = [
        ("selector.name" if key == "selector" and isinstance(value, str) else key, value)
        for key, value in changes
    ]
    names = [change for change in changes if change[0] == "selector.name"]
    # Another selector starts from its own defaults, wherever its name stands among the changes.
    for key, value in names[-1:] + [change for change in changes if change not in names]:
        if key == "selector.name" and value != tree["selector"].get("name", DEFAULT_SELECTOR):
            tree["selector"] = {}
        _assign(tree, key, value)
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


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[last] = value


def _keys(settings: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        yield prefix + name
        if isinstance(field.default, Settings):
            yield from _keys(type(field.default), f"{prefix}{name}.")


def _explain(error: ValidationError, tree: dict[str, Any], path: str, changed: list[str]) -> str:
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"])
    given = next((change for change in changed if change.startswith(key) or key.startswith(change)), None)
    where = "" if given else f"{path}: "
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return f"{where}{cause}"
    if first["type"] == "value_error" and isinstance(first["input"], dict):
        return f"{where}{key}: {first['msg'].removeprefix('Value error, ')}"
    if first["type"] != "extra_forbidden":
        return f"{where}{key}: {first['msg'].removeprefix('Value error, ')}; got {first['input']!r}"

    name = str(tree["selector"].get("name", DEFAULT_SELECTOR))
    if key == "selector.model":
        return f"{where}the selector {name} takes no model"
    own = list(_keys(selector_class(name).settings_class, "selector."))
    key = given if given and given.startswith(key) else key
    known = own if key.startswith("selector.") else [*own, *_keys(Recipe)]
    same_ending = [other for other in known if other.endswith("." + key.rsplit(".", 1)[-1])]
    nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.8) or same_ending
    nearest = nearest or difflib.get_close_matches(key, known, n=1, cutoff=0)
    owner = f" (the selector is {name})" if key.startswith("selector.") else ""
    return f"{where}unknown key {key}{owner}; did you mean {nearest[0]}?"
