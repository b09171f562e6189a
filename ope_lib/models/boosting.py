"""Gradient-boosted trees that stop growing when held-out units no longer gain."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from ope_lib.arrays import Bools
from ope_lib.models.composite import Rescaled, average, is_binary
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.preprocessing import lay_out
from ope_lib.models.sklearn_adapter import PlainModel, fastest
from ope_lib.models.subsampling import held_out, relative_weights, sample_for_trees

ROWS_PER_LEAF = 400  # trees get more leaves as the log grows
LEAVES = (6, 31)


def booster(classify: bool, rows: int, seed: int) -> Any:
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    return kind(
        learning_rate=0.15,
        max_iter=200,
        max_leaf_nodes=int(np.clip(rows // ROWS_PER_LEAF, *LEAVES)),
        l2_regularization=5.0,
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
    fitted, check = scaled.where(~held), scaled.where(held)
    trees = booster(classify, len(fitted.reward), seed)
    layout, table = lay_out(trees, fitted)
    held_table = layout.cells(check.context.values, check.action[:, None], check.pair)
    weights = {}
    if fitted.weight is not None:
        weights["sample_weight"] = relative_weights(fitted)
        weights["sample_weight_val"] = relative_weights(check)
    trees.fit(table, fitted.reward, X_val=held_table, y_val=check.reward, **weights)
    return Rescaled(fastest(PlainModel.of(trees, layout, table), examples), offset, factor)
