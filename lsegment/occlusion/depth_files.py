"""Depth maps from a sensor, a renderer or an earlier job: one file for each image."""

import io
import posixpath

import numpy as np
from PIL import Image

from lsegment.datasets.images import DEPTH_SUFFIXES
from lsegment.errors import InputError, describe
from lsegment.occlusion.base import Occlusion, OcclusionSettings
from lsegment.occlusion.inverse_depth import inverted, mask_means
from lsegment.storage import files
from lsegment.structures import Detections, Size


class DepthFiles(Occlusion):
    runs_network = False

    def __init__(self, settings: OcclusionSettings) -> None:
        self.folder = None if settings.folder is None else files.absolute(settings.folder)
        if self.folder is not None and not files.is_folder(self.folder):
            raise InputError(f"occlusion.folder: {self.folder} is not a folder")
        self.is_inverse = settings.values == "inverse-depth"
        self.fingerprint = files.digest("files", self.folder, self.is_inverse)

    def scores(
        self, detections: Detections, pixels: np.ndarray | None, image_path: str, file_name: str, device: str
    ) -> np.ndarray:
        values = read_depth(self.locate(image_path, file_name), detections.size)
        return mask_means(values if self.is_inverse else inverted(values), detections)

    def input_files(self, image_path: str, file_name: str) -> list[str]:
        """`a.jpg.depth.png`, else `a.depth.png`. In `folder`, plain `a.png` also serves."""
        image = image_path if self.folder is None else files.join(self.folder, file_name.lstrip("/"))
        stem = posixpath.splitext(image)[0]
        options = [start + suffix for start in (image, stem) for suffix in DEPTH_SUFFIXES]
        if self.folder is not None:
            options += [path for path in (f"{stem}.png", f"{stem}.npy") if path != image_path]
        return options

    def locate(self, image_path: str, file_name: str) -> str:
        for path in self.input_files(image_path, file_name):
            if files.exists(path):
                return path
        stem = self.input_files(image_path, file_name)[2].removesuffix(DEPTH_SUFFIXES[0])
        raise InputError(f"{stem}{DEPTH_SUFFIXES[0]}: no such depth file (nor {DEPTH_SUFFIXES[1]})")


def read_depth(path: str, size: Size) -> np.ndarray:
    """A (height, width) float array, with NaN for the file's zeros."""
    stream = io.BytesIO(files.read_bytes(path))
    try:
        if path.endswith(".npy"):
            values = np.lib.format.read_array(stream, allow_pickle=False)
        else:
            with Image.open(stream) as image:
                # A palette's indices are no depths: as RGB it is refused below.
                values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    except (OSError, ValueError, SyntaxError, MemoryError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable depth file: {describe(error)}") from error
    if values.shape in ((*size, 1), (1, *size)):
        values = values.reshape(size)
    if values.ndim != 2 or values.dtype.kind not in "uif":
        raise InputError(f"{path}: depth must be one channel of numbers, not {values.dtype} {values.shape}")
    if values.shape != size:
        raise InputError(
            f"{path}: the depth is {values.shape[1]}x{values.shape[0]} but the image is {size[1]}x{size[0]}"
        )
    return np.where(values == 0, np.nan, values.astype(np.float64))
