"""Fit additive models on the scale that suits the reward."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ope_lib.models.additive.design import fit_additive
from ope_lib.models.composite import (
    Composite,
    Constant,
    Rescaled,
    bounded,
    is_binary,
    predict_logged,
)
from ope_lib.models.examples import Examples, RewardModel

MANY_ZEROS = 0.3  # from this share of zero rewards, whether and how much are modelled apart
RARE, FEW_EVENTS, CONFIRMING_EVENTS = 0.05, 300, 4
SKEWED = 1.0  # a positive reward with more skewness may suit a log scale


def fit_smooth(examples: Examples, curved: bool) -> RewardModel:
    reward = examples.reward
    if np.ptp(reward) == 0:
        return Constant(float(reward[0]))
    if is_binary(reward):
        clicks = replace(examples, reward=(reward > reward.min()).astype(float))
        model = fit_additive(clicks, logistic=True, curved=curved)
        return Rescaled(_confirmed(model, clicks), reward.min(), np.ptp(reward))
    paid = reward != 0
    if 1 - paid.mean() >= MANY_ZEROS:
        chance = fit_smooth(replace(examples, reward=paid.astype(float)), curved)
        return Composite(np.multiply, [chance, fit_smooth(examples.where(paid), curved)])
    adding = _fit_sum(examples, curved)
    if reward.min() < 0 or np.mean(((reward - reward.mean()) / reward.std()) ** 3) < SKEWED:
        return adding
    return min(adding, _fit_product(examples, curved), key=lambda model: _error(model, examples))


def _confirmed(model: RewardModel, clicks: Examples) -> RewardModel:
    """With few events, a rare extreme of a feature can send the log odds far past the evidence.

    So no chance is predicted above one that several events have reached.
    """
    clicked = clicks.reward > 0
    if clicked.sum() > FEW_EVENTS or clicked.mean() > RARE:
        return model
    reached = np.sort(predict_logged(model, clicks.where(clicked)))[-CONFIRMING_EVENTS:]
    return bounded(model, 0.0, max(reached[0], clicked.mean()))


def _fit_sum(examples: Examples, curved: bool) -> RewardModel:
    centre, spread = examples.reward.mean(), examples.reward.std()
    standard = replace(examples, reward=(examples.reward - centre) / spread)
    return Rescaled(fit_additive(standard, logistic=False, curved=curved), centre, spread)


def _fit_product(examples: Examples, curved: bool) -> RewardModel:
    """Effects that multiply: fitted on the log scale, then scaled to the reward's mean."""
    reward = examples.reward
    logs = np.log(reward.clip(reward[reward > 0].min() / 2))
    on_logs = _fit_sum(replace(examples, reward=logs), curved)
    model = Composite(np.exp, [bounded(on_logs, logs.min(), logs.max())])
    means = np.average([reward, predict_logged(model, examples)], axis=1, weights=examples.weight)
    return Rescaled(model, 0.0, means[0] / means[1])


def _error(model: RewardModel, examples: Examples) -> float:
    """Poisson loss. Squared error would be decided by how well the few largest rewards fit."""
    reward = examples.reward
    mean = predict_logged(model, examples).clip(reward.mean() / 100)
    return float(np.average(mean - reward * np.log(mean), weights=examples.weight))
