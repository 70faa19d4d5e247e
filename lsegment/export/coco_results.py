"""COCO results: a list of scored masks, for `COCO.loadRes` and for `--detections`."""

import itertools
import json
from typing import Any

from lsegment.datasets.segmentation import format_mask
from lsegment.export.base import Format
from lsegment.export.reading import Segmented, Thing
from lsegment.storage import files


def result_of(image: Segmented, thing: Thing) -> dict[str, Any]:
    return {
        "image_id": image.image_id,
        "category_id": thing.category_id,
        "score": thing.score,
        "bbox": thing.mask.bbox,
        "segmentation": format_mask(thing.mask),
    }


class CocoResults(Format):
    file = "results.json"

    def write(self) -> None:
        found = self.run.map(lambda image: [result_of(image, thing) for thing in image.things])
        with files.writing(self.path(self.file), durable=True) as stream:
            stream.write(b"[")
            for k, result in enumerate(itertools.chain.from_iterable(found)):
                stream.write((b",\n" if k else b"\n") + json.dumps(result).encode())
            stream.write(b"]\n")
