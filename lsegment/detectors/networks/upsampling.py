"""From a network's small map of logits to a packed mask, without a canvas of the image's size."""

import numpy as np

from lsegment.structures import Mask, Size

Taps = tuple[np.ndarray, np.ndarray, np.ndarray]


class Upsampler:
    """Equals `interpolate(logits, size, mode="bilinear") > 0`, computed only around the positive logits."""

    def __init__(self, source: Size, size: Size) -> None:
        self.size = size
        self.rows = _taps(source[0], size[0])
        self.columns = _taps(source[1], size[1])

    def mask(self, logits: np.ndarray) -> Mask:
        positive = logits > 0
        top, (above, below, down) = _reaching(self.rows, positive.any(axis=1))
        left, (before, after, across) = _reaching(self.columns, positive.any(axis=0))
        # Transposed, so that the large step copies whole rows, and in the order that masks are packed in.
        tall = np.ascontiguousarray((logits[above] + (logits[below] - logits[above]) * down[:, None]).T)
        start, values = tall[before], tall[after]
        values -= start
        values *= across[:, None]
        values += start
        return Mask.from_array((values > 0).T, self.size, (left, top))


def _taps(source: int, target: int) -> Taps:
    """For each target pixel: the two source pixels that it lies between, and the second's weight."""
    position = np.maximum((np.arange(target) + 0.5) * source / target - 0.5, 0)
    first = position.astype(np.intp)
    return first, np.minimum(first + 1, source - 1), (position - first).astype(np.float32)


def _reaching(taps: Taps, positive: np.ndarray) -> tuple[int, Taps]:
    """The start and the taps of the shortest stretch of target pixels outside which none can be positive."""
    first, second, weight = taps
    reached = np.flatnonzero(positive[first] | positive[second])
    start, end = (int(reached[0]), int(reached[-1]) + 1) if len(reached) else (0, 0)
    return start, (first[start:end], second[start:end], weight[start:end])
