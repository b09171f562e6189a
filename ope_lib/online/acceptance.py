"""The rate c, at which a row of weight w is kept with the chance min(1, c w)."""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Floats, Ints

MEMORY = 1_000  # kept rows, over which the weights so far fade
EARLY_STEPS = 400
CEILINGS = 96
WORTH_CAPPING = 1.25  # times the rows of plain rejection
ACTION_LEEWAY = 5  # times the overall share, that one action may lose
SHIFT_LEEWAY = 4  # likewise: of a run's noise, by which an action's mean reward may move


class Acceptance:
    """The highest rate at which the recent weights above 1 / c have little of the mass.

    Dudík et al. take a quantile of the weights. Their mass is what bounds the bias. Each action
    is held to it too, or a learner could hardly ever try one that the logger seldom does. So is its
    mean reward, or an action that the logger keeps from good customers would look bad.
    """

    def __init__(self, actions: int, least_propensity: float, max_capped: float) -> None:
        self.rate = self.plain = least_propensity  # no weight is above its inverse
        self.max_capped = max_capped
        self.ceilings = np.geomspace(1, 1 / least_propensity, CEILINGS)
        # Between each two ceilings, the rows and their weight. `every` is also times r and r².
        self.recent = np.zeros((2, actions, CEILINGS + 1))
        self.every = np.zeros((2, 3, actions, CEILINGS + 1))

    def observe(
        self, logged: Ints, weights: Floats, rewards: Floats, kept: int, steps: float
    ) -> None:
        """`steps` is how far a run has come."""
        if not (self.max_capped and weights.any()):
            return
        self.recent *= np.exp(-kept / MEMORY)
        cells = self.ceilings.searchsorted(weights), logged
        terms = np.vander(weights, 2, increasing=True)
        np.add.at(self.recent.T, cells, terms)
        np.add.at(self.every.T, cells, np.vander(rewards, 3, True)[..., None] * terms[:, None])
        # What capping distorts must shrink as the learner's own noise does, or it would prevail.
        share = self.max_capped / np.sqrt(max(steps / EARLY_STEPS, 1))
        due, lost = self._due_and_lost(self.recent)
        allowed = lost.sum(0) <= share * due.sum()
        allowed &= (lost <= ACTION_LEEWAY * share * due).all(0)
        due, lost = self._due_and_lost(self.every)
        shift, spread = _shift(due, lost)
        noise = spread / np.sqrt(np.maximum(steps * due[0] / due[0].sum(), 1))
        allowed &= (np.abs(shift) <= SHIFT_LEEWAY * self.max_capped * noise).all(0)
        rate = 1 / self.ceilings[min(np.flatnonzero(~allowed).max(initial=-1) + 1, CEILINGS - 1)]
        self.rate = rate if rate > WORTH_CAPPING * self.plain else self.plain

    def _due_and_lost(self, sums: Floats) -> tuple[Floats, Floats]:
        """All the weight, and its part above each ceiling."""
        rows, weight = sums[..., ::-1].cumsum(-1)[..., ::-1]
        return weight[..., :1], weight[..., 1:] - rows[..., 1:] * self.ceilings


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

    def bias(self, values: Floats) -> float:
        """A learner may lose the capped share of what it can learn, from the middle of the
        policies' `values` to their end, and be misled as far as the actions' means are moved."""
        moved = np.abs(_shift(self.due, self.lost)[0]) @ self.due[0] / (self.due[0].sum() or 1)
        return float(self.share * (np.nanmax(values) - np.nanmin(values)) / 2 + moved)

    def shifts(self, runs: int) -> tuple[Floats, Floats, Floats]:
        """Each action's mean reward in the kept rows, less that in the due ones. Then that
        difference's standard error, and the one with which a single run knows the mean."""
        kept = np.maximum(self.due[0] - self.lost[0], 1)
        shift, spread = _shift(self.due, self.lost)
        return shift, spread * np.sqrt(self.lost_squares) / kept, spread * np.sqrt(runs / kept)


def _shift(due: Floats, lost: Floats) -> tuple[Floats, Floats]:
    """From sums of weight times 1, r and r²: how far the loss moves the mean, and r's spread."""
    mean, square = due[1:] / np.maximum(due[0], 1e-100)
    shift = (lost[0] * mean - lost[1]) / np.maximum(due[0] - lost[0], 1e-100)
    return shift, np.sqrt(np.maximum(square - mean**2, 1e-12 * square))
