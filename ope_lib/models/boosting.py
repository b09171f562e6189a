"""Gradient-boosted trees that stop growing when held-out units no longer gain."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from ope_lib.arrays import Bools
from ope_lib.models.estimator import PlainModel, fastest
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.parts import Rescaled, average, is_binary
from ope_lib.models.rows import held_out, relative_weights, sample_for_trees
from ope_lib.models.tables import with_codes

ROWS_PER_LEAF = 400  # trees get more leaves as the log grows
LEAVES = (6, 31)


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
    sample = sample_for_trees(examples)
    return boost(sample, held_out(sample.group, seed), seed)


def boost(examples: Examples, held: Bools, seed: int) -> RewardModel:
    """Trees fitted on the rows that are not held, and stopped by the rows that are."""
    reward = examples.reward
    if not held.any() or np.ptp(reward[~held]) == 0:
        return average(examples)
    classify = is_binary(reward)
    offset, factor = (reward.min(), np.ptp(reward)) if classify else (reward.mean(), reward.std())
    scaled = replace(examples, reward=(reward - offset) / factor)
    plain = _fit_trees(scaled.where(~held), scaled.where(held), classify, seed)
    return Rescaled(fastest(plain, examples), offset, factor)


def _fit_trees(fitted: Examples, check: Examples, classify: bool, seed: int) -> PlainModel:
    training = with_codes(fitted, takes_gaps=True)
    table = training.layout.cells(check.context.values, check.action[:, None], check.pair)
    weights = {}
    if fitted.weight is not None:
        weights["sample_weight"] = relative_weights(fitted)
        weights["sample_weight_val"] = relative_weights(check)
    trees = booster(classify, len(fitted.reward), training.levels, seed)
    trees.fit(training.table, fitted.reward, X_val=table, y_val=check.reward, **weights)
    return PlainModel.of(trees, training)
