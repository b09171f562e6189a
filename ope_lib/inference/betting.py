"""Bounds that hold at any sample size, by betting (Waudby-Smith and Ramdas, 2024).

If non-negative values have mean m, betting that they will exceed m is fair, and the chance that
wealth ever reaches 1/α is at most α. The weights need no upper limit.
"""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.result_fields import Interval

_STAKES = 0.9 * 0.5 ** np.arange(12)  # wealth is split evenly among these shares


def log_wealth(totals: Floats, counts: Floats, mean: float) -> float:
    """After betting, bucket by bucket, that totals / counts exceeds `mean`."""
    returns = (totals - mean * counts) / (mean * counts.max())
    wealth = np.log1p(_STAKES[:, None] * returns).sum(1)
    return float(np.logaddexp.reduce(wealth) - np.log(len(_STAKES)))


def lower_bound(totals: Floats, counts: Floats, miss: float) -> float:
    """A bound on the mean of non-negative values that is too high with chance at most `miss`."""
    low, high = 0.0, float(totals.sum() / counts.sum())
    for _ in range(30 if high > 0 else 0):
        middle = (low + high) / 2
        if log_wealth(totals, counts, middle) >= -np.log(miss):
            low = middle
        else:
            high = middle
    return low


def bounded_value(
    weighted_reward: Floats,
    weight: Floats,
    counts: Floats,
    reward_range: tuple[float, float],
    level: float,
) -> Interval:
    """A policy's value, from the bucket totals of w r, w and 1."""
    least, most = reward_range
    miss = (1 - level) / 2
    above = lower_bound(np.maximum(weighted_reward - least * weight, 0), counts, miss)
    below = lower_bound(np.maximum(most * weight - weighted_reward, 0), counts, miss)
    low, high = sorted(np.clip([least + above, most - below], least, most))
    return Interval(point=weighted_reward.sum() / counts.sum(), low=low, high=high)
