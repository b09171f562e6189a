"""A small logistic regression that corrects a forecast, for any reward within known bounds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, logit

from ope_lib.arrays import Floats, Ints
from ope_lib.models.additive.glm import sigmoid

EDGE = 1e-6  # of the span; keeps log odds finite
MOST_STEPS = 30


@dataclass(frozen=True)
class Link:
    """Log odds of a reward's place in its span: near a line mid-span, near a log at the low end."""

    low: float
    high: float

    def share(self, reward: Floats) -> Floats:
        return (reward - self.low) / (self.high - self.low or 1.0)

    def log_odds(self, reward: Floats) -> Floats:
        return np.asarray(logit(self.share(reward).clip(EDGE, 1 - EDGE)))

    def reward(self, log_odds: Floats) -> Floats:
        return self.low + (self.high - self.low) * sigmoid(log_odds)


@dataclass(frozen=True)
class Correction:
    intercept: float
    slopes: Floats
    evidence: float  # the deviance that it removes, over what chance alone would remove
    gain: float  # the share of the deviance that it should remove on new rows


def fit_correction(
    offset: Floats, signals: Floats, share: Floats, weight: Floats, group: Ints, wanted: float = 0
) -> Correction:
    """Quasi-binomial, with a standard normal prior on each coefficient.

    What chance would remove is Takeuchi's trace, with each unit's rows summed first. If the
    first step promises far less than the `wanted` gain, none is taken.
    """
    centre = weight @ signals / weight.sum()
    design = np.array([np.ones(len(share)), *(signals - centre).T]).T
    weight = weight * weight.sum() / (weight @ weight)  # they sum to the effective sample size
    rate = np.average(share, weights=weight)
    dispersion = np.average((share - rate) ** 2, weights=weight) / (rate * (1 - rate) + EDGE)
    weight /= dispersion if dispersion > EDGE else 1.0

    def loss(coefficients: Floats) -> float:
        score = offset + design @ coefficients
        misfit = weight @ (np.maximum(score, 0) + np.log1p(np.exp(-abs(score))) - share * score)
        return float(2 * misfit + coefficients @ coefficients)

    coefficients = np.zeros(design.shape[1])
    first = least = loss(coefficients)
    mixed = (share > 0) & (share < 1)
    floor = 2 * weight[mixed] @ (entr(share[mixed]) + entr(1 - share[mixed]))
    for taken in range(MOST_STEPS):
        mean = sigmoid(offset + design @ coefficients)
        curvature = design.T * (weight * mean * (1 - mean)) @ design + np.eye(len(coefficients))
        gradients = design.T * (weight * (share - mean))
        step = np.linalg.solve(curvature, gradients.sum(1) - coefficients)
        hopeless = not taken and step @ curvature @ step < wanted / 3 * (first - floor)
        if hopeless or np.abs(step).max() < 1e-3:
            break
        while (tried := loss(coefficients + step)) > least:
            step /= 2
        coefficients, least = coefficients + step, tried

    by_unit = np.array([np.bincount(group, gradient) for gradient in gradients])
    chance = np.trace(np.linalg.solve(curvature, by_unit @ by_unit.T))
    removed = first - least
    return Correction(
        coefficients[0] - centre @ coefficients[1:],
        coefficients[1:],
        evidence=removed / (chance + EDGE),
        gain=(removed - chance) / (first - floor + EDGE),
    )
