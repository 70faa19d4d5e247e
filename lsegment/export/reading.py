"""A complete run, read back an image at a time."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc

from lsegment.datasets.images import read_panoptic_png, require_size
from lsegment.datasets.index import ImageId, Record
from lsegment.errors import InputError, malformed
from lsegment.export.photos import Photos
from lsegment.storage.runs import RunFolder
from lsegment.storage.tables import read_table
from lsegment.structures import Categories, Mask, Panoptic, Size
from lsegment.watcher import Watcher

T = TypeVar("T")
PIXELS_AT_ONCE = 100_000_000
_COLUMNS = ["image_id", "file_name", "png", "width", "height", "segments", "image_digest"]


@dataclass(frozen=True)
class Thing:
    category_id: int
    score: float
    mask: Mask
    amodal_rle: str | None


@dataclass(frozen=True)
class Segmented:
    image_id: ImageId
    file_name: str
    stem: str
    """Of its PNG, below the run's `panoptic/`. No other image has it, and no part of it climbs out of a folder."""
    size: Size
    photo: bytes
    """The image's file; empty unless the format `needs_photos`."""
    panoptic: Panoptic
    selected: list[dict[str, Any]]
    """The rows in `candidates/` of the first segments, which are the things."""

    @property
    def things(self) -> list[Thing]:
        return [
            Thing(
                int(self.panoptic.category_ids[k]), row["score"], self.panoptic.mask(k), row.get("amodal_rle")
            )
            for k, row in enumerate(self.selected)
        ]


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    manifest: dict[str, Any]
    photos: Photos | None
    threads: int
    watcher: Watcher

    @property
    def categories(self) -> Categories:
        return Categories.from_coco(self.manifest["categories"])

    def rows(self, columns: list[str]) -> Iterator[dict[str, Any]]:
        """Of the images that did not fail."""
        return (row for row in self.folder.rows([*columns, "png"]) if row["png"])

    def map(self, work: Callable[[Segmented], T]) -> Iterator[T]:
        """`work` on each image that did not fail, in order. Threads do it, a few images ahead."""
        total, done = self.manifest["counts"]["ok"], itertools.count(1)
        ahead: deque[tuple[Future[T], int]] = deque()

        def oldest() -> T:
            value = ahead.popleft()[0].result()
            self.watcher.progress("exporting", next(done), total)
            return value

        with ThreadPoolExecutor(self.threads) as pool:
            for row, selected in self._with_candidates():
                record = self.photos and self.photos.record(row["image_id"], row["file_name"])
                future = pool.submit(lambda *found: work(self._load(*found)), row, selected, record)
                ahead.append((future, row["width"] * row["height"]))
                while len(ahead) > 2 * self.threads or sum(pixels for _, pixels in ahead) > PIXELS_AT_ONCE:
                    yield oldest()
            while ahead:
                yield oldest()
        if (found := next(done) - 1) != total:
            raise InputError(f"{self.folder.file('images')}: has {found:,} of the run's {total:,} images")
        if self.folder.manifest() != self.manifest:
            raise InputError(f"{self.folder.path}: the run changed while it was read; export it again")

    def _with_candidates(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        for name in self.folder.parts():
            images = read_table(self.folder.file("images", name), _COLUMNS).filter(pc.field("png").is_valid())
            if not len(images):
                continue
            candidates = read_table(
                self.folder.file("candidates", name), ["image_id", "segment_id", "score", "amodal_rle"]
            )
            selected = {
                (row["image_id"], row["segment_id"]): row
                for row in candidates.filter(pc.field("segment_id").is_valid()).to_pylist()
            }
            for row in images.to_pylist():
                keys = ((row["image_id"], segment["id"]) for segment in row["segments"])
                yield row, [selected[key] for key in keys if key in selected]

    def _load(self, row: dict[str, Any], selected: list[dict[str, Any]], record: Record | None) -> Segmented:
        first, *parts = row["png"].split("/")
        if (
            first != "panoptic"
            or not parts
            or not all(part.removesuffix(".png").strip(".") and "\\" not in part for part in parts)
        ):
            raise InputError(f"{self.folder.path}: names a PNG outside its panoptic/ folder: {row['png']!r}")
        path, size = self.folder.file(row["png"]), (row["height"], row["width"])
        id_map = read_panoptic_png(path)
        require_size(id_map.shape, size, path)
        ids, category_ids = (
            np.array([each[key] for each in row["segments"]]) for key in ("id", "category_id")
        )
        with malformed(path):
            panoptic = Panoptic.from_map(id_map, ids, category_ids)
        photo = self.photos.read(record, row["image_digest"]) if self.photos and record else b""
        return Segmented(
            row["image_id"],
            row["file_name"],
            "/".join(parts).removesuffix(".png"),
            size,
            photo,
            panoptic,
            selected,
        )
