"""Semantic PNGs: one grey value for each category, things and stuff alike."""

import io

import numpy as np
from PIL import Image

from lsegment.export.base import Format, exhaust
from lsegment.export.reading import Segmented
from lsegment.storage import files


class Semantic(Format):
    """Values are the category ids if those fit in 16 bits, else their positions. The highest value is void."""

    file = "classes.json"
    folders = ("semantic",)

    def write(self) -> None:
        categories = self.run.categories
        fit = categories.ids.min() >= 0 and categories.ids.max() < 65535
        values = categories.ids if fit else np.arange(len(categories))
        void = 255 if values.max() < 255 else 65535

        def write_image(image: Segmented) -> None:
            panoptic = image.panoptic
            of_segment = np.append(void, values[categories.positions(panoptic.category_ids)])
            label_map = of_segment.astype(np.min_scalar_type(void))[panoptic.to_map()]
            png = io.BytesIO()
            Image.fromarray(np.ascontiguousarray(label_map)).save(png, "PNG", compress_level=3)
            files.write_bytes(self.path("semantic", f"{image.stem}.png"), png.getvalue())

        exhaust(self.run.map(write_image))
        classes = [{"value": v, **c} for v, c in zip(values.tolist(), categories.to_coco(), strict=True)]
        files.write_json(self.path(self.file), {"void": void, "classes": classes})
