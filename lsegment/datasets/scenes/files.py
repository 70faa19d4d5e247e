"""Scenes as COCO files. An annotation's `segmentation` is its visible mask, and its `bbox` is amodal."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lsegment.datasets.coco import AMODAL_KEY
from lsegment.datasets.images import DEPTH_SUFFIXES
from lsegment.datasets.scenes import street, tabletop
from lsegment.datasets.scenes.picture import Picture
from lsegment.datasets.scenes.settings import SCENES, Split, drawn_as
from lsegment.datasets.segmentation import format_mask
from lsegment.storage import files
from lsegment.structures import Mask

DEPTH_STEPS = 1000
"""Of a depth file, in one unit of length."""


class Entry(NamedTuple):
    image: dict[str, Any]
    annotations: list[dict[str, Any]]
    """Without their own ids."""


def write_scene(folder: str, splits: Sequence[Split], seed: int, number: int) -> list[Entry]:
    """Draw one scene, and save it for each of `splits`, which are all drawn as the same one."""
    kind = drawn_as(splits[0])
    stream = [seed, list(SCENES).index(kind)]
    drawn = street.draw(stream, number) if kind.startswith("street") else tabletop.draw(kind, stream, number)
    changes = {"rotated": drawn.rotated, "enlarged": drawn.enlarged}
    return [
        _save(files.join(folder, split, "images"), number, changes[split]() if split in changes else drawn)
        for split in splits
    ]


def _save(folder: str, number: int, picture: Picture) -> Entry:
    stem, (height, width) = f"{number:06d}", picture.owners.shape
    depth = np.rint(np.nan_to_num(picture.depth, posinf=0) * DEPTH_STEPS).astype(np.uint16)
    for suffix, array in ((".png", picture.pixels), (DEPTH_SUFFIXES[0], depth)):
        png = io.BytesIO()
        Image.fromarray(array).save(png, "PNG", compress_level=3)
        files.write_bytes(files.join(folder, stem + suffix), png.getvalue())
    image = {"id": number + 1, "file_name": f"{stem}.png", "width": width, "height": height}
    annotations = []
    for order, k in enumerate(picture.front_to_back()):
        visible, amodal = Mask.from_array(picture.owners == k + 1), Mask.from_array(picture.amodal[k])
        annotations.append(
            {
                "image_id": image["id"],
                "category_id": picture.labels[k] + 1,
                "iscrowd": 0,
                "area": visible.area,
                "bbox": amodal.bbox,
                "visible_bbox": visible.bbox,
                "segmentation": format_mask(visible),
                AMODAL_KEY: format_mask(amodal),
                "occlusion_order": order,
            }
        )
    return Entry(image, annotations)
