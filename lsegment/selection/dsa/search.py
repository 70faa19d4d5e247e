"""Algorithms 2 and 3 over fitted objects, as sums over cells.

A *stack* lists fits from front to back. Its loss is the squared error of the image against the first fit that
covers each cell, or against black, plus each fit's own cost.
"""

from typing import NamedTuple

import numba
import numpy as np

TIE = 1e-6
"""The cost of each place that a fit is put from where its occlusion score would put it."""


class Pool(NamedTuple):
    """F fits, in the order in which they are tried."""

    offsets: np.ndarray
    members: np.ndarray
    areas: np.ndarray
    """These three are the `Cells` of the fits' supports."""
    errors: np.ndarray
    """Of each fit in each of its cells, as `members` lists them."""
    blank: np.ndarray
    """(C,) The error of black."""
    costs: np.ndarray
    least_visible: np.ndarray
    candidates: np.ndarray
    twins: np.ndarray
    """(F, F) Whether two fits stand for the same object, so that no stack holds both."""
    nearness: np.ndarray
    """The detector's order: higher is in front."""
    overlaps: np.ndarray
    """(F, F) The IoU of their boxes."""


@numba.njit(cache=True)
def painted(pool: Pool, stack: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cell's place in the stack (its length for none), each cell's error, and the loss."""
    places, errors = np.full(len(pool.blank), len(stack)), pool.blank.copy()
    costs = 0.0
    for place in range(len(stack) - 1, -1, -1):
        fit = stack[place]
        costs += pool.costs[fit]
        for m in range(pool.offsets[fit], pool.offsets[fit + 1]):
            places[pool.members[m]], errors[pool.members[m]] = place, pool.errors[m]
    return places, errors, errors.sum() + costs


@numba.njit(cache=True)
def _spliced(stack: np.ndarray, start: int, end: int, fit: int) -> np.ndarray:
    """`stack` with `fit`, or with nothing if that is -1, in place of `stack[start:end]`."""
    changed, count = np.empty(len(stack) + 1, dtype=np.int64), 0
    for k in range(len(stack) + 1):
        if k == start and fit >= 0:
            changed[count], count = fit, count + 1
        if k < len(stack) and not start <= k < end:
            changed[count], count = stack[k], count + 1
    return changed[:count]


@numba.njit(cache=True)
def _with(pool: Pool, stack: np.ndarray, fit: int, reorder: bool) -> tuple[np.ndarray, float]:
    """The stack with one more fit, and its loss. The place is the detector's or, with `reorder`, the best."""
    places, errors, loss = painted(pool, stack)
    changes, shown = np.zeros(len(stack) + 1), np.zeros(len(stack) + 1)
    for m in range(pool.offsets[fit], pool.offsets[fit + 1]):
        cell = pool.members[m]
        changes[places[cell]] += pool.errors[m] - errors[cell]
        shown[places[cell]] += pool.areas[cell]
    usual = 0
    for other in stack:
        usual += pool.nearness[other] > pool.nearness[fit]
    best, least, change, visible = 0, np.inf, 0.0, 0.0
    for place in range(len(stack), -1, -1):
        change, visible = change + changes[place], visible + shown[place]
        is_allowed = (reorder or place == usual) and visible >= pool.least_visible[fit]
        if is_allowed and change + TIE * abs(place - usual) < least:
            best, least = place, change + TIE * abs(place - usual)
    return _spliced(stack, best, best, fit), loss + least + pool.costs[fit]


@numba.njit(cache=True)
def moved(pool: Pool, stack: np.ndarray, fit: int, reorder: bool) -> tuple[np.ndarray, float]:
    """The best stack that differs by this fit, and its loss.

    A fit that is not in the stack is added, or swapped for the one that its box overlaps most.
    """
    rival, most, twins = -1, 0.0, 0
    for k in range(len(stack)):
        if pool.twins[fit, stack[k]]:
            rival, most, twins = k, np.inf, twins + 1
        if pool.overlaps[fit, stack[k]] > most:
            rival, most = k, pool.overlaps[fit, stack[k]]
    best, least = (stack, np.inf) if twins else _with(pool, stack, fit, reorder)
    if rival >= 0 and twins < 2:
        without = _spliced(stack, rival, rival + 1, -1)
        swapped, loss = _with(pool, without, fit, reorder)
        if loss < least:
            best, least = swapped, loss
        if stack[rival] == fit:
            loss = painted(pool, without)[2]
            if loss < least:
                best, least = without, loss
    return best, least


@numba.njit(cache=True)
def _sweep(pool: Pool, stack: np.ndarray, turns: np.ndarray, reorder: bool) -> tuple[np.ndarray, float]:
    loss = painted(pool, stack)[2]
    for fit in turns:
        changed, after = moved(pool, stack, fit, reorder)
        if after < loss - 1e-9 * abs(loss):
            stack, loss = changed, painted(pool, changed)[2]
    return stack, loss


def loss_changes(pool: Pool, stack: np.ndarray, reorder: bool) -> np.ndarray:
    """For each fit, the loss with it less the loss without it. One that is out comes in by its best move."""
    loss, kept = painted(pool, stack)[2], set(stack.tolist())
    return np.array(
        [
            loss - painted(pool, stack[stack != fit])[2]
            if fit in kept
            else moved(pool, stack, fit, reorder)[1] - loss
            for fit in range(len(pool.costs))
        ]
    )


def greedy(pool: Pool) -> np.ndarray:
    """Algorithm 3, from the loss of the empty canvas."""
    return _sweep(pool, np.zeros(0, dtype=np.int64), np.arange(len(pool.costs)), False)[0]


def _settled(pool: Pool, stack: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, float]:
    before = np.inf
    while True:
        stack, loss = _sweep(pool, stack, turns, True)
        if not loss < before:
            return stack, loss
        before = loss


def local(pool: Pool, stack: np.ndarray) -> np.ndarray:
    """Sweeps from `stack` until no move helps. Then each object in turn is barred, to let others share it."""
    everyone = np.arange(len(pool.costs))
    stack, loss = _settled(pool, stack, everyone)
    for barred in stack.tolist():
        if barred in stack:
            near = everyone[(pool.overlaps[barred] > 0) & (everyone != barred)]
            changed, after = _settled(pool, stack[stack != barred], near)
            if after < loss:
                stack, loss = _settled(pool, changed, everyone)
    return stack
