"""What every dataset format is."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Sequence

from lsegment.datasets.index import Index, Record
from lsegment.settings import Settings
from lsegment.storage import files
from lsegment.structures import Categories, Panoptic, Size


class DatasetSettings(Settings):
    format: str = "auto"
    """`auto` recognises the format; or name one."""
    images: str | None = None
    """Where an annotation file's images are. By default, `images/` beside it."""


class Dataset(ABC):
    """One source in one format. It is small, and is pickled to the workers; its images go in an `Index`."""

    categories: Categories | None = None
    """None if the source names none."""
    has_truth: bool = False
    is_panoptic: bool = False
    """Whether the truth labels stuff itself. If not, what is no thing is `background`."""
    names_images: bool = False
    """Whether the image ids are the source's own, so that a results file can refer to them."""

    def __init__(self, path: str, settings: DatasetSettings) -> None:
        self.path = path
        self.settings = settings
        self.notes: list[str] = []
        """What the summary should say about how the source was read."""

    @classmethod
    @abstractmethod
    def recognises(cls, path: str) -> bool:
        """A quick look at a path that exists."""

    @abstractmethod
    def scan(self, index: Index, skip: Sequence[str]) -> None:
        """List the images, except those in the `skip` folders, and set the attributes above."""

    @property
    def images_folder(self) -> str:
        beside = files.join(posixpath.dirname(self.path), "images")
        return files.absolute(self.settings.images or beside)

    def image_bytes(self, record: Record) -> bytes:
        return files.read_bytes(record.path)

    def truth(self, record: Record, size: Size | None) -> Panoptic:
        """Ids are those of `categories`, or its `background`. `size` is None if the image is unreadable."""
        raise NotImplementedError

    def truth_files(self, record: Record) -> list[str]:
        """The files that `truth` reads: a change to one is a change of input."""
        return []
