"""Try every tree of depth 1, 2 or 3 on histograms.

A feature's splits are a walk: each step moves one bin to the left side or back. All features'
bins are numbered together, and bin 0 holds every row. So a histogram over pairs of bins has the
one over single bins as its first slice, which in turn starts with the totals. `losses` has a column
for each action, and a last one of ones that counts rows. Whole numbers make every sum exact.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ope_lib.arrays import Ints
from ope_lib.kernels import compiled

Places = NDArray[np.uint32]
# Each step's bin; its sign, 1 for a move to the left; and where each feature's steps start.
Walks = tuple[Places, Ints, Ints]
NEVER = 2**62


@compiled()
def sums_by_bin(codes: Ints, losses: Ints, sums: Ints) -> None:
    for row in range(len(codes)):
        for action in range(losses.shape[1]):
            sums[codes[row], action] += losses[row, action]


@compiled()
def _move(sums: Ints, codes: Places, losses: Ints, rows: Ints, sign: int) -> None:
    for row in rows:
        own, added = codes[row], losses[row]
        for first in range(len(own) if len(sums) > 1 else 1):
            table = sums[own[first]]
            for other in own[first:]:
                for action in range(len(added)):
                    table[other, action] += sign * added[action]
    for low in range(len(sums)):
        for high in range(low + 1, len(sums)):
            for action in range(losses.shape[1]):
                sums[high, low, action] = sums[low, high, action]


@compiled()
def _add(out: Ints, base: Ints, sign: int, other: Ints) -> None:
    """The arrays are flat."""
    for place in range(len(out)):
        out[place] = base[place] + sign * other[place]


@compiled()
def _depth_one(sums: Ints, walks: Walks, min_leaf: int, toll: int) -> tuple[int, int]:
    """The least loss, and the step that has it; -1 for no split. Each split pays the toll."""
    bins, signs, starts = walks
    actions = sums.shape[1] - 1
    best, best_step = NEVER, -1
    for action in range(actions):
        best = min(best, sums[0, action])
    if best <= toll or sums[0, actions] < 2 * min_leaf:
        return best, best_step
    left = np.empty(actions, np.int64)
    for feature in range(len(starts) - 1):
        left[:], rows = 0, 0
        for step in range(starts[feature], starts[feature + 1]):
            moved, sign = bins[np.uint32(step)], signs[np.uint32(step)]
            if sums[moved, actions] == 0:
                continue
            rows += sign * sums[moved, actions]
            one, other = NEVER, NEVER
            for action in range(actions):
                loss = left[action] + sign * sums[moved, action]
                left[action] = loss
                one, other = min(one, loss), min(other, sums[0, action] - loss)
            if one + other + toll < best and min_leaf <= rows <= sums[0, actions] - min_leaf:
                best, best_step = one + other + toll, step
    return best, best_step


@compiled()
def _least_loss(sums: Ints, walks: Walks, min_leaf: int, toll: int) -> int:
    """Of depth 2 given pairs of bins, or of depth 1 given only their first slice."""
    bins, signs, starts = walks
    best = _depth_one(sums[0], walks, min_leaf, toll)[0]
    if len(sums) == 1:
        return best
    left, right = np.empty_like(sums[0]), np.empty_like(sums[0])
    for feature in range(len(starts) - 1):
        left.fill(0)
        for step in range(starts[feature], starts[feature + 1]):
            if sums[0, bins[step], -1] == 0:
                continue
            _add(left.ravel(), left.ravel(), signs[step], sums[bins[step]].ravel())
            if min_leaf <= left[0, -1] <= sums[0, 0, -1] - min_leaf:
                loss = toll + _depth_one(left, walks, min_leaf, toll)[0]
                if loss < best:
                    _add(right.ravel(), sums[0].ravel(), -1, left.ravel())
                    best = min(best, loss + _depth_one(right, walks, min_leaf, toll)[0])
    return best


def best_step(
    codes: Places, losses: Ints, walks: Walks, depth: int, min_leaf: int, toll: int
) -> int:
    """The first split of the best tree; -1 for none. `codes` is rows × (1 + features)."""
    bins, signs, starts = walks
    size = int(codes.max()) + 1
    whole = np.zeros((size if depth == 3 else 1, size, losses.shape[1]), np.int64)
    _move(whole, codes, losses, np.arange(len(codes)), 1)
    if depth == 1:
        return _depth_one(whole[0], walks, min_leaf, toll)[1]
    best, found = whole[0, 0, :-1].min(), -1
    left, right, counts = np.empty_like(whole), np.empty_like(whole), whole[0, :, -1]
    ends = (counts.cumsum() - 1) % len(codes) + 1  # of each bin, among its feature's sorted rows
    for feature in range(len(starts) - 1):
        left.fill(0)
        own = codes[:, feature + 1]
        order = (own - own.min()).astype(np.uint16).argsort(kind="stable")
        for step in range(starts[feature], starts[feature + 1]):
            end = ends[bins[step]]
            _move(left, codes, losses, order[end - counts[bins[step]] : end], signs[step])
            if min_leaf <= left[0, 0, -1] <= len(codes) - min_leaf:
                loss = toll + _least_loss(left, walks, min_leaf, toll)
                if loss < best:
                    loss += _least_loss(np.subtract(whole, left, right), walks, min_leaf, toll)
                    if loss < best:
                        best, found = loss, step
    return found
