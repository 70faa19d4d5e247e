"""Pretrained Hugging Face models, from the hub or a folder: found on the driver, loaded on any node."""

import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lsegment.errors import InputError, describe
from lsegment.storage import files

CONFIG = "config.json"
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
# Some older models are published only as `.bin`, which transformers reads weights-only.
WEIGHT_FORMATS = (("model", "safetensors"), ("pytorch_model", "bin"))
LOOKUP_TIMEOUT_S = 10

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")

Check = Callable[[str, dict[str, Any]], None]
"""Given a model's name and config, raises `InputError` if it is the wrong kind of model."""


@dataclass(frozen=True)
class HubModel:
    name: str
    """The hub name without its revision, or the folder's own name."""
    fingerprint: str
    """The commit, or a digest of the folder's content."""
    config: dict[str, Any]
    file_names: tuple[str, ...]
    folder: str | None = None
    """Where the user staged it; None for a model on the hub."""

    def path(self) -> str:
        """A local folder with the model, fetched first if this node lacks it."""
        if self.folder is None:
            return str(_fetch(self.name, self.fingerprint, self.file_names))
        if files.is_remote(self.folder):
            return str(_local_copy(self.folder, self.fingerprint, self.file_names))
        if not Path(self.folder, CONFIG).is_file():
            raise InputError(f"{self.folder}: this node does not have the model folder; share it, or use S3")
        return self.folder

    def require_processor(self) -> None:
        """Refuse a model that does not say how to prepare its images."""
        if not set(PROCESSOR_CONFIGS) & set(self.file_names):
            raise InputError(
                f"{self.folder or self.name}: no {PROCESSOR_CONFIGS[0]}; save the image processor there too"
            )


def resolve(name: str, revision: str | None = None, check: Check | None = None) -> HubModel:
    """A folder, or a hub model as `name` or `name@revision`. `check` runs before any weights download."""
    if is_folder(name):
        return _from_folder(files.absolute(name), check)
    name, revision = _split(name, revision)
    commit, names = _look_up(name, revision)
    config = _read_config(str(_fetch(name, commit, [CONFIG]) / CONFIG))
    if check:
        check(name, config)
    needed = _needed(name, names)
    _fetch(name, commit, needed)
    _remember(name, revision, commit)
    return HubModel(name, commit, config, needed)


def config_of(name: str) -> dict[str, Any]:
    """A model's `config.json`, without its weights."""
    if is_folder(name):
        return _read_config(files.join(files.absolute(name), CONFIG))
    name, revision = _split(name, None)
    return _read_config(str(_fetch(name, _look_up(name, revision)[0], [CONFIG]) / CONFIG))


def is_folder(name: str) -> bool:
    return bool(name) and files.is_folder(files.absolute(name))


def is_a(config: dict[str, Any], *endings: str) -> bool:
    """Whether the model's class name has one of these endings, such as `ForObjectDetection`."""
    return any(str(architecture).endswith(endings) for architecture in config.get("architectures") or ())


def expect(role: str, *endings: str) -> Check:
    """A check that the model `is_a` one of these; `role` says in words what is needed."""

    def check(name: str, config: dict[str, Any]) -> None:
        if not is_a(config, *endings):
            found = ", ".join(map(str, config.get("architectures") or ())) or "of no stated architecture"
            raise InputError(f"{name} is {found}, but {role} is needed here")

    return check


def _split(name: str, revision: str | None) -> tuple[str, str]:
    bare, _, pinned = name.partition("@")
    if not _HUB_NAME.fullmatch(bare):
        raise InputError(f"{name}: neither a model folder nor a Hugging Face name such as owner/model")
    if pinned and revision and pinned != revision:
        raise InputError(f"{name}: also pinned to another revision, {revision}")
    return bare, pinned or revision or "main"


def _read_config(path: str) -> dict[str, Any]:
    config = files.read_json(path)
    if not isinstance(config, dict):
        raise InputError(f"{path}: not a model's configuration")
    return config


def _needed(source: str, names: Iterable[str]) -> tuple[str, ...]:
    """The configs, and the weights in one format only."""
    present = set(names)
    for stem, ending in WEIGHT_FORMATS:
        whole, index = f"{stem}.{ending}", f"{stem}.{ending}.index.json"
        shards = {
            m[0]: int(m[1]) for n in present if (m := re.fullmatch(rf"{stem}-\d+-of-(\d+)\.{ending}", n))
        }
        configs = [n for n in (CONFIG, *PROCESSOR_CONFIGS) if n in present]
        if whole in present:
            return (*configs, whole)
        if index in present and set(shards.values()) == {len(shards)}:
            return (*configs, index, *sorted(shards))
    raise InputError(f"{source}: no complete weights (model.safetensors or pytorch_model.bin)")


def _from_folder(folder: str, check: Check | None) -> HubModel:
    config = _read_config(files.join(folder, CONFIG))
    if check:
        check(folder, config)
    needed = _needed(folder, files.names_in(folder))
    fingerprint = files.digest({name: files.file_digest(files.join(folder, name)) for name in needed})
    return HubModel(Path(folder).name, fingerprint, config, needed, folder)


def _look_up(name: str, revision: str) -> tuple[str, list[str]]:
    """The commit and its file names: the hub's answer, or the cache's if the hub gives none."""
    from huggingface_hub import HfApi, errors

    cached = _cached(name, revision)
    if cached and _COMMIT.fullmatch(revision):
        return cached
    try:
        info = HfApi().model_info(name, revision=revision, timeout=LOOKUP_TIMEOUT_S)
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name}: the hub has no revision {revision!r} of it") from error
    except Exception as error:  # The hub client lets its HTTP library's own errors through.
        if cached:
            return cached
        shown = name if revision == "main" else f"{name}@{revision}"
        raise InputError(
            f"{shown}: not a folder, not in the Hugging Face cache, and {_cause(error)}"
        ) from error
    names = [sibling.rfilename for sibling in info.siblings or ()]
    if CONFIG not in names or info.sha is None:
        raise InputError(f"{name}: not a transformers model (no {CONFIG})")
    return info.sha, names


def _cause(error: Exception) -> str:
    """Built from the status alone where there is one: the client's message may hold a signed URL."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"the hub has no such model, or refuses access to it (HTTP {status})"
    if status:
        return f"the hub failed (HTTP {status})"
    if isinstance(error, OSError) and error.errno:
        return describe(error)
    return f"the hub gave no answer ({type(error).__name__})"


def _repository(name: str) -> Path:
    """The model's folder in the hub's cache, whose layout is documented and shared by all its clients."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser() / f"models--{name.replace('/', '--')}"


def _cached(name: str, revision: str) -> tuple[str, list[str]] | None:
    """The commit and its file names, if the cache holds all of the model."""
    reference = _repository(name) / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    if not _COMMIT.fullmatch(commit):
        return None
    names = [path.name for path in (_repository(name) / "snapshots" / commit).glob("*") if path.is_file()]
    try:
        return (commit, names) if CONFIG in _needed(name, names) else None
    except InputError:
        return None


def _remember(name: str, revision: str, commit: str) -> None:
    """Point the cache's branch or tag at the commit, now that it is whole, for runs without a network."""
    reference = _repository(name) / "refs" / revision
    if revision != commit and not (reference.is_file() and reference.read_text() == commit):
        try:
            files.write_bytes(str(reference), commit.encode())
        except OSError:  # A read-only cache still serves this run.
            return


def _fetch(name: str, commit: str, names: Iterable[str]) -> Path:
    from huggingface_hub import hf_hub_download

    snapshot = _repository(name) / "snapshots" / commit
    for file_name in names:
        if not (snapshot / file_name).is_file():
            try:
                hf_hub_download(name, file_name, revision=commit)
            except Exception as error:
                raise InputError(f"{name}: cannot download {file_name}: {_cause(error)}") from error
    return snapshot


def _local_copy(folder: str, fingerprint: str, names: tuple[str, ...]) -> Path:
    from huggingface_hub import constants

    copy = Path(constants.HF_ASSETS_CACHE).expanduser() / "lsegment" / fingerprint
    for name in names:
        if not (copy / name).is_file():
            with files.reading(files.join(folder, name)) as source, files.writing(str(copy / name)) as target:
                shutil.copyfileobj(source, target)
    if files.digest({name: files.file_digest(str(copy / name)) for name in names}) != fingerprint:
        shutil.rmtree(copy, ignore_errors=True)
        raise InputError(f"{folder}: the model changed after the run began")
    return copy
