"""Fit the reward model that a study asks for."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ope_lib.errors import DataError, suggest
from ope_lib.models.additive.links import fit_smooth
from ope_lib.models.composite import Composite, Constant, bounded
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.stack.stacking import fit_stack

NAMES = ("auto", "linear", "boosting")


def check_choice(choice: Any, role: str) -> None:
    if not isinstance(choice, str):
        from ope_lib.models.sklearn_adapter import check_estimator

        check_estimator(choice, role)
    elif choice not in NAMES:
        raise DataError(f"There is no {role} {choice!r}. {suggest(choice, NAMES)}")


def fit_reward_model(choice: Any, examples: Examples, seed: int) -> RewardModel:
    """`choice` is one of NAMES, or a scikit-learn estimator, which is left as it was."""
    check_choice(choice, "reward model")
    if examples.weight is not None and not examples.weight.all():
        examples = examples.where(examples.weight > 0)
    reward = examples.reward
    if not len(reward):
        return Constant(0.0)
    if np.ptp(reward) == 0:
        return Constant(float(reward[0]))
    if choice == "auto":
        return fit_stack(examples, seed).model
    if isinstance(choice, str):
        model = _fit_named(choice, examples.without_idle_features(), seed)
        return bounded(model, reward.min(), reward.max())
    from ope_lib.models.sklearn_adapter import fit_estimator

    finite = partial(np.nan_to_num, **dict.fromkeys(["nan", "posinf", "neginf"], reward.mean()))
    return Composite(finite, [fit_estimator(choice, examples, seed)])


def _fit_named(name: str, examples: Examples, seed: int) -> RewardModel:
    if name == "linear":
        return fit_smooth(examples, curved=False)
    from ope_lib.models.boosting import fit_boosting

    return fit_boosting(examples, seed)
