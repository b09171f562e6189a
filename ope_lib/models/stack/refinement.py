"""Refine the shared forecast for one candidate, to lower the variance of its DR estimate.

A candidate often knows what the log's models do not, so its probabilities are a signal. Rows count
by their importance weight, which puts the fit where the candidate plays (Farajtabar et al., 2018).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.models.examples import Examples
from ope_lib.models.stack.logistic import Link, fit_correction
from ope_lib.models.stack.stacking import HELD_ROWS, Forecast, Stacked, tried
from ope_lib.models.subsampling import relative_weights, thinned

FEWEST_EFFECTIVE_ROWS = 20
LEAST_GAIN, LEAST_EVIDENCE = 0.01, 1.5
SURE = 1e-4  # a probability nearer than this to 0 or 1 says no more


@dataclass(frozen=True)
class Refinement:
    link: Link
    intercept: float
    slopes: Floats

    def apply(self, forecast: Forecast, probability: Floats) -> Floats:
        """`probability` is the candidate's, of each action that was forecast."""
        shift = self.intercept + self.slopes[0] * _log_odds(probability)
        shift += np.tensordot(self.slopes[1:], forecast.signals, 1)
        return self.link.reward(self.link.log_odds(forecast.reward) + shift)


def fit_refinement(
    stacked: Stacked, examples: Examples, probability: Floats, propensity: Floats
) -> Refinement | None:
    """None where it would not help. The arrays are of the logged action in each of `examples`;
    `probability` is NaN where the candidate was not asked."""
    if in_sample := stacked.model.kernels is None:
        played = np.flatnonzero(probability > 0)
        stacked = tried(stacked.model, examples, played[thinned(len(played), HELD_ROWS)])
    held, link = examples.where(stacked.rows), stacked.model.link
    probability = np.nan_to_num(probability[stacked.rows])
    weight = relative_weights(examples)[stacked.rows] * probability / propensity[stacked.rows]
    if weight.sum() ** 2 <= FEWEST_EFFECTIVE_ROWS * (weight @ weight):
        return None
    signals = np.column_stack([_log_odds(probability), *stacked.forecast.signals])
    offset = link.log_odds(stacked.forecast.reward)
    share = link.share(held.reward)
    found = fit_correction(offset, signals, share, weight, held.group)
    # A model that has seen these rows flatters itself: they can only show that it is too sure.
    if in_sample and found.slopes[1] > 0:
        found = fit_correction(offset, signals * [1, 0], share, weight, held.group)
    if found.gain < LEAST_GAIN or found.evidence < LEAST_EVIDENCE:
        return None
    return Refinement(link, found.intercept, found.slopes)


def _log_odds(probability: Floats) -> Floats:
    probability = probability.clip(SURE, 1 - SURE)
    return np.asarray(np.log(probability / (1 - probability)) / 2)
