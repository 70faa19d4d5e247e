"""A finished scene, and the two changes that the thesis makes to its test images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lsegment.datasets.scenes.studio import Layer

ROTATION = 10
ENLARGED_FROM = 180
"""The side of the square that is enlarged to the whole image."""


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray
    depth: np.ndarray
    labels: tuple[int, ...]
    owners: np.ndarray
    """(height, width) uint8: k + 1 where object k shows, else 0."""
    amodal: np.ndarray
    """(objects, height, width) bool"""

    @classmethod
    def of(cls, labels: Sequence[int], layers: Sequence[Layer], backdrop: Layer | None = None) -> "Picture":
        """Nothing casts a shadow, so the nearest layer at each pixel is the scene as if drawn whole."""
        pixels = backdrop.pixels.copy() if backdrop else np.zeros_like(layers[0].pixels)
        depth = backdrop.depth.copy() if backdrop else np.full_like(layers[0].depth, np.inf)
        owners = np.zeros(depth.shape, dtype=np.uint8)
        for k, layer in enumerate(layers, 1):
            nearer = np.nonzero(layer.depth < depth)
            pixels[nearer], depth[nearer], owners[nearer] = layer.pixels[nearer], layer.depth[nearer], k
        return cls(pixels, depth, tuple(labels), owners, np.stack([np.isfinite(x.depth) for x in layers]))

    @property
    def visible_areas(self) -> np.ndarray:
        return np.bincount(self.owners.ravel(), minlength=len(self.labels) + 1)[1:]

    @property
    def extent(self) -> np.ndarray:
        """x0, y0, x1, y1 around all the objects."""
        columns, rows = (np.flatnonzero(self.owners.any(axis=axis)) for axis in (0, 1))
        return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])

    def front_to_back(self) -> list[int]:
        """Each object comes before those that it hides, where that is possible; else the nearer first."""
        count = len(self.labels)
        hidden_by = np.stack(
            [np.bincount(self.owners[mask], minlength=count + 1)[1:] for mask in self.amodal]
        )
        np.fill_diagonal(hidden_by, 0)
        nearest = [self.depth[self.owners == k + 1].min(initial=np.inf) for k in range(count)]
        left, order = list(range(count)), []
        while left:
            order.append(min(left, key=lambda k: (hidden_by[k, left].sum(), nearest[k])))
            left.remove(order[-1])
        return order

    def rotated(self) -> "Picture":
        return self._resampled(lambda image, method: image.rotate(ROTATION, method))

    def enlarged(self) -> "Picture":
        corner = (self.extent[:2] + self.extent[2:] - ENLARGED_FROM) // 2
        x, y = np.clip(corner, 0, len(self.owners) - ENLARGED_FROM).tolist()
        box = (x, y, x + ENLARGED_FROM, y + ENLARGED_FROM)
        return self._resampled(lambda image, method: image.resize(image.size, method, box))

    def _resampled(self, change: Callable[[Image.Image, Image.Resampling], Image.Image]) -> "Picture":
        def nearest(array: np.ndarray) -> np.ndarray:
            return np.asarray(change(Image.fromarray(array), Image.Resampling.NEAREST))

        pixels = np.asarray(change(Image.fromarray(self.pixels), Image.Resampling.BILINEAR))
        depth = nearest(self.depth)
        amodal = np.stack([nearest(mask.astype(np.uint8)) > 0 for mask in self.amodal])
        return Picture(pixels, np.where(depth > 0, depth, np.inf), self.labels, nearest(self.owners), amodal)
