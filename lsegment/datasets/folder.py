"""A folder of images, or one image."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from lsegment.datasets.base import Dataset
from lsegment.datasets.images import DEPTH_SUFFIXES, SUFFIXES
from lsegment.datasets.index import Index, id_from_name
from lsegment.storage import files
from lsegment.storage.markers import MARKERS


def is_image_name(name: str) -> bool:
    lower = name.lower()
    return lower.endswith(SUFFIXES) and not lower.endswith(DEPTH_SUFFIXES) and not name.startswith(".")


def list_images(folder: str, skip: Sequence[str] = ()) -> Iterator[str]:
    return list_files(folder, is_image_name, skip)


def list_files(
    folder: str, wanted: Callable[[str], bool], skip: Sequence[str] = (), prefix: str = ""
) -> Iterator[str]:
    """Relative names, sorted, at any depth. Hidden folders, runs and caches are passed over."""
    here = files.join(folder, prefix).rstrip("/")
    entries = files.entries_in(here)
    if prefix and (here in skip or any(marker in entries for marker in MARKERS)):
        return
    for name, is_folder in entries.items():
        if is_folder and not name.startswith(".") and name not in ("__MACOSX", "@eaDir"):
            if not files.leads_back(files.join(here, name)):
                yield from list_files(folder, wanted, skip, f"{prefix}{name}/")
        elif not is_folder and wanted(name):
            yield prefix + name


class ImageFolder(Dataset):
    @classmethod
    def recognises(cls, path: str) -> bool:
        return files.is_folder(path) or path.lower().endswith(SUFFIXES)

    def scan(self, index: Index, skip: Sequence[str]) -> None:
        if not files.is_folder(self.path):
            name = posixpath.basename(self.path)
            index.add_image(id_from_name(name), files.printable(name), self.path)
            return
        for name in list_images(self.path, skip):
            index.add_image(id_from_name(name), files.printable(name), files.join(self.path, name))
