"""YOLO segmentation folders: `data.yaml`, `images/`, and `labels/` with a polygon on each line."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lsegment.datasets.base import Dataset
from lsegment.datasets.coco import flatten_instances
from lsegment.datasets.folder import list_images
from lsegment.datasets.index import Index, Record
from lsegment.datasets.segmentation import parse_mask
from lsegment.datasets.text import read_text, read_yaml
from lsegment.datasets.values import parse_categories
from lsegment.errors import InputError, malformed
from lsegment.storage import files
from lsegment.structures import Categories, Mask, Panoptic, Size

DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
SPLITS = ("train", "val", "valid", "validation", "test")


def _description_of(folder: str) -> str | None:
    """The folder's own `data.yaml`; for a split's folder, the one above it."""
    own = files.is_folder(files.join(folder, "labels"))
    if not own and not any(files.is_folder(files.join(folder, split, "labels")) for split in SPLITS):
        return None
    above = [posixpath.dirname(folder)] * (own and posixpath.basename(folder) in SPLITS)
    options = (files.join(place, name) for place in (folder, *above) for name in DESCRIPTIONS)
    return next(filter(files.exists, options), None)


def _below(folder: str, path: Any) -> str:
    """A path from a file written on any system, taken from `folder`. It stays in a bucket's own tree."""
    scheme, marker, rest = folder.rpartition("://")
    relative = str(path).strip().replace("\\", "/")
    if files.is_remote(relative):
        return files.absolute(relative)
    return (
        scheme + marker + posixpath.normpath(files.join(rest, relative.lstrip("/") if marker else relative))
    )


def _label_path(image: str) -> str:
    """The last `images` folder becomes `labels`. Without one, the label lies beside its image."""
    return posixpath.splitext("/labels/".join(image.rsplit("/images/", 1)))[0] + ".txt"


class Yolo(Dataset):
    categories: Categories

    @classmethod
    def recognises(cls, path: str) -> bool:
        if not files.is_folder(path):
            return path.lower().endswith((".yaml", ".yml"))
        return _description_of(path) is not None

    def scan(self, index: Index, skip: Sequence[str]) -> None:
        description = _description_of(self.path) if files.is_folder(self.path) else self.path
        if description is None:
            raise InputError(f"{self.path}: not a YOLO folder: it needs data.yaml, images/ and labels/")
        self.description, self.namesake = description, ""
        document = read_yaml(description)
        with malformed(description):
            self.categories = self._categories(document)
            places = self._places(document)
        label_folders = set()
        for name, path in (image for place in places for image in self._images(place, places, skip)):
            stem = posixpath.splitext(posixpath.basename(name))[0]
            image_id = (
                int(stem) if stem.isascii() and stem.isdigit() else stem
            )  # As Ultralytics' results have it.
            if image_id in index:
                image_id = self.namesake = name
            index.add_image(image_id, name, path)
            label_folders.add(posixpath.dirname(_label_path(path)))
        self.has_truth = any(map(files.is_folder, label_folders))
        if label_folders and not self.has_truth:
            self.notes.append(f"There is no {min(label_folders)}, so PQ is not scored.")

    def _categories(self, document: Any) -> Categories:
        names = document.get("names") if isinstance(document, dict) else None
        if not names or not isinstance(names, list | dict):
            raise ValueError("not a YOLO data file: it needs `names`, a list or a map of the classes")
        if int(document.get("nc") or len(names)) != len(names):
            raise ValueError(f"`nc` is {document['nc']}, but `names` has {len(names)} classes")
        numbered = (
            sorted((int(k), v) for k, v in names.items()) if isinstance(names, dict) else enumerate(names)
        )
        first = self.settings.first_class_id or 0
        return parse_categories([{"id": number + first, "name": name} for number, name in numbered])

    def _places(self, document: dict[str, Any]) -> list[str]:
        """The chosen split's folders of images, and text files that list images."""
        home = posixpath.dirname(self.description)
        splits = {name: document[name] for name in SPLITS if document.get(name)}
        if self.path not in (self.description, home):
            return [files.join(self.path, "images")]
        if not splits:
            options = ((s, place) for s in SPLITS for place in (f"images/{s}", f"{s}/images"))
            splits = {s: place for s, place in options if files.is_folder(files.join(home, place))}
        entries = splits[self.choose_split(splits)] if splits else "images"
        # `path` is often that of the machine where the file was made, and Roboflow writes a stray `../`.
        roots = (_below(home, document.get("path") or "."), home)
        places = []
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            tried = [_below(root, way) for root in roots for way in (re.sub(r"^\.\.[/\\]", "", entry), entry)]
            if not (place := next(filter(files.exists, tried), None)):
                raise ValueError(f"its images, {entry}, are not at {' or '.join(dict.fromkeys(tried))}")
            nested = files.join(place, "images")
            places.append(nested if files.is_folder(nested) else place)
        return places

    @staticmethod
    def _images(place: str, places: list[str], skip: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each image's name in the run, and its path."""
        if files.is_folder(place):
            top, paths = place, (files.join(place, name) for name in list_images(place, skip))
        else:
            top = posixpath.dirname(place)
            paths = (_below(top, line) for line in read_text(place).splitlines() if line.strip())
        if len(places) > 1:
            top = posixpath.commonprefix([each + "/" for each in places]).rpartition("/")[0]
        return ((files.printable(path.removeprefix(top + "/")), path) for path in paths)

    def things_for_results(self, results: str) -> Categories:
        if self.namesake:
            raise InputError(f"{results}: names images by their stems, and {self.namesake} shares its stem")
        if self.settings.first_class_id is None:
            raise InputError(
                f"{results}: YOLO tools number categories from 0 or from 1; "
                "say which with --set dataset.first_class_id=0 or =1"
            )
        return self.categories.things

    def truth_files(self, record: Record) -> list[str]:
        return [_label_path(record.path)]

    def truth(self, record: Record, size: Size | None) -> Panoptic:
        path = _label_path(record.path)
        if size is None:
            raise InputError(f"{path}: its points are shares of the image's size, which is not known")
        instances = []
        for number, line in enumerate(read_text(path).splitlines() if files.exists(path) else [], start=1):
            if words := line.partition("#")[0].split():
                with malformed(f"{path}, line {number}"):
                    instances.append(self._instance(words, size))
        return flatten_instances(instances, size, self.categories)

    def _instance(self, words: list[str], size: Size) -> tuple[Mask, int, int]:
        label, *points = map(_number, words)
        category_id = label + (self.settings.first_class_id or 0)
        if category_id not in self.categories:
            raise ValueError(f"class {words[0]} is not among the `names` of {self.description}")
        if len(points) == 4:
            raise ValueError("a box (class x y width height), not a polygon; segmentation labels are needed")
        if len(points) % 2 or not points:
            raise ValueError(f"{len(points)} numbers follow the class, but a polygon is pairs of x and y")
        if outside := [value for value in points if not -1 <= value <= 2]:
            raise ValueError(f"{outside[0]:g} is not a share of the image's side, from 0 to 1")
        polygon = np.reshape(points, (-1, 2)) * size[::-1]
        return parse_mask([polygon.ravel().tolist()], size), int(category_id), 0


def _number(word: str) -> float:
    """Spaces part the numbers, so a comma inside one is a decimal comma."""
    with suppress(ValueError):
        return float(word.replace(",", "."))
    raise ValueError(f"{word[:40]!r} is not a number; a line is a class and x y pairs, parted by spaces")
