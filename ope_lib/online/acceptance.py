"""The rate c, at which a row of weight w is kept with the chance min(1, c w)."""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Floats, Ints

MEMORY = 1_000  # kept rows, over which the weights so far fade
EARLY_STEPS = 400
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

    def observe(self, logged: Ints, weights: Floats, kept: int, steps: float) -> None:
        """`steps` is how far a run has come."""
        if not (self.max_capped and weights.any()):
            return
        self.sums *= np.exp(-kept / MEMORY)
        for sums, values in zip(self.sums, (np.ones(len(weights)), weights), strict=True):
            np.add.at(sums, (logged, self.ceilings.searchsorted(weights)), values)
        rows, weight = self.sums[..., ::-1].cumsum(2)[..., ::-1]
        excess, due = weight[:, 1:] - rows[:, 1:] * self.ceilings, weight[:, :1]
        # What capping distorts must shrink as the learner's own noise does, or it would prevail.
        share = self.max_capped / np.sqrt(max(steps / EARLY_STEPS, 1))
        allowed = excess.sum(0) <= share * due.sum()
        allowed &= (excess <= ACTION_LEEWAY * share * due).all(0)
        rate = 1 / self.ceilings[allowed.argmax()]
        self.rate = rate if rate > WORTH_CAPPING * self.plain else self.plain


class Capping:
    """By action, the rows that were due to the learner, c w of each, and the part above 1."""

    def __init__(self, actions: int) -> None:
        self.due, self.lost = np.zeros((2, 3, actions))  # each times 1, r and r²
        self.lost_squares = np.zeros(actions)

    def add(self, logged: Ints, due: Floats, rewards: Floats) -> None:
        lost, powers = np.maximum(due - 1, 0).round(12), np.vander(rewards, 3, increasing=True)
        np.add.at(self.due.T, logged, due[:, None] * powers)
        np.add.at(self.lost.T, logged, lost[:, None] * powers)
        np.add.at(self.lost_squares, logged, lost**2)

    @property
    def share(self) -> float:
        return float(self.lost[0].sum() / (self.due[0].sum() or 1))

    def shifts(self, runs: int) -> tuple[Floats, Floats, Floats]:
        """Each action's mean reward in the kept rows, less that in the due ones. Then that
        difference's standard error, and the one with which a single run knows the mean."""
        kept, due = np.maximum(self.due[0] - self.lost[0], 1), np.maximum(self.due[0], 1e-100)
        mean, square = self.due[1:] / due
        spread = np.sqrt(np.maximum(square - mean**2, 1e-12 * square))
        shift = (self.lost[0] * mean - self.lost[1]) / kept
        return shift, spread * np.sqrt(self.lost_squares) / kept, spread * np.sqrt(runs / kept)


def bias_bound(capped: float, steps: int, reward_range: float) -> float:
    """Each step's row is within `capped` of a live one in total variation. So a replay can be
    coupled to a live run, and its value differs only in the steps after they part."""
    if not (capped and steps):
        return 0.0
    together = -np.expm1(steps * np.log1p(-min(capped, 1 - 1e-12))) / (steps * capped)
    return float(reward_range * max(1 - together, 0))
