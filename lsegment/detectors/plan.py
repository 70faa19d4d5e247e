"""From settings to a detector that any worker can load. Nothing here imports torch."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lsegment import hub
from lsegment.detectors import boxes_sam, labels, maskrcnn, segmenter
from lsegment.detectors.base import Detector, Family
from lsegment.detectors.custom import Custom
from lsegment.detectors.settings import DetectorSettings
from lsegment.errors import InputError
from lsegment.storage import files
from lsegment.structures import Categories, Detections

__all__ = ["DetectorPlan", "DetectorSettings", "plan_detector", "settings_for"]

FAMILIES: dict[str, type[Family]] = {
    "boxes-sam": boxes_sam.BoxesSam,
    "segmenter": segmenter.Segmenter,
    "maskrcnn": maskrcnn.MaskRcnn,
}
OUTPUT_VERSION = 3
"""Raise it when a change to the code changes candidates, so that cached ones are not reused."""

_IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")


@dataclass(frozen=True)
class DetectorPlan:
    name: str
    categories: Categories
    """Things only, after `rename`."""
    fingerprint: str
    """Changes with the weights and with every setting that changes the candidates."""
    family: Family
    new_ids: dict[int, int]
    """From the family's category ids to those of `categories`."""

    def load(self, device: str) -> Detector:
        return _Renamed(self.family.load(device), self.categories, self.new_ids)


@dataclass
class _Renamed:
    detector: Detector
    categories: Categories
    new_ids: dict[int, int]

    def detect(self, images: Iterable[np.ndarray]) -> list[Detections]:
        return [
            replace(found, category_ids=np.array([self.new_ids[i] for i in found.category_ids.tolist()]))
            for found in self.detector.detect(images)
        ]


def plan_detector(settings: DetectorSettings, own: Any = None) -> DetectorPlan:
    """Check the settings and fetch the weights, or raise `InputError`. `own` is a user's class or object."""
    if own is None and settings.kind not in FAMILIES and not _IMPORT_PATH.fullmatch(settings.kind):
        raise InputError(
            f"unknown detector kind {settings.kind!r}; choose from {', '.join(FAMILIES)} or module:Class"
        )
    family = FAMILIES.get(settings.kind, Custom)(settings) if own is None else Custom(settings, own)
    categories, new_ids = labels.renamed(family.categories, settings.rename)
    fingerprint = files.digest(
        OUTPUT_VERSION,
        settings.pick("kind", "min_score", "max_candidates"),
        family.identity,
        categories.to_coco(),
        sorted(new_ids.items()),
    )
    return DetectorPlan(family.name, categories, fingerprint, family, new_ids)


def settings_for(name_or_path: str, base: DetectorSettings) -> DetectorSettings:
    """`base`, with the kind and model that `--detector NAME|PATH` means."""
    if _IMPORT_PATH.fullmatch(name_or_path):
        return base.model_copy(update={"kind": name_or_path})
    return base.model_copy(update={"kind": _kind_of(name_or_path), "model": name_or_path})


def _kind_of(name: str) -> str:
    if maskrcnn.claims(name):
        return "maskrcnn"
    if "/" not in name and not hub.is_folder(name):
        nearest = difflib.get_close_matches(name, maskrcnn.PUBLISHED, n=1, cutoff=0.4)
        raise InputError(
            f"unknown detector {name!r}; give a Hugging Face owner/model or folder, a checkpoint file, "
            f"module:Class, or a torchvision name such as {(nearest or maskrcnn.PUBLISHED)[0]}"
        )
    config = hub.config_of(name)
    either = (*boxes_sam.ARCHITECTURES, *segmenter.ARCHITECTURES)
    hub.expect("a box detector or an instance segmenter", *either)(name, config)
    return "segmenter" if hub.is_a(config, *segmenter.ARCHITECTURES) else "boxes-sam"
