"""Confidence sequences: intervals that hold at every look at once, so one may stop at any.

Both are for the mean lift over all decisions so far, which may differ from window to window.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from ope_lib.arrays import Floats
from ope_lib.inference.intervals import analytic
from ope_lib.inference.score import Score
from ope_lib.result_fields import Interval

STAKES = 0.5 ** np.arange(21, 0, -1)  # wealth is split evenly among these


def asymptotic(
    total: float,
    deviations: Floats,
    size: float,
    looks: float,
    level: float,
    least_variance: tuple[float, float] = (0, 0),
) -> Interval:
    """The normal-mixture boundary of Waudby-Smith et al., arXiv:2103.06476.

    `looks` is the data so far, in units of the first window's. The boundary is nearest at about 8.
    `deviations` are the buckets' parts in the error of `total`.
    """
    score = Score((deviations + (total - deviations.sum()) / len(deviations),), lambda t: t / size)
    below, above = np.divide(least_variance, size**2)
    return analytic(score, level_at(looks, level), (below, above))


def level_at(looks: float, level: float) -> float:
    """That of the ordinary interval which reaches as far as the sequence does."""
    errors = np.sqrt((1 + 1 / looks) * np.log((1 + looks) / (1 - level) ** 2))
    return float(1 - 2 * max(ndtr(-errors), 1e-14))


def wealth_by_stake(gains: Floats, counts: Floats) -> list[float]:
    """After betting on each bucket's gain, which is at least −1 a row, at each safe stake."""
    stakes = STAKES[counts.max() * STAKES < 1]
    return [float(wealth) for wealth in np.log1p(stakes[:, None] * gains).sum(1)]


def least_mean(wealth: Floats, size: float, miss: float) -> float:
    """The least mean gain that the wealth leaves credible, from −1 to 1.

    Wealth at the stake λ, times exp(−λ Σ E gain), is a supermartingale. So is a mixture of stakes,
    which therefore ever reaches 1 / miss with a chance of at most miss. This is the argument for
    time-varying values in Waudby-Smith et al., arXiv:2210.10768, with importance weighting alone.
    """
    stakes, target = STAKES[: len(wealth)], np.log(len(STAKES) / miss)

    def surprise(mean: float) -> float:
        return float(np.logaddexp.reduce(wealth - stakes * size * mean) - target)

    if surprise(-1) <= 0 or surprise(1) >= 0:
        return -1.0 if surprise(-1) <= 0 else 1.0
    return float(brentq(surprise, -1, 1))
