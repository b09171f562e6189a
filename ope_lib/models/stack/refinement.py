"""Refine the shared forecast for one candidate, to lower the variance of its DR estimate.

A candidate often knows what the log's models do not, so its probabilities are a signal. Rows count
by their importance weight, which puts the fit where the candidate plays (Farajtabar et al., 2018).
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.models.examples import Examples
from ope_lib.models.stack.logistic import Correction, Link, fit_correction
from ope_lib.models.stack.stacking import HELD_ROWS, Forecast, Stacked, tried
from ope_lib.models.subsampling import thinned

FEWEST_EFFECTIVE_ROWS = 8
LEAST_GAIN, LEAST_EVIDENCE = 0.01, 1.5
SURE = 1e-4  # a probability nearer than this to 0 or 1 says no more
# The stack and the candidate know some of the same things. So until the rows say otherwise, the
# stack's log odds count for this much among the candidate's choices.
TRUST = 0.6
# The prior's standard deviations, for the shared log odds and for each signal behind them.
SHARED_SPREAD, SIGNAL_SPREAD = 0.3, 0.5


@dataclass(frozen=True)
class Refinement:
    link: Link
    intercept: float
    slopes: Floats  # of the shared log odds, the candidate's, and then each of the signals

    def apply(self, forecast: Forecast, probability: Floats) -> Floats:
        """`probability` is the candidate's, of each action that was forecast."""
        score = self.intercept + self.slopes[0] * self.link.log_odds(forecast.reward)
        score += self.slopes[1] * _log_odds(probability)
        return self.link.reward(score + np.tensordot(self.slopes[2:], forecast.signals, 1))


def fit_refinements(
    stacked: Stacked,
    examples: Examples,
    candidates: Iterable[tuple[str, Floats]],
    propensity: Floats,
) -> dict[str, Refinement]:
    """For those that it would help. Each has its probability of the logged action in each of
    `examples`, or NaN where it was not asked."""
    found, last = {}, np.empty(0, np.int64)
    for name, probability in candidates:
        if stacked.model.kernels is None:  # the rows of a sweep's candidates are forecast once
            played = np.flatnonzero(probability > 0)
            if not np.array_equal(played, last):
                stacked = tried(stacked.model, examples, played[thinned(len(played), HELD_ROWS)])
            last = played
        if refinement := _fit(stacked, examples, probability, propensity):
            found[name] = refinement
    return found


def _fit(
    stacked: Stacked, examples: Examples, probability: Floats, propensity: Floats
) -> Refinement | None:
    in_sample = stacked.model.kernels is None
    rows, link = stacked.rows, stacked.model.link
    if not len(rows):
        return None
    probability = np.nan_to_num(probability[rows])
    weight = (
        probability / propensity[rows] * (1 if examples.weight is None else examples.weight[rows])
    )
    if weight.sum() ** 2 <= FEWEST_EFFECTIVE_ROWS * (weight @ weight):
        return None
    shared, share = link.log_odds(stacked.forecast.reward), link.share(examples.reward[rows])
    signals = np.array([shared, _log_odds(probability), *stacked.forecast.signals]).T

    def fit(trust: float, spreads: list[float]) -> tuple[Refinement, Correction]:
        level = (1 - trust) * np.average(shared, weights=weight)
        offset, group = level + trust * shared, examples.group[rows]
        found = fit_correction(
            offset, signals * spreads, share, weight, group, in_sample * LEAST_GAIN
        )
        slopes = found.slopes * spreads
        slopes[0] += trust
        return Refinement(link, level + found.intercept, slopes), found

    if not in_sample:
        return fit(TRUST, [SHARED_SPREAD, 1, *[SIGNAL_SPREAD] * len(stacked.forecast.signals)])[0]
    refinement, found = fit(1, [SHARED_SPREAD, 1, 0])
    # A model that has seen these rows flatters itself: they can only show that it is too sure.
    if refinement.slopes[0] > 1:
        refinement, found = fit(1, [0, 1, 0])
    return refinement if found.gain > LEAST_GAIN and found.evidence > LEAST_EVIDENCE else None


def _log_odds(probability: Floats) -> Floats:
    probability = probability.clip(SURE, 1 - SURE)
    return np.asarray(np.log(probability / (1 - probability)) / 2)
