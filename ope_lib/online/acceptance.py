"""The rate c, at which a row of weight w is kept with the chance min(1, c w)."""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Floats, Ints

MEMORY = 1_000  # kept rows, over which the weights so far fade
CEILINGS = 96
WORTH_CAPPING = 1.25  # times the rows of plain rejection
ACTION_LEEWAY = 5  # times the overall share, that one action may lose


class Acceptance:
    """The highest rate at which the recent weights above 1 / c have little of the mass.

    Dudík et al. take a quantile of the weights. Their mass is what bounds the bias. Each action
    is held to it too, or a learner could hardly ever try one that the logger seldom does.
    """

    def __init__(self, actions: int, least_propensity: float, max_capped: float) -> None:
        self.rate = self.plain = least_propensity  # no weight is above its inverse
        self.max_capped = max_capped
        self.ceilings = np.geomspace(1, 1 / least_propensity, CEILINGS)
        self.sums = np.zeros((2, actions, CEILINGS + 1))  # rows and weight, between two ceilings

    def observe(self, logged: Ints, weights: Floats, kept: int) -> None:
        if not (self.max_capped and weights.any()):
            return
        self.sums *= np.exp(-kept / MEMORY)
        for sums, values in zip(self.sums, (np.ones(len(weights)), weights), strict=True):
            np.add.at(sums, (logged, self.ceilings.searchsorted(weights)), values)
        rows, weight = self.sums[..., ::-1].cumsum(2)[..., ::-1]
        excess, due = weight[:, 1:] - rows[:, 1:] * self.ceilings, weight[:, :1]
        allowed = excess.sum(0) <= self.max_capped * due.sum()
        allowed &= (excess <= ACTION_LEEWAY * self.max_capped * due).all(0)
        rate = 1 / self.ceilings[allowed.argmax()]
        self.rate = rate if rate > WORTH_CAPPING * self.plain else self.plain


def bias_bound(capped: float, steps: int, reward_range: float) -> float:
    """Each step's row is within `capped` of a live one in total variation. So a replay can be
    coupled to a live run, and its value differs only in the steps after they part."""
    if not (capped and steps):
        return 0.0
    together = -np.expm1(steps * np.log1p(-min(capped, 1 - 1e-12))) / (steps * capped)
    return float(reward_range * max(1 - together, 0))
