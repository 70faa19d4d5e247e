"""Evidence for MPPS and DSAM: each candidate's squared error in each of its cells, and its latent terms.

The arrays, for N candidates with M memberships in cells (`Cells.members`):

- `errors` (M, 3): summed squared error of the reconstruction as an object, as background, and of black.
- `latent` (N, 2): latentLL + logD, plus the entropy for a VAE, as an object and as background.
- `crosses_border` (N,): whether the context leaves the image.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numba
import numpy as np
from PIL import Image

from lsegment.generative.contexts import Square
from lsegment.selection.base import Evidence, Reconstruction, Scene
from lsegment.structures import Cells, Detections

if TYPE_CHECKING:
    from lsegment.generative.reconstruct import Reconstructor

AS_OBJECT, AS_BACKGROUND, BLANK = range(3)
BATCH = 256


def gather_pixel_evidence(
    scenes: Sequence[Scene], labels: Sequence[np.ndarray], reconstruct: "Reconstructor"
) -> list[Evidence]:
    """`labels` are each scene's candidates' classes in the model. Batches run across scenes."""
    evidence, jobs = [], []
    for s, scene in enumerate(scenes):
        detections = scene.detections
        cells = Cells.cut(detections.masks, detections.size)
        crosses = np.zeros(len(detections), dtype=bool)
        for i, square in _contexts(detections):
            crosses[i] = not square.inside(detections.size)
            jobs.append((s, i, square))
        errors, latent = np.zeros((len(cells.members), 3)), np.zeros((len(detections), 2))
        evidence.append(Evidence(cells, {"errors": errors, "latent": latent, "crosses_border": crosses}))

    for start in range(0, len(jobs), BATCH):
        batch = jobs[start : start + BATCH]
        by_scene = groupby(batch, key=lambda job: job[0])
        crops = [reconstruct.cut(scenes[s].image, [square for *_, square in own]) for s, own in by_scene]
        reconstructions, latent = reconstruct(crops, np.array([labels[s][i] for s, i, _ in batch]))
        for (s, i, square), pair, terms in zip(batch, reconstructions, latent, strict=True):
            cells, arrays = evidence[s].cells, evidence[s].arrays
            arrays["latent"][i] = terms
            errors = arrays["errors"][cells.offsets[i] : cells.offsets[i + 1]]
            runs = scenes[s].detections.masks[i].runs
            _add_errors(
                scenes[s].image, pair, *square, runs, cells.bounds, cells.span_cell, cells.of(i), errors
            )
    return evidence


def draw_reconstructions(
    scene: Scene, labels: np.ndarray, side: int, pictures: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> dict[int, Reconstruction]:
    """The contexts and reconstructions that `gather_pixel_evidence` measures, by candidate."""
    image, contexts, drawn = Image.fromarray(scene.image), _contexts(scene.detections), {}
    for start in range(0, len(contexts), BATCH):
        candidates, squares = zip(*contexts[start : start + BATCH], strict=True)
        crops = np.stack([square.cut(image, side) for square in squares])
        for i, crop, pair in zip(candidates, crops, pictures(crops, labels[list(candidates)]), strict=True):
            drawn[i] = Reconstruction(crop, pair[AS_OBJECT], pair[AS_BACKGROUND])
    return drawn


def _contexts(detections: Detections) -> list[tuple[int, Square]]:
    """Of the candidates whose masks are not empty."""
    pairs = zip(detections.masks, detections.boxes_xyxy.tolist(), strict=True)
    return [(i, Square.around(mask, box)) for i, (mask, box) in enumerate(pairs) if len(mask.runs)]


@numba.njit(cache=True, inline="always")
def _neighbours(offset: int, scale: float, side: int) -> tuple[int, int, np.float32]:
    """The two source samples of a bilinear resize, and the weight of the second."""
    position = max((offset + 0.5) * scale - 0.5, 0.0)
    first = min(int(position), side - 1)
    return first, min(first + 1, side - 1), np.float32(position - first)


@numba.njit(cache=True, fastmath=True)
def _add_errors(
    pixels: np.ndarray,
    reconstructions: np.ndarray,
    left: int,
    top: int,
    length: int,
    runs: np.ndarray,
    bounds: np.ndarray,
    span_cell: np.ndarray,
    own_cells: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Walk down one mask's spans, enlarging both reconstructions (2, 3, side, side) only where it lies."""
    height, side = pixels.shape[0], reconstructions.shape[-1]
    scale = side / length
    column = np.empty((side, 2, 3), dtype=np.float32)
    column_x = -1
    for start, end in runs:
        span = np.searchsorted(bounds, start)
        x, y = divmod(start, height)
        while bounds[span] < end:
            as_object = as_background = blank = 0.0
            for _ in range(bounds[span + 1] - bounds[span]):
                if x != column_x:
                    column_x = x
                    a, b, weight = _neighbours(x - left, scale, side)
                    for k in range(2):
                        for channel in range(3):
                            plane = reconstructions[k, channel]
                            for row in range(side):
                                column[row, k, channel] = plane[row, a] + weight * (
                                    plane[row, b] - plane[row, a]
                                )
                a, b, weight = _neighbours(y - top, scale, side)
                for channel in range(3):
                    value = np.float32(pixels[y, x, channel]) / np.float32(255)
                    first, second = column[a, 0, channel], column[a, 1, channel]
                    as_object += (first + weight * (column[b, 0, channel] - first) - value) ** 2
                    as_background += (second + weight * (column[b, 1, channel] - second) - value) ** 2
                    blank += float(value * value)
                y += 1
                if y == height:
                    x, y = x + 1, 0
            into = errors[np.searchsorted(own_cells, span_cell[span])]
            into[AS_OBJECT] += as_object
            into[AS_BACKGROUND] += as_background
            into[BLANK] += blank
            span += 1
