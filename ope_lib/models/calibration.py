"""Blend and sharpen several forecasts of the logged action, to suit held-out rows best."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ope_lib.arrays import Floats, Ints

LOG_SHARPNESS = (-2.0, 2.0)
FEWEST_TO_DROP = 5_000


def calibrate(
    logs: list[Floats], label: Ints, share: Floats, fixed: Floats
) -> tuple[Floats, Floats]:
    """A sharpness for each classifier to keep, and a weight for each forecast. Every row of the log
    pays for each, and the last are the dearest, so those go if many rows show no gain in them."""
    best, sharpness, weight = _calibrate(logs, label, share, fixed)
    while len(sharpness) > 1 and len(label) >= FEWEST_TO_DROP:
        likelihood, *fewer = _calibrate(logs[: len(sharpness) - 1], label, share, fixed)
        if likelihood < best - 1:
            break
        sharpness, weight = fewer
    return sharpness, weight


def _calibrate(
    logs: list[Floats], label: Ints, share: Floats, fixed: Floats
) -> tuple[float, Floats, Floats]:
    """The log likelihood, a sharpness for each classifier, and a weight for each forecast.

    `logs` holds each classifier's log probabilities, rows × classes. The logged action has the
    class `label`, and takes `share` of that class. `fixed` is forecasts × rows: its probability by
    forecasts that need no sharpening. Each forecast is credited with one row, so none drops to 0.
    """
    count, row = len(logs), np.arange(len(label))
    by_class = [log.T.copy() for log in logs]  # numpy is slow along short rows

    def loss(parameters: Floats) -> tuple[float, Floats]:
        log_sharpness, weight = parameters[:count], softmax(parameters[count:])
        chance = np.vstack([np.empty((count, len(row))), fixed])
        slope = np.empty((count, len(row)))
        for i, log in enumerate(by_class):
            score = np.exp(log_sharpness[i]) * log
            probability = softmax(score, axis=0)
            chance[i] = share * probability[label, row]
            slope[i] = score[label, row] - (probability * score).sum(0)
        blended = weight @ chance
        credit = weight[:, None] * chance / blended
        credits = credit.sum(1) + 1
        value = log_sharpness @ log_sharpness / 2 - np.log(blended).sum() - np.log(weight).sum()
        by_sharpness = log_sharpness - (credit[:count] * slope).sum(1)
        return value, np.append(by_sharpness, weight * credits.sum() - credits)

    bounds = [LOG_SHARPNESS] * count + [(-20.0, 20.0)] * (count + len(fixed))
    best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-7)
    log_sharpness, weight = best.x[:count], softmax(best.x[count:])
    prior = np.log(weight).sum() - log_sharpness @ log_sharpness / 2
    return -best.fun - prior, np.exp(log_sharpness), weight
