"""Equation 2.8: finding objects in a whole image, with no detector.

Rigid templates are scored everywhere, at each size. Parts are moved only at the peaks.
"""

import math

import numba
import numpy as np
from scipy.ndimage import maximum_filter

from lsegment.generative.pop.lattice import Lattice, silhouette
from lsegment.generative.pop.model import SLACK, PopModel, window_side
from lsegment.generative.pop.patchwork import SILHOUETTE
from lsegment.structures import Detections

STRIDE = 2
"""Of the rigid scan. The deformable fit searches what lies between."""
SIZE_STEP = 1.12
"""Between the sizes that are scanned, and beyond those of a class's examples."""
RIGID_SHARE = 0.5
"""A peak is refined if its rigid log ratio is this share of the threshold."""
TRIED = 3
"""A class's subclasses that are refined at a peak."""


def detect(model: PopModel, grey: np.ndarray, threshold: float) -> Detections:
    """Every place and class whose log posterior is over `threshold` times the class's usual one.

    That share is the score. `category_ids` are positions among the model's categories, and masks are whole.
    One object is usually found several times.
    """
    settings, side, size = model.settings, window_side(model.settings), (grey.shape[0], grey.shape[1])
    chances = model.templates[..., :SILHOUETTE]
    absent = np.log((1 - chances) / (1 - settings.background))
    votes = np.moveaxis(np.log(chances / settings.background) - absent, (0, 3), (3, 0))
    blank = absent.sum(axis=(1, 2, 3))

    found = []
    for length, templates in _sizes(model):
        lattice = Lattice.of(grey, settings.side / length, settings.contrast)
        rigid = rigid_scan(lattice.edges, np.ascontiguousarray(votes[..., templates])) + blank[templates]
        for label in np.unique(model.classes[templates]).tolist():
            own = model.classes[templates] == label
            scores, usual = rigid[..., own], max(model.usual[templates[own][0]], 1)
            best = scores.max(axis=-1)
            peaks = (best > RIGID_SHARE * threshold * usual) & (best == maximum_filter(best, 2 * SLACK + 1))
            for y, x in np.argwhere(peaks):
                frame = (STRIDE * np.array([x, y, x, y]) + [0, 0, side, side] - side // 2) / lattice.zoom
                window = lattice.window(frame, side)
                fit = model.fit(window, templates[own][np.argsort(-scores[y, x])[:TRIED]], SLACK)[0]
                if (share := model.log_posterior(window, fit) / usual) > threshold:
                    found.append((silhouette(model.instantiate(fit), frame, size), share, label))
    if not found:
        return Detections.empty(size)
    masks, shares, labels = zip(*found, strict=True)
    return Detections(
        size, np.array([mask.extent for mask in masks]), np.array(shares), np.array(labels), masks
    )


def _sizes(model: PopModel) -> list[tuple[float, np.ndarray]]:
    """Each longer side to look for, in pixels, with the templates of the classes that come in that size."""
    same = model.classes[:, None] == model.classes
    least = np.where(same, model.sizes[:, 0], np.inf).min(axis=1) / SIZE_STEP
    most = np.where(same, model.sizes[:, 1], 0).max(axis=1) * SIZE_STEP
    lengths = least.min() * SIZE_STEP ** np.arange(0.5, math.log(most.max() / least.min(), SIZE_STEP))
    sizes = [(length, np.flatnonzero((least <= length) & (length <= most))) for length in lengths.tolist()]
    return [(length, templates) for length, templates in sizes if len(templates)]


@numba.njit(cache=True)
def rigid_scan(edges: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """(rows, columns, T) For templates centred on every `STRIDE`-th point, the sum of `votes[e, y, x]` over edges.

    Edges are sparse, so each one votes for the places that it could belong to.
    """
    grid, count = votes.shape[1], votes.shape[3]
    rows, columns = edges.shape[0] // STRIDE + 1, edges.shape[1] // STRIDE + 1
    sums = np.zeros((rows, columns, count), dtype=np.float32)
    for e in range(len(votes)):
        for y in range(grid // 2, edges.shape[0] + grid // 2):
            for x in range(grid // 2, edges.shape[1] + grid // 2):
                if edges[y - grid // 2, x - grid // 2] >> e & 1:
                    for row in range(max((y - grid) // STRIDE + 1, 0), min(y // STRIDE + 1, rows)):
                        for column in range(max((x - grid) // STRIDE + 1, 0), min(x // STRIDE + 1, columns)):
                            total, vote = sums[row, column], votes[e, y - STRIDE * row, x - STRIDE * column]
                            for t in range(count):
                                total[t] += vote[t]
    return sums
