"""Equations 2.1 to 2.4: moving a template's parts, piecing them together, and scoring the result.

A template is (grid, grid, 9): eight edge probabilities and the silhouette's. Part (i, j) is the square of
2 * step points whose corner is (i, j) * step. A *window* is a square of edge features, larger than the
template and with the same centre. `moves` is (parts, parts, 2): each part's r + v, as (dy, dx).
"""

import numba
import numpy as np

from lsegment.generative.pop.edges import UNSEEN, unpack

SILHOUETTE = 8
CHANNELS = 9
_NO_NIBBLE = 16


def ratio_tables(templates: np.ndarray, background: float) -> np.ndarray:
    """(..., 2, 17) Each point's log ratio for any value of its low and its high four bits; 0 if unseen."""
    edges = templates[..., :SILHOUETTE].reshape(-1, 4)
    bits = np.zeros((2, 4, _NO_NIBBLE + 1), dtype=np.float32)
    bits[0, :, :-1] = unpack(np.arange(_NO_NIBBLE))[:, :4].T
    bits[1, :, :-1] = 1 - bits[0, :, :-1]
    tables = np.log(edges / background) @ bits[0] + np.log((1 - edges) / (1 - background)) @ bits[1]
    return np.asarray(tables.reshape(*templates.shape[:-1], 2, -1))


@numba.njit(cache=True)
def part_scores(
    window: np.ndarray, tables: np.ndarray, support: np.ndarray, step: int, far: int
) -> np.ndarray:
    """(parts, parts, 2 far + 1, 2 far + 1) Each part's own log ratio at each move.

    A point's ratio is shared among the parts that hold it, so their sum at one move is the rigid model's.
    """
    grid, span = len(support), 2 * far + 1
    blocks, start = grid // step, (len(window) - grid) // 2 - far
    low, high = np.empty(window.shape, dtype=np.uint8), np.empty(window.shape, dtype=np.uint8)
    for y in range(len(window)):
        for x in range(len(window)):
            low[y, x] = _NO_NIBBLE if window[y, x] == UNSEEN else window[y, x] & 15
            high[y, x] = _NO_NIBBLE if window[y, x] == UNSEEN else window[y, x] >> 4
    sums = np.zeros((blocks, blocks, span, span), dtype=np.float32)
    for y in range(grid):
        for x in range(grid):
            if support[y, x]:
                table, block = tables[y, x], sums[y // step, x // step]
                for dy in range(span):
                    for dx in range(span):
                        row, column = np.uintp(start + y + dy), np.uintp(start + x + dx)
                        block[dy, dx] += table[0, low[row, column]] + table[1, high[row, column]]
    scores = np.zeros((blocks - 1, blocks - 1, span, span))
    for i in range(blocks - 1):
        for j in range(blocks - 1):
            for a in range(i, i + 2):
                for b in range(j, j + 2):
                    share = 1 / ((1 + (0 < a < blocks - 1)) * (1 + (0 < b < blocks - 1)))
                    for dy in range(span):
                        for dx in range(span):
                            scores[i, j, dy, dx] += share * sums[a, b, dy, dx]
    return scores


@numba.njit(cache=True)
def best_moves(scores: np.ndarray, log_prior: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The shift r and the v of each part that maximise the sum of `part_scores` and of each v's `log_prior`.

    Returns that sum, the prior's share of it, and `moves`. r takes what room v leaves in `scores`.
    """
    parts, far, own = len(scores), scores.shape[2] // 2, len(log_prior)
    best, best_prior, best_at = -np.inf, 0.0, np.zeros((parts, parts, 2), dtype=np.int64)
    moves = best_at.copy()
    for ry in range(scores.shape[2] - own + 1):
        for rx in range(scores.shape[2] - own + 1):
            total = prior = 0.0
            for i in range(parts):
                for j in range(parts):
                    top, top_y, top_x = -np.inf, 0, 0
                    for vy in range(own):
                        for vx in range(own):
                            score = scores[i, j, ry + vy, rx + vx] + log_prior[vy, vx]
                            if score > top:
                                top, top_y, top_x = score, vy, vx
                    moves[i, j, 0], moves[i, j, 1] = ry + top_y - far, rx + top_x - far
                    total += top
                    prior += log_prior[top_y, top_x]
            if total > best:
                best, best_prior, best_at = total, prior, moves.copy()
    return best, best_prior, best_at


@numba.njit(cache=True)
def patchwork(template: np.ndarray, moves: np.ndarray, step: int, side: int, background: float) -> np.ndarray:
    """Equation 2.2 on a window of this side: at each point, the mean of the moved parts that cover it."""
    canvas = np.zeros((side, side, CHANNELS), dtype=np.float32)
    covering = np.zeros((side, side), dtype=np.float32)
    start = (side - len(template)) // 2
    for i in range(len(moves)):
        for j in range(len(moves)):
            for y in range(i * step, (i + 2) * step):
                for x in range(j * step, (j + 2) * step):
                    row, column = np.uintp(start + y + moves[i, j, 0]), np.uintp(start + x + moves[i, j, 1])
                    covering[row, column] += 1
                    for e in range(CHANNELS):
                        canvas[row, column, e] += template[np.uintp(y), np.uintp(x), e]
    for y in range(side):
        for x in range(side):
            for e in range(CHANNELS):
                if covering[y, x]:
                    canvas[y, x, e] /= covering[y, x]
                elif e != SILHOUETTE:
                    canvas[y, x, e] = background
    return canvas


@numba.njit(cache=True)
def log_ratios(
    edges: np.ndarray,
    canvas: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    background: float,
    rho: float,
) -> np.ndarray:
    """Each point's term of equation 2.4; NaN off the support. `edges[y, x]` meets `canvas[rows[y], columns[x]]`."""
    ratios = np.full(edges.shape, np.nan, dtype=np.float32)
    on, off = 1 / background, 1 / (1 - background)
    for y in range(len(rows)):
        for x in range(len(columns)):
            chances, ratio, likeliest = canvas[rows[y], columns[x]], 1.0, 0.0
            for e in range(SILHOUETTE):
                likeliest = max(likeliest, chances[e])
                ratio *= chances[e] * on if edges[y, x] >> e & 1 else (1 - chances[e]) * off
            if likeliest >= rho or chances[SILHOUETTE] >= 0.5:
                ratios[y, x] = 0 if edges[y, x] == UNSEEN else np.log(ratio)
    return ratios
