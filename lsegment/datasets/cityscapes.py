"""Cityscapes: `leftImg8bit/SPLIT/CITY/ID_leftImg8bit.png` and `gtFine/SPLIT/CITY/ID_gtFine_instanceIds.png`."""

import posixpath
import re
from collections.abc import Sequence

from lsegment.datasets.folder import list_images
from lsegment.datasets.index import Index, Record
from lsegment.datasets.street import StreetScenes
from lsegment.errors import InputError
from lsegment.storage import files

IMAGES, LABELS = "leftImg8bit", "gtFine"
_INSIDE = re.compile(rf"(.*)/(?:{IMAGES}|{LABELS})(?:/(.+))?")


def _locate(path: str) -> tuple[str, str] | None:
    """The dataset's root, and the split or city that `path` is in either tree."""
    inside = _INSIDE.fullmatch(path)
    for root, part in [(path, ""), *([(inside[1], inside[2] or "")] if inside else [])]:
        if all(files.is_folder(files.join(root, tree, part).rstrip("/")) for tree in (LABELS, IMAGES)):
            return root, part
    return None


class Cityscapes(StreetScenes):
    @classmethod
    def recognises(cls, path: str) -> bool:
        return _locate(path) is not None

    def scan(self, index: Index, skip: Sequence[str]) -> None:
        if not (found := _locate(self.path)):
            raise InputError(f"{self.path}: not Cityscapes: it needs {IMAGES}/ beside {LABELS}/")
        self.root, part = found
        entries = files.entries_in(files.join(self.root, IMAGES))
        splits = [name for name, is_folder in entries.items() if is_folder and not name.startswith(".")]
        if not part and splits:
            part = self.choose_split(splits)
        self.split = part.partition("/")[0] or None
        self.part = part
        labels = files.join(self.root, LABELS, part).rstrip("/")
        if self.split == "test" or not files.is_folder(labels):
            self.has_truth = False  # The test split's PNGs hold only the void labels.
            self.notes.append(f"Cityscapes' {self.split} split has no public truth, so PQ is not scored.")
        folder = files.join(self.root, IMAGES, part).rstrip("/")
        for name in list_images(folder, skip):
            image_id = posixpath.splitext(posixpath.basename(name))[0].removesuffix(f"_{IMAGES}")
            index.add_image(files.printable(image_id), files.printable(name), files.join(folder, name))

    def truth_files(self, record: Record) -> list[str]:
        city = posixpath.dirname(record.file_name)
        return [files.join(self.root, LABELS, self.part, city, f"{record.image_id}_{LABELS}_instanceIds.png")]

    def meaning(self, value: int) -> tuple[int, int | None]:
        return (value, None) if value < 1000 else divmod(value, 1000)
