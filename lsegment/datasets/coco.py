"""COCO annotation files: panoptic, instances, or images and categories alone."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import rapidjson

from lsegment.datasets.base import Dataset
from lsegment.datasets.images import read_panoptic_png, require_size
from lsegment.datasets.index import Index, Record, parse_id
from lsegment.datasets.segmentation import parse_mask
from lsegment.datasets.values import flag, parse_categories, whole
from lsegment.errors import InputError, malformed
from lsegment.storage import files
from lsegment.structures import Amodal, Categories, Mask, Panoptic, Size
from lsegment.structures.categories import name_key

AMODAL_KEY = "amodal_segmentation"
"""An annotation's whole mask, hidden parts included, beside its visible `segmentation`."""
AMODAL_MARKS = frozenset({"inmodal_seg", "i_segm", "a_segm"})
"""Keys of KINS, whose `segmentation` takes in the hidden parts of an object."""


class Coco(Dataset):
    masked_annotations = 0
    needs_categories = True
    categories: Categories

    @classmethod
    def recognises(cls, path: str) -> bool:
        return path.lower().endswith(".json") and not files.is_folder(path)

    def scan(self, index: Index, skip: Sequence[str] = ()) -> None:
        used: set[int] = set()
        taken = object()

        def take(entry: dict[str, Any]) -> Any:
            if "image_id" in entry and ("segments_info" in entry or "category_id" in entry):
                if taken in entry.get("segments_info", ()):
                    raise ValueError(
                        "an entry of `segments_info` has an image_id, so it reads as an annotation"
                    )
                self.has_truth = True
                self.is_panoptic |= "segments_info" in entry
                used.update(whole(part["category_id"]) for part in entry.get("segments_info", [entry]))
                index.attach("truth", parse_id(entry["image_id"]), self.annotation(entry))
            elif "file_name" in entry and "id" in entry:
                name = str(entry["file_name"])
                height, width = (whole(entry.get(side) or 0) or None for side in ("height", "width"))
                index.add_image(
                    parse_id(entry["id"]), name, files.join(images, name.replace("\\", "/")), height, width
                )
            else:
                return entry
            return taken

        images = self.images_folder
        with malformed(self.path):
            document = files.read_json(self.path, take)
            if isinstance(document, list):
                raise ValueError("a list, not a COCO annotation file; give a results file with --detections")
            if not isinstance(document, dict) or not {"images", "annotations"} & document.keys():
                raise ValueError("not a COCO annotation file: it has no `images`")
            for section, needs in (
                ("images", "id and file_name"),
                ("annotations", "image_id and category_id"),
            ):
                for number, entry in enumerate(document.get(section) or []):
                    if entry is not taken:
                        raise ValueError(f"entry {number} of `{section}` needs {needs}")
            listed = parse_categories(document.get("categories") or [])
            # Roboflow lists an unused parent under its child's name. A name means the first that has it.
            names = {name_key(c.name) for c in listed if c.id in used}
            self.categories = Categories(
                sorted(listed, key=lambda c: c.id not in used and name_key(c.name) in names)
            )
            unlisted = sorted(i for i in used if i not in self.categories)
            if unlisted and self.needs_categories:
                raise ValueError(f"annotations use category {unlisted[0]}, which `categories` does not list")
        if self.has_truth and not self.is_panoptic and not self.masked_annotations:
            self.has_truth = False
            self.notes.append(f"{self.path} has boxes but no masks, so PQ is not scored.")

    def annotation(self, entry: dict[str, Any]) -> dict[str, Any]:
        """What `truth` needs of one annotation."""
        if "segments_info" in entry:
            segments = [
                [whole(s["id"]), whole(s["category_id"]), _is_crowd(s)] for s in entry["segments_info"]
            ]
            return {"png": str(entry["file_name"]), "segments": segments}
        mask = self.mask_of(entry)
        self.masked_annotations += bool(mask)
        kept = {"category_id": whole(entry["category_id"]), "crowd": _is_crowd(entry), "mask": mask}
        if amodal := self.amodal_of(entry):
            self.has_amodal, kept["amodal"] = True, amodal
        return kept

    def amodal_of(self, entry: dict[str, Any]) -> Any:
        return entry.get(AMODAL_KEY)

    def mask_of(self, entry: dict[str, Any]) -> Any:
        if not AMODAL_MARKS.isdisjoint(entry):
            raise ValueError("has KINS annotations, whose COCO masks are amodal; set dataset.format to kins")
        return entry.get("segmentation")

    def truth_files(self, record: Record) -> list[str]:
        return [self.png_path(entry) for entry in rapidjson.loads(record.truth)] if self.is_panoptic else []

    def png_path(self, annotation: dict[str, Any]) -> str:
        return files.join(posixpath.splitext(self.path)[0], annotation["png"].replace("\\", "/"))

    def truth(self, record: Record, size: Size | None) -> Panoptic:
        annotations = rapidjson.loads(record.truth)
        if self.is_panoptic:
            if len(annotations) != 1:
                raise InputError(
                    f"{self.path}: image {record.image_id} has {len(annotations)} annotations, not 1"
                )
            return self.read_panoptic(annotations[0], size)
        if size is None and record.height and record.width:
            size = (record.height, record.width)
        with malformed(f"{self.path}: image {record.image_id}"):
            if size is None:
                raise ValueError("neither the file nor the image gives a size")
            return flatten_instances(
                [(parse_mask(a["mask"] or [], size), a["category_id"], a["crowd"]) for a in annotations],
                size,
                self.categories,
            )

    def amodal(self, record: Record, size: Size) -> Amodal:
        """An annotation with no amodal mask is wholly in view."""
        annotations = rapidjson.loads(record.truth)
        things = [a for a in annotations if not a["crowd"] and self.categories[a["category_id"]].isthing]
        with malformed(f"{self.path}: image {record.image_id}"):
            return Amodal(
                size,
                np.array([a["category_id"] for a in things], dtype=np.int64),
                tuple(parse_mask(a["mask"] or [], size) for a in things),
                tuple(parse_mask(a.get("amodal") or a["mask"] or [], size) for a in things),
            )

    def read_panoptic(self, annotation: dict[str, Any], size: Size | None) -> Panoptic:
        path = self.png_path(annotation)
        id_map = read_panoptic_png(path)
        if size:
            require_size(id_map.shape, size, path)
        ids, category_ids, crowds = np.array(annotation["segments"], dtype=np.int64).reshape(-1, 3).T
        with malformed(path):
            return Panoptic.from_map(id_map, ids, category_ids, crowds)


def _is_crowd(entry: dict[str, Any]) -> int:
    return int(flag(entry.get("iscrowd")))


def flatten_instances(
    instances: Iterable[tuple[Mask, int, int]], size: Size, categories: Categories
) -> Panoptic:
    """Truth from (mask, category id, is crowd). Smaller masks lie on top; crowds and stuff lie under things.

    What nothing covers is `background`, not void: void would excuse every false positive there.
    """
    background = categories.background.id
    id_map = np.ones(size, dtype=np.uint32, order="F")
    segments = [(background, 0)]
    shared = {(background, 0): 1}  # All of a class's crowds are one segment, as is all of one kind of stuff.

    def depth(instance: tuple[Mask, int, int]) -> tuple[bool, bool, int]:
        mask, category_id, crowd = instance
        return (categories[category_id].isthing, not crowd, -mask.area)

    for mask, category_id, crowd in sorted(instances, key=depth):
        isthing = categories[category_id].isthing
        kind = (category_id, int(bool(crowd) and isthing))
        if kind not in shared:
            segments.append(kind)
            if crowd or not isthing:
                shared[kind] = len(segments)
        x0, y0, x1, y1 = mask.extent
        id_map[y0:y1, x0:x1][mask.crop()] = shared.get(kind, len(segments))
    category_ids, crowds = np.array(segments, dtype=np.int64).T
    return Panoptic.from_map(id_map, np.arange(1, len(segments) + 1), category_ids, crowds).without_empty()
