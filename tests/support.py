"""Small scenes and datasets that the tests make for themselves, and ways to run the product on them."""

import json
import os
import subprocess
import sys
from ctypes.util import find_library
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe
from lsegment.structures import Categories, Detections, Mask

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT.parent / "shared" / "data" / "coco-sample"
needs_sample = pytest.mark.skipif(not SAMPLE.is_dir(), reason=f"the COCO sample is not at {SAMPLE}")
needs_opengl = pytest.mark.skipif(not find_library("EGL"), reason="rendering needs libEGL")

CATEGORIES = [
    {"id": 1, "name": "person", "isthing": 1},
    {"id": 3, "name": "car", "isthing": 1},
    {"id": 18, "name": "dog", "isthing": 1},
    {"id": 201, "name": "background", "isthing": 0},
]
THINGS = Categories.from_coco(CATEGORIES).things
_COLOURS = {1: (220, 60, 40), 3: (40, 90, 220), 18: (230, 210, 50)}


def ellipse(size, box):
    y, x = np.ogrid[: size[0], : size[1]]
    x0, y0, x1, y1 = box
    return ((2 * x + 1 - x0 - x1) / (x1 - x0)) ** 2 + ((2 * y + 1 - y0 - y1) / (y1 - y0)) ** 2 <= 1


def random_box(rng, size):
    extent = rng.uniform(0.2, 0.55, 2) * size[::-1]
    corner = rng.uniform(-0.1, 1.05, 2) * (size[::-1] - extent)
    return np.concatenate([corner, corner + extent])


def random_scene(seed, size=(48, 64), objects=3, spurious=3):
    """Pixels, a true id map (1 is background), its category ids, and too many candidates."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(70, 130, (*size, 3))
    id_map, true_ids, found = np.ones(size, dtype=np.uint32), [201], []
    for _ in range(objects):
        box, category = random_box(rng, size), int(rng.choice(list(_COLOURS)))
        pixels[ellipse(size, box)] = _COLOURS[category] + rng.integers(-20, 20, 3)
        true_ids.append(category)
        id_map[ellipse(size, box)] = len(true_ids)
        found.append((box + rng.normal(0, 0.7, 4), rng.uniform(0.45, 1), category))
        found.append((box + rng.normal(0, 1.5, 4), rng.uniform(0.05, 0.7), category))
    found += [
        (random_box(rng, size), rng.uniform(0.05, 0.6), rng.choice(list(_COLOURS))) for _ in range(spurious)
    ]
    boxes, scores, category_ids = (np.array([entry[k] for entry in found]) for k in range(3))
    masks = tuple(Mask.from_array(ellipse(size, box)) for box in boxes)
    boxes = np.clip(boxes.reshape(-1, 4), 0, [size[1], size[0]] * 2)
    detections = Detections(
        size, boxes, scores, category_ids, masks, occlusion=rng.integers(0, 6, len(masks))
    )
    return pixels.astype(np.uint8), id_map, true_ids, detections


def rle(array):
    packed = coco_mask.encode(np.asfortranarray(array, dtype=np.uint8))
    return {"size": packed["size"], "counts": packed["counts"].decode()}


def save_ids(path, id_map):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.dstack([id_map & 255, id_map >> 8 & 255, id_map >> 16]).astype(np.uint8)).save(path)


def load_ids(path):
    return np.asarray(Image.open(path)).astype(np.uint32) @ np.array([1, 256, 65536], dtype=np.uint32)


@dataclass
class Data:
    folder: Path

    def __post_init__(self):
        self.truth, self.results = self.folder / "panoptic.json", self.folder / "detections.json"
        self.images = self.folder / "images"


def make_dataset(folder, count=6, size=(48, 64), seed=0):
    """`images/N.png`, COCO panoptic truth and a results file. Image ids start at 1."""
    data = Data(Path(folder))
    data.images.mkdir(parents=True)
    images, annotations, results = [], [], []
    for image_id in range(1, count + 1):
        pixels, id_map, true_ids, found = random_scene([seed, image_id], size)
        name = f"{image_id}.png"
        Image.fromarray(pixels).save(data.images / name)
        save_ids(data.folder / "panoptic" / name, id_map)
        images.append({"id": image_id, "file_name": name, "height": size[0], "width": size[1]})
        segments = [
            {"id": k, "category_id": category, "iscrowd": 0, "area": int((id_map == k).sum())}
            for k, category in enumerate(true_ids, start=1)
            if (id_map == k).any()
        ]
        annotations.append({"image_id": image_id, "file_name": name, "segments_info": segments})
        for (x0, y0, x1, y1), score, category, mask in zip(
            found.boxes_xyxy.tolist(),
            found.scores.tolist(),
            found.category_ids.tolist(),
            found.masks,
            strict=True,
        ):
            box = [x0, y0, x1 - x0, y1 - y0]
            results.append(
                {"image_id": image_id, "category_id": category, "score": score, "bbox": box}
                | {"segmentation": rle(mask.to_array())}
            )
    data.truth.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": CATEGORIES})
    )
    data.results.write_text(json.dumps(results))
    return data


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def as_shapes(data):
    """Name the three classes like shapes that `dsa` and `pop` know, and make the background black."""
    names = {1: "sphere", 3: "ellipsoid", 18: "torus"}
    edit_json(
        data.truth, lambda truth: [c.update(name=names.get(c["id"], c["name"])) for c in truth["categories"]]
    )
    for path in data.images.iterdir():
        things = load_ids(data.folder / "panoptic" / path.name) > 1
        Image.fromarray(np.asarray(Image.open(path)) * things[..., None]).save(path)


def job_for(source, output, *assignments, detections=None, limit=None, overwrite=False):
    """A job with the `heuristic` selector and no cache, unless the assignments say otherwise."""
    flags = {"detections": detections and str(detections)}
    recipe = load_recipe("coco", ["selector.name=heuristic", "cache_dir=null", *assignments], flags)
    return SegmentJob(str(source), str(output), recipe, limit, overwrite)


def segment(data, output, *assignments, **options):
    """Run in this process, without Ray. Returns the manifest."""
    return job_for(data.truth, output, *assignments, detections=data.results, **options).run()


def command(*arguments):
    return [sys.executable, "-m", "lsegment", *map(str, arguments)]


def lsegment(*arguments, env=None, timeout=300):
    """Run the real command."""
    return subprocess.run(
        command(*arguments),
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=ROOT,
        env=os.environ | (env or {}),
    )


def rows(run, table="images"):
    found = pq.read_table(Path(run) / table).to_pylist()
    return sorted(found, key=lambda row: (row["image_id"], row.get("candidate")))


def results_of(run):
    """All of a run that does not depend on where, when or how often it was started."""
    run = Path(run)
    passing = ("detect_seconds", "select_seconds", "write_seconds", "computed", "input_stamp")
    return {
        "images": [{k: v for k, v in row.items() if k not in passing} for row in rows(run)],
        "candidates": [
            {k: pytest.approx(v, rel=1e-3, abs=1e-3) if isinstance(v, float) else v for k, v in row.items()}
            for row in rows(run, "candidates")
        ],
        "pngs": {
            str(p.relative_to(run)): p.read_bytes() for p in (run / "panoptic").rglob("*") if p.is_file()
        },
        "panoptic": (run / "panoptic.json").read_text(),
        "pq": pq.read_table(run / "pq.parquet").to_pylist(),
    }


def snapshot(folder):
    """Every file's content and time, to show that nothing was touched."""
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in Path(folder).rglob("*") if p.is_file()}
