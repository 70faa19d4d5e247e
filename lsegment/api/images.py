"""A caller's image as an item for the stages."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from lsegment.api.arrays import is_tensor, to_numpy
from lsegment.datasets.base import Dataset
from lsegment.datasets.images import MAX_PIXELS
from lsegment.datasets.index import Index, Record
from lsegment.errors import InputError
from lsegment.pipeline.stage import Item
from lsegment.storage import files

if TYPE_CHECKING:
    from torch import Tensor

ImageLike: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Tensor"
_CHANNELS = (1, 3, 4)


class NoSource(Dataset):
    """Stands where a command has its source. The images come with the items."""

    @classmethod
    def recognises(cls, path: str) -> bool:
        return False

    def scan(self, index: Index, skip: Sequence[str]) -> None:
        pass


def item_of(image: Any, name: str) -> Item:
    """A file stays undecoded, as in a run. `name` stands for an image that has no path."""
    if isinstance(image, Mapping) and {"bytes", "path"} & image.keys():  # A Hugging Face image column.
        image = image.get("bytes") or image.get("path")
    if isinstance(image, str | os.PathLike):
        name = files.absolute(os.fspath(image))
        image = files.read_bytes(name)
    record = Record(0, 0, name.rpartition("/")[2], name, "", None, None, "[]", "[]", "[]")
    if isinstance(image, bytes | bytearray | memoryview):
        return Item(record, data=bytes(image))
    if isinstance(image, Image.Image):
        return _item_of_picture(image, record)
    if isinstance(image, np.ndarray) or is_tensor(image):
        return Item(record, pixels=_rgb(to_numpy(image, name), is_tensor(image), name))
    raise InputError(
        f"{name}: expected a path, a file's bytes, a PIL image, an array or a tensor, not {type(image).__name__}"
    )


def _item_of_picture(picture: Image.Image, record: Record) -> Item:
    try:
        if picture.mode.startswith(("I", "F")):  # `decode_image` knows how to scale these.
            buffer = io.BytesIO()
            ImageOps.exif_transpose(picture).save(buffer, "TIFF")
            return Item(record, data=buffer.getvalue())
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{record.path}: damaged image: {error}") from error
    return Item(record, pixels=_rgb(np.asarray(upright), False, record.path))


def _rgb(array: np.ndarray, channels_first: bool, name: str) -> np.ndarray:
    """A (height, width, 3) uint8 copy. `channels_first` settles a shape that could be read both ways."""
    shape = array.shape
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and shape[0] in _CHANNELS and (channels_first or shape[2] not in _CHANNELS):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in _CHANNELS or not array.size:
        hint = "; give a batch as list(batch)" * (len(shape) == 4)
        raise InputError(
            f"{name}: expected shape (height, width, 3), (3, height, width) or (height, width), not {shape}{hint}"
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise InputError(f"{name}: more than the limit of {MAX_PIXELS:,} pixels")
    array = array[..., :3]
    if array.dtype != np.uint8:
        top = 1 if array.dtype.kind in "fb" else 65535 if array.dtype == np.uint16 else 255
        if array.dtype.kind not in "fbiu":
            raise InputError(f"{name}: expected an array of numbers, not of {array.dtype}")
        low, high = float(array.min()), float(array.max())
        if not -0.002 * top <= low <= high <= 1.002 * top:
            raise InputError(
                f"{name}: {array.dtype} pixels must be from 0 to {top}, but these are from {low:g} to {high:g}; "
                "give the image as it was before any normalising"
            )
        array = np.rint(array.astype(np.float32) * (255 / top)).clip(0, 255)
    return np.array(np.broadcast_to(array, (*array.shape[:2], 3)), dtype=np.uint8, order="C")
