"""Mask R-CNN weights with their class names. Reading a file never runs code from it."""

import argparse
import io
import json
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torchvision.models import get_model_weights
from torchvision.models.detection import FasterRCNN

from lsegment.detectors.design import Design, described
from lsegment.detectors.networks.rcnn_design import build
from lsegment.errors import InputError, describe
from lsegment.storage import files
from lsegment.storage.models import ModelFolder
from lsegment.structures import BACKGROUND
from lsegment.structures.categories import name_key

STATE_KEYS = ("model", "state_dict", "model_state_dict")
CLASS_KEYS = ("classes", "class_names")
_CLASSIFIER = "roi_heads.box_predictor.cls_score.weight"
_PROPOSER = "rpn.head.cls_logits.weight"


@dataclass(frozen=True)
class Checkpoint:
    source: str
    digest: str
    design: Design
    classes: tuple[str, ...]
    """The names of labels 1, 2, ..."""
    state: Mapping[str, torch.Tensor]
    fitted_images: frozenset[str] = frozenset()

    @classmethod
    def of_folder(cls, folder: ModelFolder) -> "Checkpoint":
        """What `train detector` wrote."""
        state = {key: torch.from_numpy(array) for key, array in folder.arrays("maskrcnn").items()}
        return cls(folder.path, *described(folder), state, folder.fitted_images)

    @classmethod
    def published(cls, name: str) -> "Checkpoint":
        """torchvision's COCO weights, by way of torch's own cache."""
        weights = get_model_weights(name)["COCO_V1"]
        try:
            state = weights.get_state_dict(check_hash=True, weights_only=True, map_location="cpu")
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{name}: cannot fetch {weights.url}: {describe(error)[:200]}") from error
        design = Design(version="v2") if name.endswith("_v2") else Design(frozen_eps=0)
        return cls(name, files.digest(weights.url), design, tuple(weights.meta["categories"][1:]), state)

    @classmethod
    def read(
        cls, path: str, classes: Sequence[str] | None = None, backbone: str | None = None
    ) -> "Checkpoint":
        """`classes` and `backbone` take the place of what the file says."""
        data = files.read_bytes(path)
        content = _parse(path, data)
        state = _state_of(path, content)
        found = {
            "version": "v1" if "roi_heads.box_head.fc6.weight" in state else "v2",
            "width": state[_PROPOSER].shape[1],
            **({"backbone": backbone} if backbone else {}),
        }
        try:
            design = Design(**{**content.get("design", {}), **found})
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: its `design` is not valid: {describe(error)[:200]}") from error
        names = classes or next((content[key] for key in CLASS_KEYS if key in content), None)
        return cls(
            path, files.digest(data), design, _class_names(path, names, len(state[_CLASSIFIER]) - 1), state
        )

    def network(self) -> FasterRCNN:
        network = build(self.design, len(self.classes))
        expected = f"a Mask R-CNN {self.design.version} on {self.design.backbone or 'ResNet-50'}"
        try:
            network.load_state_dict(dict(self.state))
        except RuntimeError as error:
            first = " ".join(str(error).partition("\n")[2].split())[:120]
            raise InputError(
                f"{self.source}: not the weights of {expected}; is detector.backbone right? ({first}...)"
            ) from error
        return network


def write_checkpoint(path: str, network: FasterRCNN, design: Design, classes: Sequence[str]) -> None:
    """One `.safetensors` file that needs no settings to load."""
    state = {key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()}
    about = {"classes": json.dumps(list(classes)), "design": design.model_dump_json()}
    files.write_bytes(path, safetensors.torch.save(state, about), durable=True)


def _parse(path: str, data: bytes) -> Mapping[str, Any]:
    try:
        if path.lower().endswith(".safetensors"):
            state = safetensors.torch.load(data)
            about = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
            return {"model": state} | {k: json.loads(about[k]) for k in ("design", *CLASS_KEYS) if k in about}
        # torchvision's training script stores its arguments, which are plain data, beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: not a weights-only checkpoint; save `model.state_dict()`, not the model itself"
        ) from error
    except Exception as error:  # A damaged file fails in many ways.
        raise InputError(f"{path}: not a readable checkpoint: {describe(error)[:200]}") from error
    return content if isinstance(content, Mapping) else {}


def _state_of(path: str, content: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The state dict, without the prefix that a wrapper such as DistributedDataParallel adds."""
    stored = next((content[key] for key in STATE_KEYS if isinstance(content.get(key), Mapping)), content)
    tensors = {str(key): value for key, value in stored.items() if isinstance(value, torch.Tensor)}
    prefix = next((key.removesuffix(_CLASSIFIER) for key in tensors if key.endswith(_CLASSIFIER)), "")
    state = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
    if not {_CLASSIFIER, _PROPOSER, "roi_heads.mask_predictor.mask_fcn_logits.weight"} <= state.keys():
        raise InputError(f"{path}: not the weights of a torchvision Mask R-CNN")
    return state


def _class_names(path: str, names: Any, count: int) -> tuple[str, ...]:
    if names is None:
        raise InputError(
            f"{path} does not name its {count} classes; list them, in order, in detector.classes"
        )
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: its classes are not a list of names; list them in detector.classes")
    if len(names) == count + 1 and name_key(names[0]) in (BACKGROUND, "bg", "n/a"):
        names = names[1:]
    if len(names) != count:
        raise InputError(f"{path} has {count} classes besides the background, but {len(names)} are named")
    return tuple(names)
