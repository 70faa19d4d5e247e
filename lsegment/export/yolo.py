"""YOLO segmentation: the photos, a polygon for each thing, and `data.yaml`."""

import io
import re
from functools import cached_property

from PIL import Image
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from lsegment.export.base import Format, exhaust
from lsegment.export.polygons import polygon_of
from lsegment.export.reading import Segmented
from lsegment.storage import files

_SUFFIXES = {"PNG": ".png", "WEBP": ".webp", "TIFF": ".tif", "BMP": ".bmp"}


class Yolo(Format):
    file = "data.yaml"
    folders = ("images", "labels")
    needs_photos = True

    @cached_property
    def _classes(self) -> dict[int, int]:
        return {category.id: k for k, category in enumerate(self.run.categories.things)}

    def write(self) -> None:
        exhaust(self.run.map(self._write_image))
        # Quoted, since the YAML 1.1 that YOLO tools read takes a class named `no` for false.
        names = dict(enumerate(DoubleQuotedScalarString(c.name) for c in self.run.categories.things))
        with files.writing(self.path(self.file), durable=True) as stream:
            YAML().dump({"train": "images", "val": "images", "nc": len(names), "names": names}, stream)

    def _write_image(self, image: Segmented) -> None:
        lines = []
        for thing in image.things:
            shares = (polygon_of(thing.mask) / image.size[::-1]).ravel().tolist()
            lines.append(
                str(self._classes[thing.category_id]) + (" %.6f" * len(shares)) % tuple(shares) + "\n"
            )
        with Image.open(io.BytesIO(image.photo)) as photo:
            suffix = _SUFFIXES.get(photo.format or "", ".jpg")
        stem = _findable(image.stem)
        files.write_bytes(self.path("images", stem + suffix), image.photo)
        files.write_bytes(self.path("labels", f"{stem}.txt"), "".join(lines).encode())


def _findable(stem: str) -> str:
    """Readers take the last `images` folder for `labels`, and pass over hidden names and depth files.

    Such a name gains an underscore, as do those that it could then be mistaken for.
    """
    stem = re.sub(r"(?<![^/])(_*(?:images/|\.))", r"_\1", stem)
    return re.sub(r"(?i)(\.depth_*)$", r"\1_", stem)
