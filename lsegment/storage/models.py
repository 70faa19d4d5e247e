"""Model folders: `model.json` beside safetensors files. Nothing in them is a pickle."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from lsegment.errors import InputError
from lsegment.storage import files

FORMAT_VERSION = 1
MANIFEST = "model.json"
SHIPPED = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class ModelFolder:
    """`manifest` has `format_version`, `kind`, `weights` (name -> digest), and what the trainer adds.

    By convention that includes `categories` (COCO's layout) and `images` (digests of the images fitted on).
    """

    path: str
    manifest: dict[str, Any]

    @classmethod
    def open(cls, name: str, kind: str) -> "ModelFolder":
        """`name` is a folder, or the name of a shipped model. `kind` is the `lsegment train` that makes it."""
        path = locate(name)
        manifest_path = files.join(path, MANIFEST)
        if not files.exists(manifest_path):
            raise InputError(
                f"{path}: not a model folder (no {MANIFEST}); `lsegment train {kind}` writes one"
            )
        manifest = files.read_json(manifest_path)
        if not isinstance(manifest, dict) or not {"format_version", "kind", "weights"} <= manifest.keys():
            raise InputError(f"{manifest_path}: not written by lsegment")
        if manifest["format_version"] != FORMAT_VERSION:
            raise InputError(f"{manifest_path}: format {manifest['format_version']} needs a newer lsegment")
        if manifest["kind"] != kind:
            raise InputError(
                f"{path}: a {manifest['kind']} model, but one from `lsegment train {kind}` is needed here"
            )
        folder = cls(path, manifest)
        for weights, expected in manifest["weights"].items():
            if files.file_digest(folder._file(weights)) != expected:
                raise InputError(
                    f"{folder._file(weights)}: damaged, or not the file that {MANIFEST} describes"
                )
        return folder

    @classmethod
    def write(
        cls, path: str, kind: str, about: Mapping[str, Any], weights: Mapping[str, Mapping[str, np.ndarray]]
    ) -> "ModelFolder":
        """The manifest goes last, so a folder that has one is whole."""
        folder = cls(path, {"format_version": FORMAT_VERSION, "kind": kind, "weights": {}, **about})
        for name, arrays in weights.items():
            files.write_bytes(folder._file(name), pack_arrays(arrays), durable=True)
            folder.manifest["weights"][name] = files.file_digest(folder._file(name))
        files.write_json(files.join(path, MANIFEST), folder.manifest)
        return folder

    @property
    def fingerprint(self) -> str:
        return files.digest(self.manifest)

    @property
    def fitted_images(self) -> frozenset[str]:
        return frozenset(self.manifest.get("images", ()))

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(files.read_bytes(self._file(name)))

    def _file(self, name: str) -> str:
        return files.join(self.path, f"{name}.safetensors")


def is_shipped(name: str) -> bool:
    return name in files.names_in(str(SHIPPED))


def locate(name: str) -> str:
    return str(SHIPPED / name) if is_shipped(name) else files.absolute(name)


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
