"""What every dataset format is."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Literal

from lsegment.datasets.index import Index, Record
from lsegment.errors import InputError
from lsegment.settings import Settings
from lsegment.storage import files
from lsegment.structures import Amodal, Categories, Panoptic, Size


class DatasetSettings(Settings):
    format: str = "auto"
    """`auto` recognises the format; or `coco`, `kins`, `cityscapes`, `kitti`, `yolo`, `folder`, `parquet`."""
    images: str | None = None
    """Where an annotation file's images are. By default, `images/` beside it."""
    split: str | None = None
    """Of a Cityscapes, KITTI or YOLO source. By default `train` for training, else `val`."""
    first_class_id: Literal[0, 1] | None = None
    """`yolo`: the category id of class 0. A results file needs it said; without one it is 0."""
    image_column: str = "auto"
    """`parquet`: the column of image files. `auto` is `image`, or the only one that holds bytes."""
    id_column: str | None = "auto"
    """`parquet`: `auto` is `image_id` or `id`. With none, ids are made from the file's name and the row."""
    name_column: str | None = "auto"
    """`parquet`: `auto` is `file_name`, `filename`, `path`, or the `path` beside the image's bytes."""
    categories: str | None = None
    """`parquet`: a COCO file whose `categories` say what a results file's category ids mean."""


class Dataset(ABC):
    """One source in one format. It is small, and is pickled to the workers; its images go in an `Index`."""

    categories: Categories | None = None
    """None if the source names none."""
    has_truth: bool = False
    has_amodal: bool = False
    is_panoptic: bool = False
    """Whether the truth labels stuff itself. If not, what is no thing is `background`."""

    def __init__(self, path: str, settings: DatasetSettings, training: bool = False) -> None:
        self.path = path
        self.settings = settings
        self.training = training
        self.split: str | None = None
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

    def choose_split(self, splits: Collection[str]) -> str:
        """The one that the settings name, else the usual one for the purpose, else the only one."""
        usual = ("train", "training") if self.training else ("val", "valid", "validation", "training")
        options = (
            [self.settings.split] if self.settings.split else [*usual, *list(splits) * (len(splits) == 1)]
        )
        self.split = next((name for name in options if name in splits), None)
        if self.split is None:
            raise InputError(
                f"{self.path}: has no split {options[0]!r}; set dataset.split to one of {', '.join(splits)}"
            )
        if len(splits) > 1 and not self.settings.split:
            self.notes.append(f"Of the splits {', '.join(splits)}, {self.split} is read; see dataset.split.")
        return self.split

    def things_for_results(self, results: str) -> Categories:
        """What the category ids in a results file mean. Refuses a source that leaves any of its ids in doubt."""
        if not self.categories:
            raise InputError(
                f"{results} holds only numbers, and {self.path} does not say which images and categories "
                "they mean; give a COCO file with `images` and `categories` as the source"
            )
        return self.categories.things

    def image_bytes(self, record: Record) -> bytes:
        return files.read_bytes(record.path)

    def truth(self, record: Record, size: Size | None) -> Panoptic:
        """Ids are those of `categories`, or its `background`. `size` is None if the image is unreadable."""
        raise NotImplementedError

    def amodal(self, record: Record, size: Size) -> Amodal:
        """The things, without crowds. Only if `has_amodal`."""
        raise NotImplementedError

    def truth_files(self, record: Record) -> list[str]:
        """The files that `truth` reads."""
        return []

    def input_files(self, record: Record) -> list[str]:
        """The files that hold an image and its truth: a change to one is a change of input."""
        return [record.path, *self.truth_files(record)]
