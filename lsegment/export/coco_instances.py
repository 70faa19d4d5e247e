"""COCO instances: the things as annotations, with masks as compressed RLE."""

import itertools
from typing import Any

from lsegment.datasets.coco import AMODAL_KEY
from lsegment.export.base import Format
from lsegment.export.coco_results import result_of
from lsegment.export.reading import Segmented
from lsegment.storage import files


class CocoInstances(Format):
    file = "instances.json"

    def write(self) -> None:
        rows = self.run.rows(["image_id", "file_name", "width", "height"])
        about = ("file_name", "width", "height")
        annotations = itertools.chain.from_iterable(self.run.map(_annotations))
        files.write_json_lists(
            self.path(self.file),
            {
                "licenses": [],
                "categories": [
                    {"id": c.id, "name": c.name, "supercategory": ""} for c in self.run.categories.things
                ],
                "images": ({"id": row["image_id"], **{key: row[key] for key in about}} for row in rows),
                "annotations": ({"id": number, **each} for number, each in enumerate(annotations, start=1)),
            },
        )


def _annotations(image: Segmented) -> list[dict[str, Any]]:
    return [
        result_of(image, thing)
        | {"area": thing.mask.area, "iscrowd": 0}
        | ({AMODAL_KEY: {"size": list(image.size), "counts": thing.amodal_rle}} if thing.amodal_rle else {})
        for thing in image.things
    ]
