"""From a network's small maps to masks and labels, without a map of the image's size for each."""

import numpy as np

from lsegment.structures import Mask, Size

Taps = tuple[np.ndarray, np.ndarray, np.ndarray]
VALUES_AT_A_TIME = 2**18


class Upsampler:
    """Works like `interpolate(..., size, mode="bilinear")`, but only where the outcome is in doubt."""

    def __init__(self, source: Size, size: Size, covered: tuple[float, float] = (1, 1)) -> None:
        """The image lies over the first `covered` share of the source's rows and columns."""
        self.size = size
        self.rows = _taps(source[0], size[0], covered[0])
        self.columns = _taps(source[1], size[1], covered[1])

    def mask(self, logits: np.ndarray) -> Mask:
        """Where the enlarged logits are positive."""
        top, (above, below, down) = _reaching(self.rows, logits.max(axis=1) > 0)
        left, (before, after, across) = _reaching(self.columns, logits.max(axis=0) > 0)
        # Transposed, so that the large step copies whole rows, and in the order that masks are packed in.
        tall = np.ascontiguousarray(_blend(logits[above], logits[below], down).T)
        values = _blend(tall[before], tall[after], across)
        return Mask.from_array((values > 0).T, self.size, (left, top))

    def labels(self, scores: np.ndarray) -> np.ndarray:
        """The best class of each enlarged pixel, from (rows, columns, classes).

        A class that wins at the four source pixels around a point wins at the point too.
        """
        (above, below, down), (before, after, across) = self.rows, self.columns
        best = scores.argmax(-1).astype(np.int32)
        padded = np.pad(best, ((0, 1), (0, 1)), mode="edge")
        disputed = (best != padded[1:, :-1]) | (best != padded[:-1, 1:]) | (best != padded[1:, 1:])
        labels = best[above][:, before]
        doubtful = np.flatnonzero(disputed[above][:, before])
        step = max(1, VALUES_AT_A_TIME // scores.shape[2])
        for start in range(0, len(doubtful), step):
            y, x = np.divmod(doubtful[start : start + step], self.size[1])
            upper, lower = (
                _blend(scores[row, before[x]], scores[row, after[x]], across[x])
                for row in (above[y], below[y])
            )
            labels[y, x] = _blend(upper, lower, down[y]).argmax(-1)
        return labels


def _blend(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Row by row, a weight's share of the way from `first` to `second`, which is overwritten."""
    second -= first
    second *= weights[:, None]
    second += first
    return second


def _taps(source: int, target: int, covered: float) -> Taps:
    """For each target pixel: the two source pixels that it lies between, and the second's weight."""
    position = np.maximum((np.arange(target) + 0.5) * source * covered / target - 0.5, 0)
    first = position.astype(np.intp)
    return first, np.minimum(first + 1, source - 1), (position - first).astype(np.float32)


def _reaching(taps: Taps, positive: np.ndarray) -> tuple[int, Taps]:
    """The start and the taps of the shortest stretch of target pixels outside which none can be positive."""
    first, second, weight = taps
    reached = np.flatnonzero(positive[first] | positive[second])
    start, end = (int(reached[0]), int(reached[-1]) + 1) if len(reached) else (0, 0)
    return start, (first[start:end], second[start:end], weight[start:end])
