"""The scenes of section 3.7: shapes of one colour on a black floor."""

from collections.abc import Sequence

import numpy as np

from lsegment.datasets.scenes.picture import ENLARGED_FROM, Picture
from lsegment.datasets.scenes.shapes import NAMES
from lsegment.datasets.scenes.studio import Camera, Placed, studio_for

CAMERA = Camera((200, 200), (5, 5, 5), (1.5, 1, 0.5))
LEAST_VISIBLE = 200
OBJECTS = {"val": (3, 4), "test": (5, 6, 7, 5, 6, 7, 5, 6, 7, 7)}
"""Of scenes in turn."""
BALANCED_PAIRS = 50
"""Each run of this many training pairs holds every class equally often."""


def pair_labels(seed: Sequence[int], number: int) -> list[int]:
    block, place = divmod(number, BALANCED_PAIRS)
    dealt = np.random.default_rng([*seed, block, 1]).permutation(2 * BALANCED_PAIRS) % len(NAMES)
    return list(dealt[2 * place : 2 * place + 2].tolist())


def draw(split: str, seed: Sequence[int], number: int) -> Picture:
    """Places are drawn again until the scene passes, but not classes, which would favour the small ones."""
    random, is_pair = np.random.default_rng([*seed, number]), split == "train"
    if is_pair:
        labels = pair_labels(seed, number)
    else:
        labels = random.integers(len(NAMES), size=OBJECTS[split][number % len(OBJECTS[split])]).tolist()
    while (colour := random.random(3)).sum() < 1:
        pass
    studio = studio_for(CAMERA)
    studio.light(random.uniform(30, 60), random.uniform(45, 135))
    while True:
        centres = _pair(random) if is_pair else _apart(random, len(labels))
        placed = (
            Placed(label, x, y, random.uniform(0, 360), tuple(colour))
            for label, (x, y) in zip(labels, centres, strict=True)
        )
        picture = Picture.of(labels, [studio.draw(each) for each in placed])
        if _passes(picture) and (not is_pair or picture.amodal.all(axis=0).any()):
            return picture


def _passes(picture: Picture) -> bool:
    if picture.visible_areas.min() < LEAST_VISIBLE:
        return False
    low, high = picture.extent.reshape(2, 2)
    return bool(low.min() > 0 and high.max() < CAMERA.size[0] and (high - low).max() <= ENLARGED_FROM)


def _on_floor(points: np.ndarray) -> np.ndarray:
    return ((points >= -0.5) & (points <= 2)).all(axis=-1) & (np.abs(points[..., 0] - points[..., 1]) < 1.2)


def _pair(random: np.random.Generator) -> np.ndarray:
    while True:
        first, angle = random.uniform(-0.5, 2, 2), random.uniform(0, 2 * np.pi)
        centres = np.array([first, first + np.array([np.cos(angle), np.sin(angle)])])
        if _on_floor(centres).all():
            return centres


def _apart(random: np.random.Generator, count: int) -> np.ndarray:
    """Each centre is uniform over what the earlier ones leave free. A floor that fills too soon is cleared."""
    while True:
        free, centres = random.uniform(-0.5, 2, (1000, 2)), list[np.ndarray]()
        free = free[_on_floor(free)]
        while len(free) and len(centres) < count:
            centres.append(free[0])
            free = free[np.hypot(*(free - free[0]).T) >= 1]
        if len(centres) == count:
            return random.permutation(np.array(centres))
