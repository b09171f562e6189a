"""Any scikit-learn estimator as a reward model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError, listing
from ope_lib.models.composite import Rescaled, average, is_binary
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.fast_prediction.linear import fast_linear, is_linear
from ope_lib.models.preprocessing import Layout, is_trees, lay_out
from ope_lib.models.subsampling import in_batches, relative_weights, thinned
from ope_lib.redact import private

FEW_EXAMPLES = 20  # with fewer of a kind, an estimator that refuses them is not at fault
CELLS_WORTH_COMPILING = 400_000  # examples × actions; below, compiling costs more than it saves
CHECKED_CELLS = 2_000


@dataclass(frozen=True)
class PlainModel:
    """Scores each cell through the estimator's own `predict` or `predict_proba`."""

    estimator: Any
    layout: Layout
    columns: int  # values stored per row of the table

    @classmethod
    def of(cls, estimator: Any, layout: Layout, table: Any) -> PlainModel:
        return cls(estimator, layout, 1 + table.size // table.shape[0])

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        return in_batches(self._predict, context, actions, pair, actions.shape[1] * self.columns)

    def _predict(self, context: Floats, actions: Ints, pair: Floats | None) -> Floats:
        table = self.layout.cells(context, actions, pair)
        try:
            if is_classifier(self.estimator):
                predicted = self.estimator.predict_proba(table)[:, 1]
            else:
                predicted = self.estimator.predict(table)
        except ValueError as error:  # such as a label that its fold lacked
            raise failure(f"reward model {type(self.estimator).__name__}", table, error) from None
        return np.asarray(predicted, dtype=float).reshape(len(context), -1)


def check_estimator(choice: Any, role: str) -> None:
    if isinstance(choice, type):
        raise DataError(
            f"The {role} is the class {choice.__name__}. Give an instance: {choice.__name__}()."
        )
    name = type(choice).__name__
    if not all(
        hasattr(choice, part) for part in ("fit", "predict", "get_params", "__sklearn_tags__")
    ):
        raise DataError(
            f"The {role} is of type {name}. Give 'auto', 'linear', 'boosting', or a scikit-learn "
            "estimator: one that derives from BaseEstimator and has fit and predict."
        )
    if is_classifier(choice) and not hasattr(choice, "predict_proba"):
        raise DataError(
            f"The {role} {name} gives no probabilities. Use a classifier that has predict_proba, "
            "or wrap this one in CalibratedClassifierCV."
        )


def fit_estimator(choice: Any, examples: Examples, seed: int) -> RewardModel:
    estimator, reward = seeded_copy(choice, seed), examples.reward
    name = type(choice).__name__
    if is_classifier(estimator) and not is_binary(reward):
        shown = ", ".join(f"{value:g}" for value in np.unique(reward)[:3])
        raise DataError(
            f"The reward model {name} is a classifier, but the reward has more than two values "
            f"(such as {shown}). Use a regressor, or 'auto'."
        )
    weights = (
        {} if examples.weight is None else {_weight_keyword(choice): relative_weights(examples)}
    )
    target = (reward > reward.min()).astype(int) if is_classifier(estimator) else reward
    layout, table = lay_out(estimator, examples)
    try:
        estimator.fit(table, target, **weights)
        model = fastest(PlainModel.of(estimator, layout, table), examples)
    except ValueError as error:
        if min((reward > reward.min()).sum(), (reward < reward.max()).sum()) < FEW_EXAMPLES:
            return average(examples)
        raise failure(f"reward model {name}", table, error) from None
    return Rescaled(model, reward.min(), np.ptp(reward)) if is_classifier(estimator) else model


def failure(model: str, table: Any, error: Exception) -> DataError:
    unnamed = f"{table.shape[1]} unnamed numeric columns"
    columns = f"the columns {listing(table.columns)}" if hasattr(table, "columns") else unnamed
    return DataError(
        f"The {model} failed on a table of {columns}. Change its settings, or use 'auto'. "
        f"It said: {private(error, 400)}"
    )


def fastest(plain: PlainModel, examples: Examples) -> RewardModel:
    """A faster way to the same predictions, if there is one and it agrees on a sample."""
    actions = np.arange(len(examples.actions.values))
    actions = actions[None, thinned(len(actions), CHECKED_CELLS // 8)]
    rows = thinned(len(examples.reward), CHECKED_CELLS // actions.size)
    context = examples.context.values[rows]
    expected = plain.predict(context, actions, examples.pair[rows, None].repeat(actions.size, 1))
    fast = _fast_path(plain, examples)
    if fast is None:
        return plain
    # XGBoost adds up its trees in single precision.
    tolerance = 1e-5 * np.abs(expected).max()
    return fast if np.abs(fast.predict(context, actions) - expected).max() <= tolerance else plain


def seeded_copy(choice: Any, seed: int) -> Any:
    estimator = clone(choice)
    settings = estimator.get_params()
    unset = [
        n for n, v in settings.items() if n.rpartition("__")[2] == "random_state" and v is None
    ]
    estimator.set_params(**dict.fromkeys(unset, seed))
    if is_trees(estimator) and "n_jobs" in settings:
        # Folds already run side by side, and threads would add up in a varying order.
        estimator.set_params(n_jobs=1)
    return estimator


def _fast_path(plain: PlainModel, examples: Examples) -> RewardModel | None:
    if examples.pair.shape[1]:
        return None
    if is_linear(plain.estimator):
        width = len(examples.context.levels)
        return fast_linear(plain.estimator, plain.layout, plain.columns, width)
    cells = len(examples.reward) * len(examples.actions.values)
    if not is_trees(plain.estimator) or cells < CELLS_WORTH_COMPILING:
        return None
    from ope_lib.models.fast_prediction.trees import fast_trees

    return fast_trees(plain, plain.estimator, plain.layout, examples.context)


def _weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise DataError(
            f"This study weighs its rows, but the reward model {type(estimator).__name__} takes "
            "no sample_weight. Use an estimator that does, or 'auto'."
        )
    return "sample_weight"
