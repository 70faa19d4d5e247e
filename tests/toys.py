"""A detector for the tests' scenes that needs no network, and that a test can watch, hold up or crash."""

import json
import os
import signal
import sys
import time
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from lsegment.structures import Categories, Detections, Mask

COLOURS = {1: (220, 60, 40), 3: (40, 90, 220), 18: (230, 210, 50)}


def _tag(pixels):
    return zlib.crc32(np.ascontiguousarray(pixels))


class Colours:
    """One candidate for the pixels of each class's colour, and a worse one for their box."""

    categories = Categories.from_coco(
        [{"id": id, "name": name} for id, name in zip(COLOURS, ("person", "car", "dog"), strict=True)]
    )

    def __init__(self, device, control=None, tolerance=25, fits=1000):
        self.device, self.control, self.tolerance, self.fits = device, control, tolerance, fits

    def detect(self, images):
        if len(images) > self.fits:
            import torch

            raise torch.OutOfMemoryError("CUDA out of memory")
        return [self._detect(image) for image in images]

    def _detect(self, image):
        if self.control:
            self._obey(Path(self.control), _tag(image))
        found = []
        for category, colour in COLOURS.items():
            if (near := np.abs(image.astype(int) - colour).max(axis=2) <= self.tolerance).any():
                x0, y0, x1, y1 = extent = Mask.from_array(near).extent
                box = np.zeros_like(near)
                box[y0:y1, x0:x1] = True
                found += [(extent, 0.9, category, near), (extent, 0.3, category, box)]
        boxes, scores, categories = (np.array([entry[k] for entry in found]) for k in range(3))
        masks = tuple(Mask.from_array(entry[3]) for entry in found)
        return Detections(
            image.shape[:2], boxes.reshape(-1, 4).astype(float), scores, categories.astype(int), masks
        )

    def _obey(self, control, tag):
        ray = sys.modules.get("ray")
        node = ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else None
        with (control / "calls").open("a") as log:
            log.write(
                json.dumps({"tag": tag, "pid": os.getpid(), "node": node, "device": self.device}) + "\n"
            )
        if (control / f"crash-{tag}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        while (control / f"hold-{tag}").exists():
            time.sleep(0.02)


class Control:
    """The test's side. Images are named by their id."""

    def __init__(self, data):
        self.folder = data.folder.parent / "control"
        self.folder.mkdir()
        self.tags = {int(path.stem): _tag(np.asarray(Image.open(path))) for path in data.images.iterdir()}

    @property
    def settings(self):
        return [*DETECTOR, f"detector.options.control={self.folder}"]

    def crash(self, image):
        (self.folder / f"crash-{self.tags[image]}").touch()

    def hold(self, *images):
        for image in images:
            (self.folder / f"hold-{self.tags[image]}").touch()

    def release(self, *images):
        for image in images:
            (self.folder / f"hold-{self.tags[image]}").unlink()

    def calls(self, image=None):
        log = self.folder / "calls"
        calls = map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else [])
        return [call for call in calls if image is None or call["tag"] == self.tags[image]]


DETECTOR = ["detector.kind=tests.toys:Colours"]


def flags(*assignments):
    """For the real command: the `heuristic` selector and no cache, unless the assignments say otherwise."""
    return [
        word
        for each in ("selector.name=heuristic", "cache_dir=null", *assignments)
        for word in ("--set", each)
    ]
