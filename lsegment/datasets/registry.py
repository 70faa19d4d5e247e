"""Dataset formats by name, in the order in which they are tried."""

from collections.abc import Sequence

from lsegment.datasets.base import Dataset, DatasetSettings
from lsegment.datasets.index import Index
from lsegment.errors import InputError, malformed
from lsegment.settings import import_class
from lsegment.storage import files

FORMATS = {
    "kins": "lsegment.datasets.kins:Kins",
    "coco": "lsegment.datasets.coco:Coco",
    "cityscapes": "lsegment.datasets.cityscapes:Cityscapes",
    "kitti": "lsegment.datasets.kitti:Kitti",
    "yolo": "lsegment.datasets.yolo:Yolo",
    "folder": "lsegment.datasets.folder:ImageFolder",
    "parquet": "lsegment.datasets.parquet:Parquet",
}


def open_dataset(
    source: str, settings: DatasetSettings, skip: Sequence[str] = (), training: bool = False
) -> tuple[Dataset, Index]:
    """The first format that recognises the source reads it. Only a folder with no images is passed on."""
    path = files.absolute(source)
    if not files.exists(path):
        raise InputError(f"{path}: no such file or folder")
    if settings.format != "auto" and settings.format not in FORMATS:
        raise InputError(
            f"unknown dataset.format {settings.format!r}; choose from auto, {', '.join(FORMATS)}"
        )
    problem = f"not an image, a folder of images, or a dataset ({', '.join(FORMATS)})"
    for name, class_path in FORMATS.items():
        if settings.format == name or (
            settings.format == "auto" and import_class(class_path).recognises(path)
        ):
            dataset: Dataset = import_class(class_path)(path, settings, training)
            index = Index()
            with malformed(path):
                dataset.scan(index, skip)
            if len(index):
                _check(dataset, index)
                _require_images_folder(dataset, index)
                return dataset, index
            problem = "holds no images"
            if name != "folder":
                break
    raise InputError(f"{path}: {problem}")


def _require_images_folder(dataset: Dataset, index: Index) -> None:
    """Otherwise Ray would start, only to fail every image."""
    folder, [first] = dataset.images_folder, index.records(1)
    if first.path.startswith(folder + "/") and not files.is_folder(folder):
        raise InputError(f"{folder}: no such folder of images for {dataset.path}; name it with --images")


def _check(dataset: Dataset, index: Index) -> None:
    """Neither a setting nor an annotation is ignored without a word."""
    if (split := dataset.settings.split) and split != dataset.split:
        raise InputError(f"{dataset.path}: has no split {split!r}; leave dataset.split out")
    strays, annotated, example = index.stray_truth()
    if strays and strays == annotated:
        raise InputError(f"{dataset.path}: no annotation is for a listed image; one is for {example!r}")
    if strays:
        dataset.notes.append(
            f"{dataset.path} annotates {strays:,} unlisted image{'s' * (strays > 1)} (such as {example!r})."
        )
