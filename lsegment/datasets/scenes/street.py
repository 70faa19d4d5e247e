"""The same shapes in many colours and sizes, down a cluttered street, in frames shaped like KITTI's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lsegment.datasets.scenes.picture import Picture
from lsegment.datasets.scenes.shapes import NAMES
from lsegment.datasets.scenes.studio import Camera, Placed, studio_for

CAMERA = Camera((96, 320), (0, 0, 1.7), (0, 10, 0.6), view_angle=20)
OBJECTS = (4, 10)
LEAST_VISIBLE = 30
NOISE = 4.0
"""Of the sensor, in grey levels."""
_CORNERS = np.array(
    [[x, y, z] for z in (0, 1) for x, y in ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))]
)
_FACES = np.array([[4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [3, 0, 4, 7]])
"""A block's top, front and sides."""


def draw(seed: Sequence[int], number: int) -> Picture:
    random, studio = np.random.default_rng([*seed, number]), studio_for(CAMERA)
    studio.light(random.uniform(30, 60), random.uniform(-90, 0))
    backdrop = studio.draw_backdrop(_clutter(random))
    while True:
        placed = _objects(random)
        layers = [studio.draw(each) for each in placed]
        shows = Picture.of([each.label for each in placed], layers, backdrop).visible_areas >= LEAST_VISIBLE
        if len(kept := np.flatnonzero(shows)):
            break
    picture = Picture.of([placed[k].label for k in kept], [layers[k] for k in kept], backdrop)
    noisy = picture.pixels + random.normal(0, NOISE, picture.pixels.shape)
    return replace(picture, pixels=noisy.round().clip(0, 255).astype(np.uint8))


def _objects(random: np.random.Generator) -> list[Placed]:
    placed: list[Placed] = []
    for _ in range(random.integers(OBJECTS[0], OBJECTS[1] + 1)):
        y, size = random.uniform(6, 16), random.uniform(0.9, 1.5)
        x = random.uniform(-0.5, 0.5) * min(y, 11)
        label, heading, colour = (
            int(random.integers(len(NAMES))),
            random.uniform(0, 360),
            random.uniform(0.1, 1, 3),
        )
        if all(np.hypot(x - other.x, y - other.y) >= 0.55 * (size + other.scale[0]) for other in placed):
            placed.append(Placed(label, x, y, heading, tuple(colour), (size, size, size)))
    return placed


def _clutter(random: np.random.Generator) -> Any:
    """Blocks that are background: some look much like the cuboids."""
    import pyvista as pv

    def blocks(count: int, low: Sequence[float], high: Sequence[float], tint: float) -> np.ndarray:
        """Rows of x, y, z, the three sizes, and a colour that strays from grey by `tint`."""
        grey = random.uniform(0.15, 0.65, (count, 1))
        return np.hstack([random.uniform(low, high, (count, 6)), grey + random.normal(0, tint, (count, 3))])

    rows = np.vstack(
        [
            blocks(1, (0, 30, -1.02, 80, 58, 1), (0, 30, -1.02, 80, 58, 1), 0.03),  # The road.
            blocks(1, (0, 50, -1, 90, 1, 30), (0, 50, -1, 90, 1, 30), 0.15),  # The sky.
            blocks(40, (-9, 5, -0.02, 0.1, 0.2, 0.001), (9, 19, -0.01, 1.6, 2.5, 0.009), 0.15),  # Paint.
            blocks(14, (-15, 21, 0, 1.5, 1, 1), (15, 28, 0, 5, 2, 4.5), 0.15),  # Houses.
            blocks(30, (-12, 18.5, 0, 0.3, 0.05, 0.3), (12, 20, 2.5, 1.3, 0.6, 1.2), 0.25),  # Signs.
            blocks(5, (-8, 7, 0, 0.05, 0.05, 1.5), (8, 18, 0, 0.12, 0.12, 3), 0.1),  # Poles.
        ]
    )
    points = rows[:, None, :3] + _CORNERS * rows[:, None, 3:6]
    faces = _FACES + len(_CORNERS) * np.arange(len(rows))[:, None, None]
    mesh = pv.PolyData.from_regular_faces(points.reshape(-1, 3), faces.reshape(-1, 4))
    mesh.cell_data["rgb"] = (255 * rows[:, 6:].clip(0, 1)).astype(np.uint8).repeat(len(_FACES), axis=0)
    return mesh
