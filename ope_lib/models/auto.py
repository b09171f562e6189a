"""The default reward model: additive, then boosted trees if they explain what it left."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ope_lib.models.additive import fit_additive
from ope_lib.models.evidence import has_structure
from ope_lib.models.examples import Examples, Features, RewardModel
from ope_lib.models.parts import Constant, Product, Rescaled, Sum, is_binary, predict_logged
from ope_lib.models.rows import relative_weights, sample_for_screening

MANY_ZEROS = 0.3  # the share of zero rewards from which whether and how much are modelled apart
FEWEST_ROWS_TO_BOOST = 500


def fit_linear(examples: Examples) -> RewardModel:
    return _fit_smooth(examples, curved=False)


def fit_auto(examples: Examples, seed: int) -> RewardModel:
    smooth = _fit_smooth(examples, curved=True)
    if len(examples.reward) < FEWEST_ROWS_TO_BOOST or not _leaves_structure(smooth, examples):
        return smooth
    from ope_lib.models.boosting import boost_residuals

    residuals = replace(examples, reward=examples.reward - predict_logged(smooth, examples))
    trees = boost_residuals(residuals, seed)
    return smooth if trees is None else Sum(smooth, trees)


def _fit_smooth(examples: Examples, curved: bool) -> RewardModel:
    reward = examples.reward
    if np.ptp(reward) == 0:
        return Constant(float(reward[0]))
    if is_binary(reward):
        clicks = replace(examples, reward=(reward > reward.min()).astype(float))
        model = fit_additive(clicks, logistic=True, curved=curved)
        return Rescaled(model, reward.min(), np.ptp(reward))
    paid = reward != 0
    if 1 - paid.mean() >= MANY_ZEROS:
        chance = _fit_smooth(replace(examples, reward=paid.astype(float)), curved)
        return Product(chance, _fit_smooth(examples.where(paid), curved))
    centre, spread = reward.mean(), reward.std()
    standard = replace(examples, reward=(reward - centre) / spread)
    return Rescaled(fit_additive(standard, logistic=False, curved=curved), centre, spread)


def _leaves_structure(model: RewardModel, examples: Examples) -> bool:
    """Testing first saves the time that trees take, and that of importing scikit-learn."""
    sample = sample_for_screening(examples)
    residual = relative_weights(sample) * (sample.reward - predict_logged(model, sample))
    columns = [sample.context.values, sample.actions.values[sample.action], sample.pair]
    levels = (*sample.context.levels, *sample.actions.levels, *[0] * sample.pair.shape[1])
    return has_structure(Features(np.hstack(columns), levels), sample.action, residual)
