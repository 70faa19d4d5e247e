"""KITTI's instance benchmark: `image_2/NAME.png`, and `instance/NAME.png` of label id * 256 + instance."""

import posixpath
from collections.abc import Sequence

from lsegment.datasets.folder import list_images
from lsegment.datasets.index import Index, Record
from lsegment.datasets.street import StreetScenes
from lsegment.errors import InputError
from lsegment.storage import files

IMAGES, LABELS = "image_2", "instance"


class Kitti(StreetScenes):
    @classmethod
    def recognises(cls, path: str) -> bool:
        return any(
            all(files.is_folder(files.join(folder, name)) for name in (LABELS, IMAGES))
            for folder in (path, files.join(path, "training"))
        )

    def scan(self, index: Index, skip: Sequence[str]) -> None:
        self.folder = self.path
        if not files.is_folder(files.join(self.path, IMAGES)):
            splits = [
                n for n in files.names_in(self.path) if files.is_folder(files.join(self.path, n, IMAGES))
            ]
            if not splits:
                raise InputError(f"{self.path}: not KITTI: it needs {IMAGES}/ beside {LABELS}/")
            self.folder = files.join(self.path, self.choose_split(splits))
        if not files.is_folder(files.join(self.folder, LABELS)):
            self.has_truth = False
            self.notes.append(f"{self.folder} has no {LABELS}/, so PQ is not scored.")
        for name in list_images(files.join(self.folder, IMAGES), skip):
            shown = files.printable(name)
            index.add_image(posixpath.splitext(shown)[0], shown, files.join(self.folder, IMAGES, name))

    def truth_files(self, record: Record) -> list[str]:
        return [files.join(self.folder, LABELS, f"{record.image_id}.png")]

    def meaning(self, value: int) -> tuple[int, int | None]:
        label, instance = divmod(value, 256)
        # An instance of "unlabeled" is what an 8-bit file, such as those in semantic/, would be read as.
        return (-1 if instance and not label else label), instance or None
