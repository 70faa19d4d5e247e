"""The first stage: read each image, and find its candidates, their occlusion scores and its stuff."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np

from lsegment.datasets.base import Dataset
from lsegment.datasets.images import checked_size, decode_image
from lsegment.datasets.index import Record
from lsegment.datasets.results import parse_results
from lsegment.detectors.base import Detector
from lsegment.errors import InputError, RunError, describe
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.stage import Item, Stage
from lsegment.pipeline.stuff import Stuff, pack_labels
from lsegment.storage import files
from lsegment.storage.models import pack_arrays
from lsegment.structures import Detections, Size
from lsegment.structures.detections import require_few_enough


class Photo:
    """An image file that is decoded only if a network asks for its pixels. `data` saves reading it."""

    def __init__(self, dataset: Dataset, record: Record, data: bytes | None = None) -> None:
        self.record = record
        self.data = dataset.image_bytes(record) if data is None else data
        self.digest = files.digest(self.data)
        self.computed: list[str] = []
        self.size: Size = checked_size(self.data, record.path)
        if record.height and record.width and self.size != (record.height, record.width):
            turned = " once turned as its EXIF says" if self.size == (record.width, record.height) else ""
            raise InputError(
                f"{record.path}: {self.size[1]}x{self.size[0]} pixels{turned}, "
                f"but {dataset.path} says {record.width}x{record.height}"
            )

    @cached_property
    def pixels(self) -> np.ndarray:
        return decode_image(self.data, self.record.path)


class _Decoded(Photo):
    """Pixels that have no file."""

    def __init__(self, record: Record, pixels: np.ndarray) -> None:
        self.record, self.pixels, self.data, self.computed = record, pixels, b"", []
        self.size = (pixels.shape[0], pixels.shape[1])
        self.digest = files.digest(self.size, pixels.tobytes())


class Uncached(RunError):
    """Raised instead of running a network, in a dry run. The message says which."""


class Detect(Stage):
    """A batch whose items all bring their candidates keeps those."""

    name = "detect"

    def __init__(self, plan: Plan, keep_data: bool, cache_only: bool = False) -> None:
        self.plan, self.keep_data, self.cache_only = plan, keep_data, cache_only

    def process(self, items: list[Item]) -> list[Item]:
        photos = [
            Photo(self.plan.dataset, item.record, item.data)
            if item.pixels is None
            else _Decoded(item.record, item.pixels)
            for item in items
        ]
        given = [item.detections for item in items if item.detections is not None]
        return [
            replace(
                item,
                record=replace(item.record, results="[]", stuff="[]"),  # Parsed: they need travel no further.
                size=photo.size,
                digest=photo.digest,
                data=photo.data if self.keep_data else None,
                pixels=item.pixels if self.keep_data else None,
                detections=replace(found, occlusion=self._occlusion(photo, found)),
                stuff=self._stuff(photo),
                computed=tuple(photo.computed),
            )
            for item, photo, found in zip(items, photos, given or self._candidates(photos), strict=True)
        ]

    def _will_compute(self, photo: Photo, what: str) -> None:
        if self.cache_only:
            raise Uncached(what)
        photo.computed.append(what)

    @cached_property
    def _detector(self) -> Detector:
        assert self.plan.detector
        try:
            return self.plan.detector.load(self.device)
        except Exception as error:
            raise RunError(f"cannot load {self.plan.detector.name}: {describe(error)}") from error

    def _candidates(self, photos: list[Photo]) -> list[Detections]:
        plan = self.plan
        if plan.detector is None:
            path, needs_masks = str(plan.detections), plan.selector_class.needs_masks
            return [parse_results(photo.record.results, photo.size, path, needs_masks) for photo in photos]
        keys = {photo: files.digest(photo.digest, plan.detector.fingerprint) for photo in photos}
        stored = {photo: plan.cache.get("candidates", key) for photo, key in keys.items()}
        found = {photo: Detections.from_arrays(arrays) for photo, arrays in stored.items() if arrays}
        if missing := [photo for photo in photos if photo not in found]:
            for photo in missing:
                self._will_compute(photo, "candidates")
            with ThreadPoolExecutor(1) as decoder:  # It works ahead of the networks.
                detected = self._detector.detect(decoder.map(lambda photo: photo.pixels, missing))
            for photo, detections in zip(missing, detected, strict=True):
                if detections.size != photo.size:
                    raise ValueError(f"the detector's masks are for {detections.size}, not {photo.size}")
                require_few_enough(len(detections))
                plan.cache.put("candidates", keys[photo], detections.to_arrays())
                found[photo] = detections
        new_ids = plan.detector.categories.match(plan.categories.things)
        known = (found[photo][np.isin(found[photo].category_ids, list(new_ids))] for photo in photos)
        return [
            replace(d, category_ids=np.array([new_ids[i] for i in d.category_ids.tolist()])) for d in known
        ]

    def _occlusion(self, photo: Photo, detections: Detections) -> np.ndarray:
        occlusion, record = self.plan.occlusion, photo.record
        if not occlusion.runs_network:
            return occlusion.scores(detections, None, record.path, record.file_name, self.device)
        key = files.digest(photo.digest, occlusion.fingerprint, pack_arrays(detections.to_arrays()))
        if not (stored := self.plan.cache.get("depth", key)):
            self._will_compute(photo, "depth")
            stored = {
                "scores": occlusion.scores(
                    detections, photo.pixels, record.path, record.file_name, self.device
                )
            }
            self.plan.cache.put("depth", key, stored)
        return stored["scores"]

    def _stuff(self, photo: Photo) -> Stuff | None:
        source = self.plan.stuff
        if source is None or source.network is None:
            return source.read(photo.record, photo.size) if source else None
        key = files.digest(photo.digest, source.fingerprint)
        if not (stored := self.plan.cache.get("stuff", key)):
            self._will_compute(photo, "stuff")
            stored = pack_labels(source.network.labels(photo.pixels, self.device))
            self.plan.cache.put("stuff", key, stored)
        return source.from_labels(stored)
