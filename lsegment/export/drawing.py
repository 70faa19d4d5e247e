"""A result drawn over its photo."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lsegment.structures import Categories, Mask, Panoptic

_THING_OPACITY, _STUFF_OPACITY = 115, 70
_GOLDEN = 0.618034


def overlay(
    pixels: np.ndarray,
    panoptic: Panoptic,
    categories: Categories,
    scores: Sequence[float],
    long_side: int | None = None,
) -> Image.Image:
    """Segments tinted, outlined and named; `background` and void stay as they are.

    `scores` are those of the first segments, the things. A photo is reduced to `long_side`.
    """
    picture = Image.fromarray(pixels)
    segments = Image.fromarray(np.ascontiguousarray(panoptic.to_map(), dtype=np.int32))
    if long_side:
        picture.thumbnail((long_side, long_side))
        segments = segments.resize(picture.size, Image.Resampling.NEAREST)
    numbers = np.asarray(segments)

    # Rows 1 to K tint the segments, and the same rows of the second half outline them.
    inks = np.zeros((2, len(panoptic) + 1, 4), dtype=np.uint8)
    captions, background = {}, categories.background.id
    for k, category in enumerate(categories[i] for i in panoptic.category_ids.tolist()):
        if category.id != background:
            inks[:, k + 1, :3] = _colour(k)
            inks[:, k + 1, 3] = _THING_OPACITY if category.isthing else _STUFF_OPACITY, 255
            captions[k] = category.name + (f" {scores[k]:.2f}" if k < len(scores) else "")
    edges = _edges(numbers, max(round(max(picture.size) / 800), 1))
    layer = inks.view(np.uint32).ravel().take(numbers + edges * np.int32(len(panoptic) + 1))
    tint = Image.frombuffer("RGBA", picture.size, layer.data, "raw", "RGBA", 0, 1)
    picture.paste(tint, mask=tint)
    _write_captions(picture, panoptic, captions)
    return picture


def _colour(segment: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(segment * _GOLDEN % 1, 0.65, 1))


def _edges(numbers: np.ndarray, width: int) -> np.ndarray:
    edges = np.zeros(numbers.shape, dtype=bool)
    for values, marks in ((numbers, edges), (numbers.T, edges.T)):
        differs = values[width:] != values[:-width]
        marks[width:] |= differs
        marks[:-width] |= differs
    return edges


def _anchor(mask: Mask) -> np.ndarray:
    """The x and y of a pixel in the mask, which its centroid may not be: the middle of its median run."""
    runs = mask.runs
    reached = np.cumsum(runs[:, 1] - runs[:, 0])
    start, end = runs[np.searchsorted(reached, reached[-1] / 2)].tolist()
    return np.array(divmod((start + end) // 2, mask.size[0]))


@lru_cache(maxsize=1024)
def _lettering(word: str, height: int) -> Image.Image:
    """Names and scores recur, and setting them costs more than all the tinting."""
    font = ImageFont.load_default(height)
    mask = Image.new("L", (round(font.getlength(word)) + height // 3, height * 5 // 4))
    ImageDraw.Draw(mask).text((height // 6, 0), word, 255, font)
    return mask


def _write_captions(picture: Image.Image, panoptic: Panoptic, captions: dict[int, str]) -> None:
    """The largest segments first. A caption stands above what it would hide, and never on another."""
    scale, height = np.divide(picture.size, panoptic.size[::-1]), max(max(picture.size) // 55, 9)
    taken = np.zeros((0, 4), dtype=int)
    for k in sorted(captions, key=lambda k: -panoptic.areas[k]):
        if not (mask := panoptic.mask(k)).area:
            continue
        words = [_lettering(word, height) for word in captions[k][:60].split() or ["?"]]
        size = np.array([sum(word.width for word in words), words[0].height])
        corner = _anchor(mask) * scale - size / 2
        if mask.area * scale.prod() < 3 * size.prod():
            top, bottom = np.multiply(mask.extent[1::2], scale[1])
            corner[1] = top - size[1] if top >= size[1] else bottom
        corner = np.minimum(corner, picture.size - size).clip(0).astype(int)
        if ((corner < taken[:, 2:]) & (taken[:, :2] < corner + size)).all(axis=1).any():
            continue
        taken = np.vstack([taken, [*corner, *(corner + size)]])
        x, y, right, below = taken[-1].tolist()
        picture.paste(_colour(k), (x, y, right, below))
        for word in words:
            picture.paste((0, 0, 0), (x, y), word)
            x += word.width
