"""Each reader, from opening a source to every image's bytes and truth, against the plain library calls."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from benchmarks.speed.timing import Row, fastest
from lsegment.datasets.base import DatasetSettings
from lsegment.datasets.registry import open_dataset

COUNT, OBJECTS, SIZE = 200, 10, (375, 1242)


def read(source: Path) -> None:
    dataset, index = open_dataset(str(source), DatasetSettings())
    for record in index.records():
        dataset.image_bytes(record)
        if dataset.has_truth:
            dataset.truth(record, SIZE)


def link(folder: Path, target: Path, name: str) -> list[Path]:
    folder.mkdir(parents=True)
    paths = [folder / name.format(k) for k in range(COUNT)]
    for path in paths:
        path.hardlink_to(target)
    return paths


def sources(folder: Path) -> Iterator[tuple[str, Path, str, Callable[[int], object]]]:
    """One frame of ten polygons, over and over, in each format; and what reads one image's truth plainly."""
    rng, turns = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 24, endpoint=False)
    outlines = [
        rng.uniform((100, 100), (1100, 270))
        + rng.uniform(20, 90, 2) * np.column_stack([np.cos(turns), np.sin(turns)])
        for _ in range(OBJECTS)
    ]
    polygons, photo = [outline.ravel().tolist() for outline in outlines], folder / "photo.png"
    Image.fromarray(rng.integers(0, 32, (*SIZE, 3), dtype=np.uint8)).save(photo)
    images = [{"id": k, "file_name": f"{k}.png", "height": SIZE[0], "width": SIZE[1]} for k in range(COUNT)]

    def labels(name: str, first: int, mode: str) -> Path:
        image = Image.new("I", SIZE[::-1])
        for k, polygon in enumerate(polygons):
            ImageDraw.Draw(image).polygon(polygon, first + k)
        ids = np.asarray(image)
        Image.fromarray(
            np.dstack([ids, 0 * ids, 0 * ids]).astype(np.uint8) if mode == "RGB" else ids.astype(np.uint16)
        ).save(folder / name)
        return folder / name

    def coco(name: str, annotations: list[dict]) -> Path:
        document = {"images": images, "annotations": annotations, "categories": [{"id": 4, "name": "car"}]}
        (folder / f"{name}.json").write_text(json.dumps(document))
        return folder / f"{name}.json"

    def rasterised(k: int) -> None:
        coco_mask.decode(coco_mask.frPyObjects(polygons, *SIZE))

    link(folder / "images", photo, "{}.png")
    yield "a folder", folder / "images", "reading the files", lambda k: None
    for name, key in (("COCO instances", "segmentation"), ("KINS", "i_segm")):
        objects = [{"image_id": k, "category_id": 4, key: [each]} for k in range(COUNT) for each in polygons]
        yield name, coco(key, objects), "pycocotools' masks", rasterised
    pngs = link(folder / "panoptic", labels("rgb.png", 1, "RGB"), "{}.png")
    segments = [{"id": k + 1, "category_id": 4} for k in range(OBJECTS)]
    panoptic = coco(
        "panoptic",
        [{"image_id": k, "file_name": f"{k}.png", "segments_info": segments} for k in range(COUNT)],
    )
    yield "COCO panoptic", panoptic, "Pillow's pixels", lambda k: np.asarray(Image.open(pngs[k]))
    link(folder / "city/leftImg8bit/val/a", photo, "a_{}_leftImg8bit.png")
    pngs = link(folder / "city/gtFine/val/a", labels("city.png", 26000, "I"), "a_{}_gtFine_instanceIds.png")
    yield "Cityscapes", folder / "city", "Pillow's pixels", lambda k: np.asarray(Image.open(pngs[k]))
    link(folder / "kitti/image_2", photo, "{}.png")
    pngs = link(folder / "kitti/instance", labels("kitti.png", 26 * 256 + 1, "I"), "{}.png")
    yield "KITTI", folder / "kitti", "Pillow's pixels", lambda k: np.asarray(Image.open(pngs[k]))
    (folder / "label.txt").write_text(
        "".join(f"0 {' '.join(map(str, (o / SIZE[::-1]).ravel()))}\n" for o in outlines)
    )
    link(folder / "yolo/images/val", photo, "{}.png")
    link(folder / "yolo/labels/val", folder / "label.txt", "{}.txt")
    (folder / "yolo/data.yaml").write_text("names: [car]\nval: images/val\n")
    yield "YOLO", folder / "yolo", "pycocotools' masks", rasterised


def rows(folder: Path, sample: Path | None) -> Iterator[Row]:
    for name, source, against, truth in sources(folder):

        def plain(truth: Callable[[int], object] = truth) -> None:
            for k in range(COUNT):
                (folder / f"images/{k}.png").read_bytes()
                truth(k)

        ours, theirs = fastest(lambda source=source: read(source), plain, repeats=2)
        yield Row(f"reading {name}, an image", ours / COUNT, against, theirs / COUNT)
    table = folder / "images.parquet"
    pq.write_table(
        pa.table({"image": [(folder / "photo.png").read_bytes()] * COUNT}), table, use_dictionary=False
    )
    ours, theirs = fastest(lambda: read(table), lambda: pq.read_table(table)["image"].to_pylist(), repeats=2)
    yield Row("reading Parquet, an image", ours / COUNT, "pyarrow's `read_table`", theirs / COUNT)
