"""KINS, in either release: COCO's layout, with a visible and an amodal mask for each object."""

import posixpath
from collections.abc import Sequence
from typing import Any

from lsegment.datasets.coco import AMODAL_MARKS, Coco
from lsegment.errors import InputError
from lsegment.storage import files

VISIBLE_KEYS = ("inmodal_seg", "i_segm")
"""Of the first release, and of the 2020 one."""
OFFICIAL_FILES = {
    "instances_train.json": "training",
    "instances_val.json": "testing",
    "update_train_2020.json": "training",
    "update_test_2020.json": "testing",
}


class _FirstAnnotation(Exception):
    """Ends the parse."""


def _stop_at_annotation(entry: dict[str, Any]) -> None:
    if "image_id" in entry and ("category_id" in entry or "segments_info" in entry):
        raise _FirstAnnotation(entry.keys())


class Kins(Coco):
    @classmethod
    def recognises(cls, path: str) -> bool:
        try:
            if super().recognises(path):
                files.read_json(path, _stop_at_annotation)
        except _FirstAnnotation as found:
            return not AMODAL_MARKS.isdisjoint(found.args[0])
        return False

    def mask_of(self, entry: dict[str, Any]) -> Any:
        for key in VISIBLE_KEYS:
            if key in entry:
                return entry[key]
        raise ValueError(
            f"an annotation of image {entry['image_id']} has no visible mask ({' or '.join(VISIBLE_KEYS)})"
        )

    def amodal_of(self, entry: dict[str, Any]) -> Any:
        return entry.get("a_segm") or entry.get("segmentation")

    @property
    def images_folder(self) -> str:
        """KITTI's `training/image_2` or `testing/image_2`, near the file or below `dataset.images`."""
        plain, beside = super().images_folder, posixpath.dirname(self.path)
        near = [plain] if self.settings.images else [plain, beside, posixpath.dirname(beside)]
        for folder in near:
            for root in (folder, files.join(folder, "data_object_image_2")):
                halves = [
                    h for h in ("training", "testing") if files.is_folder(files.join(root, h, "image_2"))
                ]
                if halves:
                    return files.join(root, self._half(halves, root), "image_2")
            if folder == plain and files.is_folder(plain):
                break
        return plain

    def _half(self, halves: Sequence[str], root: str) -> str:
        """The two halves use the same file names, so the wrong one would not be noticed."""
        official = OFFICIAL_FILES.get(posixpath.basename(self.path).lower())
        if official in halves or (official is None and len(halves) == 1):
            return official or halves[0]
        cause = f"its images belong in {official}/image_2" if official else "its name does not say which half"
        raise InputError(f"{self.path}: {root} has {' and '.join(halves)}, but {cause}; give --images")
