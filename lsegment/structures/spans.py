"""Spans run down an image's columns, but its memory runs along the rows. These loops cross over without a transpose."""

import numba
import numpy as np


def spans_of(label_map: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of a map's stretches of one value, down the columns, and their values.

    The map is (height, width) integers, or (height, width, 3) uint8 in which a value is R + 256 G + 65536 B.
    """
    height, width = label_map.shape[:2]
    if label_map.ndim == 2 and label_map.flags.f_contiguous:
        flat = label_map.ravel(order="F")
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        return np.append(starts, flat.size), flat[starts]
    label_map = np.ascontiguousarray(label_map)
    starts = _changes(label_map.reshape(height, -1).view(np.uint8), width)
    values = label_map[starts % height, starts // height]
    values = values if label_map.ndim == 2 else values @ np.array([1, 256, 65536])
    is_new = np.append(True, values[1:] != values[:-1])
    return np.append(starts[is_new], height * width), values[is_new]


@numba.njit(cache=True, nogil=True)
def _changes(rows: np.ndarray, width: int) -> np.ndarray:
    """The ascending numbers of the pixels that head a column, or differ from the one above."""
    height, pixel_bytes = len(rows), rows.shape[1] // width
    found, counts = [(0, x) for x in range(width)], np.ones(width + 1, dtype=np.int64)
    for y in range(1, height):
        for first in range(0, width, 32):
            end = min(first + 32, width)
            here, above = rows[y, first * pixel_bytes : end * pixel_bytes], rows[y - 1, first * pixel_bytes :]
            differs = np.uint8(0)
            for k in range(len(here)):
                differs |= here[k] ^ above[k]
            for x in range(end - first if differs else 0):
                for k in range(x * pixel_bytes, (x + 1) * pixel_bytes):
                    if here[k] != above[k]:
                        found.append((y, first + x))
                        counts[first + x + 1] += 1
                        break
    places, starts = np.cumsum(counts) - 1, np.empty(len(found), dtype=np.int64)
    for y, x in found:
        starts[places[x]] = x * height + y
        places[x] += 1
    return starts


@numba.njit(cache=True, nogil=True)
def painted(bounds: np.ndarray, values: np.ndarray, height: int, width: int) -> np.ndarray:
    """(height, width, 3) uint8 from each span's value, as R + 256 G + 65536 B."""
    changes = [[(0, 0) for _ in range(0)] for _ in range(height)]
    for span in range(len(values)):
        pixel = int(bounds[span])
        while pixel < bounds[span + 1]:
            x, y = divmod(pixel, height)
            changes[y].append((x, int(values[span])))
            pixel = (x + 1) * height
    image, row = np.empty((height, 3 * width), dtype=np.uint8), np.empty(3 * width, dtype=np.uint8)
    for y in range(height):
        for x, value in changes[y]:
            row[3 * x], row[3 * x + 1], row[3 * x + 2] = value & 255, value >> 8 & 255, value >> 16 & 255
        into = image[y]
        for k in range(len(row)):
            into[k] = row[k]
    return image.reshape(height, width, 3)


@numba.njit(cache=True, nogil=True)
def overlap_spans(bounds_a: np.ndarray, bounds_b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lay two span partitions over each other: each common piece's span in a, span in b, and length."""
    pieces = np.empty((3, len(bounds_a) + len(bounds_b)), dtype=np.int64)
    a = b = count = start = 0
    while a + 1 < len(bounds_a) and b + 1 < len(bounds_b):
        end = min(bounds_a[a + 1], bounds_b[b + 1])
        pieces[0, count], pieces[1, count], pieces[2, count] = a, b, end - start
        count, start = count + (end > start), end
        a, b = a + (bounds_a[a + 1] == end), b + (bounds_b[b + 1] == end)
    return pieces[0, :count], pieces[1, :count], pieces[2, :count]
