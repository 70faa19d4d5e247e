"""The same kind of small scene, saved as each dataset format lays it out."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from lsegment.datasets.base import DatasetSettings
from lsegment.datasets.registry import open_dataset
from tests.support import random_scene, rle

SIZE = (20, 30)
KINS_NAMES = ["cyclist", "pedestrian", "person-sitting", "car", "tram", "truck", "van", "misc"]
KINS_CATEGORIES = [{"id": k, "name": name} for k, name in enumerate(KINS_NAMES, 1)]


def save(path, array=None, **options):
    """An image file; by default grey, of `SIZE`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    array = np.full((*SIZE, 3), 128, dtype=np.uint8) if array is None else array
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def block(x0, y0, x1, y1, size=SIZE):
    array = np.zeros(size, dtype=bool)
    array[y0:y1, x0:x1] = True
    return array


def outline(x0, y0, x1, y1):
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def opened(source, training=False, **settings):
    dataset, index = open_dataset(str(source), DatasetSettings(**settings), training=training)
    return dataset, list(index.records())


def segments(dataset, record, size=SIZE):
    """An image's truth as sorted (name, area, is crowd)."""
    truth = dataset.truth(record, size)
    names = {c.id: c.name for c in (*dataset.categories, dataset.categories.background)}
    columns = (truth.category_ids.tolist(), truth.areas.tolist(), truth.iscrowd.tolist())
    return sorted((names[i], area, crowd) for i, area, crowd in zip(*columns, strict=True))


def make_kins(root, name, half, count, size=(48, 64), seed=0):
    """Ellipses in the first release's format. The amodal masks, the whole image, are useless on purpose."""
    images, annotations = [], []
    for number in range(count):
        pixels, id_map, true_ids, _ = random_scene([seed, number], size)
        save(root / half / "image_2" / f"{number:06}.png", pixels)
        images.append({"id": number, "file_name": f"{number:06}.png", "height": size[0], "width": size[1]})
        annotations += [
            {
                "image_id": number,
                "category_id": {1: 2, 3: 4, 18: 7}[category],
                "segmentation": [outline(0, 0, *size[::-1])],
                "inmodal_seg": rle(id_map == k),
            }
            for k, category in enumerate(true_ids[1:], start=2)
        ]
    return write(root / name, {"images": images, "annotations": annotations, "categories": KINS_CATEGORIES})
