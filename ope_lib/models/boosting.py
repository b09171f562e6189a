"""Gradient-boosted trees that stop growing when held-out units no longer gain."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from ope_lib.arrays import Bools
from ope_lib.models.estimator import PlainModel, fastest
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.parts import Constant, Rescaled, is_binary, predict_logged
from ope_lib.models.rows import held_out, relative_weights
from ope_lib.models.tables import with_codes

ROWS_PER_LEAF = 400  # trees get more leaves as the log grows
LEAVES = (6, 31)
SMALLEST_GAIN = 0.002  # in the share of squared error that trees on residuals must remove


def booster(classify: bool, rows: int, levels: tuple[int, ...], seed: int) -> Any:
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    return kind(
        learning_rate=0.15,
        max_iter=200,
        max_leaf_nodes=int(np.clip(rows // ROWS_PER_LEAF, *LEAVES)),
        l2_regularization=5.0,
        categorical_features=np.greater(levels, 0),
        early_stopping=True,
        n_iter_no_change=8,
        random_state=seed,
    )


def fit_boosting(examples: Examples, seed: int) -> RewardModel:
    reward, held = examples.reward, held_out(examples.group, seed)
    if not held.any() or np.ptp(reward[~held]) == 0:
        return Constant(float(np.average(reward, weights=examples.weight)))
    classify = is_binary(reward)
    offset, factor = (reward.min(), np.ptp(reward)) if classify else (reward.mean(), reward.std())
    plain = _boost(replace(examples, reward=(reward - offset) / factor), held, classify, seed)
    return Rescaled(fastest(plain, examples), offset, factor)


def boost_residuals(residuals: Examples, seed: int) -> RewardModel | None:
    """Trees scaled to suit held-out units best, or None if they do not help there."""
    held, spread = held_out(residuals.group, seed), residuals.reward.std()
    if not held.any():
        return None
    plain = _boost(replace(residuals, reward=residuals.reward / spread), held, False, seed)
    check = residuals.where(held)
    root = np.sqrt(relative_weights(check))
    wanted, found = root * check.reward, root * predict_logged(plain, check)
    agreement, size = wanted @ found, found @ found
    if agreement <= np.sqrt(SMALLEST_GAIN * size * (wanted @ wanted)):
        return None
    return Rescaled(fastest(plain, residuals), 0.0, min(agreement / size, 1.5 * spread))


def _boost(examples: Examples, held: Bools, classify: bool, seed: int) -> PlainModel:
    fitted, check = examples.where(~held), examples.where(held)
    training = with_codes(fitted, takes_gaps=True)
    table = training.layout.cells(check.context.values, check.action[:, None], check.pair)
    weights = {}
    if examples.weight is not None:
        weights = {
            "sample_weight": relative_weights(fitted),
            "sample_weight_val": relative_weights(check),
        }
    trees = booster(classify, len(fitted.reward), training.levels, seed)
    trees.fit(training.table, fitted.reward, X_val=table, y_val=check.reward, **weights)
    return PlainModel.of(trees, training)
