"""Image files to upright RGB pixels, and label PNGs to integer maps and back."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from lsegment.errors import InputError
from lsegment.storage import files
from lsegment.structures import Size

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
DEPTH_SUFFIXES = (".depth.png", ".depth.npy")
"""`a.jpg` has `a.depth.png`. Listings of images skip these."""
MAX_PIXELS = 250_000_000
_JPEG_STOP = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
"""A marker that ends a JPEG's scan. A sound file with one scan has a single one: its end."""
_MAY_HOLD_EXIF = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below the largest phone cameras.


@contextmanager
def _opened(data: bytes, path: str) -> Iterator[ImageFile.ImageFile]:
    too_large = InputError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP", "TIFF", "BMP"]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        cause = "not a PNG, JPEG, WebP, TIFF or BMP image" if data else "the file is empty"
        raise InputError(f"{path}: {cause}") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: damaged image: {error}") from error


def _turn_upright(image: Image.Image) -> None:
    image.load()
    with suppress(SyntaxError, struct.error):  # Damaged EXIF, over sound pixels, turns nothing.
        ImageOps.exif_transpose(image, in_place=True)


def decode_image(data: bytes, path: str) -> np.ndarray:
    """(height, width, 3) uint8 RGB, turned as its EXIF says. Alpha is dropped."""
    with _opened(data, path) as image:
        _turn_upright(image)
        if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white.
            values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
            unit = 1.0 if image.mode == "F" and values.max() <= 1 else 255.0 if image.mode == "F" else 65535.0
            grey = np.clip(np.rint(values * (255 / unit)), 0, 255).astype(np.uint8)
            return np.repeat(grey[..., None], 3, axis=2)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def checked_size(data: bytes, path: str) -> Size:
    """The upright size of an image that was not cut short or damaged.

    A PNG is held to its checksums, and a JPEG to its markers; if in doubt, it is read at an eighth of its size.
    """
    with _opened(data, path) as image:
        if image.format == "PNG" and not any(chunk in data for chunk in _MAY_HOLD_EXIF):
            with suppress(Exception):  # Whether a flaw in its checksums matters, only decoding can tell.
                image.verify()
                return (image.height, image.width)
    with _opened(data, path) as image:
        if image.format != "JPEG":
            _turn_upright(image)
            return (image.height, image.width)
        width, height = image.size
        stop = _JPEG_STOP.search(data, image.fp.tell() if image.fp else 0)
        if not stop or stop[0] != b"\xff\xd9":
            image.draft("L", (1, 1))
            image.load()
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (width, height) if sideways else (height, width)


def read_label_map(path: str) -> np.ndarray:
    """(height, width) integers: the values of a one-channel PNG, or R + 256 G + 65536 B of a colour one."""
    with _opened(files.read_bytes(path), path) as image:
        return _labels(image)


def read_panoptic_png(path: str) -> np.ndarray:
    """Colours, or integers if it has one channel, for `Panoptic.from_map`. A palette stands for its colours."""
    data = files.read_bytes(path)
    with _opened(data, path) as image:
        if image.format == "PNG" and image.mode in ("RGB", "RGBA", "P"):
            with suppress(imagecodecs.SpngError):  # It takes under half of Pillow's time, but not 16 bits.
                if (colours := imagecodecs.spng_decode(data)).itemsize == 1:
                    return colours[..., :3]
        return _labels(image.convert("RGB") if image.mode == "P" else image)


def _labels(image: Image.Image) -> np.ndarray:
    if image.mode not in ("RGB", "RGBA"):
        return np.asarray(image.getchannel(0) if image.mode == "LA" else image).astype(np.uint32)
    packed = (image if image.mode == "RGB" else image.convert("RGB")).tobytes("raw", "RGBX")
    return np.frombuffer(packed, dtype="<u4").reshape(image.height, image.width) & 0xFFFFFF


def encode_panoptic_png(colours: np.ndarray) -> bytes:
    """Rows are much like those above them, so one fixed filter packs as well as a search over all five."""
    return bytes(imagecodecs.png_encode(colours, level=1, filter=imagecodecs.PNG.FILTER.UP))


def require_size(found: tuple[int, ...], expected: Size, path: str) -> None:
    if tuple(found[:2]) != expected:
        raise InputError(
            f"{path}: {found[1]}x{found[0]} pixels, but its image has {expected[1]}x{expected[0]}"
        )
