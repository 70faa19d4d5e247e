"""A mask as one polygon, however many parts and holes it has."""

import numpy as np
from contourpy import contour_generator
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import Delaunay

from lsegment.structures import Mask


def polygon_of(mask: Mask) -> np.ndarray:
    """(P, 2) x and y in pixels. Filled by the even-odd rule, it covers the centres of the mask's pixels only.

    Outlines are joined by bridges that are walked once each way, and so enclose nothing.
    """
    lines = contour_generator(z=np.pad(mask.crop(), 1), line_type="Separate").lines(0.5)
    rings = [_corners(np.asarray(line)) for line in lines]
    return (rings[0] if len(rings) == 1 else _joined(rings)) + mask.extent[:2] - 0.5


def _corners(closed: np.ndarray) -> np.ndarray:
    """Of a line whose last point is its first."""
    after = closed[1:] - closed[:-1]
    before = np.concatenate([after[-1:], after[:-1]])
    return closed[:-1][before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]


def _joined(rings: list[np.ndarray]) -> np.ndarray:
    """By the shortest bridges that connect them all, which are among the points' Delaunay edges."""
    points, lengths = np.concatenate(rings), np.array([len(ring) for ring in rings])
    ring_of, ends = np.repeat(np.arange(len(rings)), lengths), np.cumsum(lengths)
    triangles = Delaunay(points).simplices
    edges = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=2).reshape(-1, 2)
    edges = edges[ring_of[edges[:, 0]] != ring_of[edges[:, 1]]]
    edges = edges[np.argsort(np.square(points[edges[:, 0]] - points[edges[:, 1]]).sum(axis=1), kind="stable")]
    _, shortest = np.unique(np.sort(ring_of[edges]) @ [len(rings), 1], return_index=True)
    edges = edges[np.sort(shortest)]

    # Each stop is at a point and leads to another. A bridge adds a second stop at each of its ends.
    onward = np.arange(1, len(points) + 1)
    onward[ends - 1] = ends - lengths
    at, following, connected = list(range(len(points))), onward.tolist(), DisjointSet(range(len(rings)))
    for (a, b), pair in zip(edges.tolist(), ring_of[edges].tolist(), strict=True):
        if connected.merge(*pair):
            following += [following[a], following[b]]
            following[b], following[a] = len(at), len(at) + 1
            at += [a, b]
    stops = [0]
    while following[stops[-1]]:
        stops.append(following[stops[-1]])
    return points[np.take(at, stops)]
