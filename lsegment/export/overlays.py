"""Overlays: each photo as a JPEG, with its segments drawn on it."""

import io

from lsegment.datasets.images import decode_image
from lsegment.export.base import Format, exhaust
from lsegment.export.drawing import overlay
from lsegment.export.reading import Segmented
from lsegment.storage import files

LONGEST_SIDE = 65_500
"""That a JPEG can have."""


class Overlays(Format):
    folders = ("overlays",)
    needs_photos = True

    def write(self) -> None:
        categories = self.run.categories

        def write_image(image: Segmented) -> None:
            pixels, scores = (
                decode_image(image.photo, image.file_name),
                [row["score"] for row in image.selected],
            )
            jpeg = io.BytesIO()
            overlay(pixels, image.panoptic, categories, scores, LONGEST_SIDE).save(jpeg, "JPEG", quality=90)
            files.write_bytes(self.path("overlays", f"{image.stem}.jpg"), jpeg.getvalue())

        exhaust(self.run.map(write_image))
