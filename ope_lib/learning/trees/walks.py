"""Which splits of a feature are tried, and in what order."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ope_lib.arrays import Bools, Ints
from ope_lib.learning.trees.exhaustive import sums_by_bin
from ope_lib.learning.trees.grid import even_groups

PAIRED_ACTIONS = 4  # many labels are put in order once for each pair of this many actions
PAIRED_AT_LAST = 16  # in a last split, where orders are cheap


@dataclass(frozen=True)
class Walk:
    groups: Ints  # for each bin of the grid, the bin that the search sees
    steps: Ints  # the bin that changes sides at each
    signs: Ints  # 1 where it moves to the left

    @classmethod
    def along(cls, counts: Ints, most: int) -> Walk:
        """Every cut, with the gaps on either side."""
        filled, groups = np.flatnonzero(counts[1:]) + 1, np.zeros(len(counts), np.int64)
        groups[filled] = even_groups(counts[filled], most)
        groups = np.maximum.accumulate(groups)
        steps = np.arange(groups[-1] + 1)
        if not counts[0]:
            return cls(groups, steps[:-1], np.ones(len(steps) - 1, np.int64))
        groups[0] = gaps = len(steps)
        return cls._of(groups, np.concatenate([steps, [gaps, gaps], steps[:-1]]))

    @classmethod
    def among(cls, sums: Ints, most: int, paired: int) -> Walk:
        """Every subset of a few labels. Of many, each label alone, and every cut of their order
        by one action's lead over another, in which the best split between those two lies."""
        filled, groups = np.flatnonzero(sums[:, -1]), np.zeros(len(sums), np.int64)
        pairs = list(combinations(covering(sums[:, :-1], paired), 2))
        filled = filled[_by_lead(sums[filled], *pairs[0])]
        groups[filled] = even_groups(sums[filled, -1], most)
        sums = binned(groups, sums, size := int(groups.max()) + 1)
        if size <= subset_limit(most):
            turn = np.arange(1, 2 ** (size - 1))
            return cls._of(groups, np.bitwise_count(turn ^ (turn - 1)).astype(int) - 1)  # Gray code
        orders = [_by_lead(sums, *pair) for pair in pairs]
        return cls._of(groups, np.concatenate([np.arange(size).repeat(2), *orders]))

    @classmethod
    def _of(cls, groups: Ints, steps: Ints) -> Walk:
        order, signs = steps.argsort(kind="stable"), np.empty_like(steps)
        earlier_moves = np.arange(len(steps)) - steps[order].searchsorted(steps[order])
        signs[order] = 1 - 2 * (earlier_moves % 2)
        return cls(groups, steps, signs)

    @property
    def size(self) -> int:
        return int(self.groups.max()) + 1

    def left_after(self, step: int) -> Bools:
        left: Bools = np.bincount(self.steps[: step + 1], minlength=self.size)[self.groups] % 2 == 1
        return left


def subset_limit(most: int) -> int:
    """The most labels of which every subset is tried, where numbers get `most` bins."""
    return min(max(most.bit_length() + 1, 6), 10)


def binned(codes: Ints, losses: Ints, size: int) -> Ints:
    sums = np.zeros((size, losses.shape[1]), np.int64)
    sums_by_bin(codes.astype(np.int64), losses, sums)
    return sums


def covering(losses: Ints, count: int) -> list[int]:
    """Actions, each the one that most lowers the loss if every bin takes the best so far."""
    chosen: list[int] = []
    least = losses.max(1, keepdims=True)
    for _ in range(min(count, losses.shape[1])):
        totals = np.minimum(losses, least).sum(0, dtype=float)
        totals[chosen] = np.inf
        chosen.append(int(totals.argmin()))
        least = np.minimum(least, losses[:, chosen[-1:]])
    return chosen


def _by_lead(sums: Ints, one: int, other: int) -> Ints:
    lead: Ints = ((sums[:, one] - sums[:, other]) / sums[:, -1]).argsort(kind="stable")
    return lead
