"""Dataset formats by name, in the order in which they are tried."""

from collections.abc import Sequence

from lsegment.datasets.base import Dataset, DatasetSettings
from lsegment.datasets.index import Index
from lsegment.errors import InputError
from lsegment.settings import import_class
from lsegment.storage import files

FORMATS = {
    "coco": "lsegment.datasets.coco:Coco",
    "folder": "lsegment.datasets.folder:ImageFolder",
}


def open_dataset(source: str, settings: DatasetSettings, skip: Sequence[str] = ()) -> tuple[Dataset, Index]:
    path = files.absolute(source)
    if not files.exists(path):
        raise InputError(f"{path}: no such file or folder")
    if settings.format != "auto" and settings.format not in FORMATS:
        raise InputError(
            f"unknown dataset.format {settings.format!r}; choose from auto, {', '.join(FORMATS)}"
        )
    for name, class_path in FORMATS.items():
        if settings.format == name or (
            settings.format == "auto" and import_class(class_path).recognises(path)
        ):
            dataset: Dataset = import_class(class_path)(path, settings)
            break
    else:
        raise InputError(f"{path}: not an image, a folder of images, or a dataset ({', '.join(FORMATS)})")
    index = Index()
    dataset.scan(index, skip)
    if not len(index):
        raise InputError(f"{path}: holds no images")
    return dataset, index
