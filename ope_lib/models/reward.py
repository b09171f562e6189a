"""Fit the reward model that a study asks for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError, suggest
from ope_lib.models.examples import Examples, RewardModel

NAMES = ("auto", "linear", "boosting")


@dataclass(frozen=True)
class Constant:
    value: float

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        return np.full((len(context), actions.shape[1]), self.value)


def check_reward_model(choice: Any) -> None:
    if isinstance(choice, str) and choice not in NAMES:
        raise DataError(f"There is no reward model {choice!r}. {suggest(choice, NAMES)}")


def fit_reward_model(choice: Any, examples: Examples, seed: int) -> RewardModel:
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import Ridge

    from ope_lib.models.estimator import fit_plain

    if len(np.unique(examples.reward)) < 2:
        return Constant(float(examples.reward[:1].sum()))
    if isinstance(choice, str):
        choice = HistGradientBoostingRegressor() if choice == "boosting" else Ridge(10)
    return fit_plain(choice, replace(examples), seed)
