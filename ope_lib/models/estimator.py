"""Any scikit-learn estimator as a reward model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.models.examples import Examples
from ope_lib.models.rows import in_batches, relative_weights
from ope_lib.models.tables import Layout, Training, for_trees, with_indicators

TREE_MODULES = (
    "sklearn.ensemble._forest",
    "sklearn.ensemble._gb",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.tree",
    "lightgbm",
    "xgboost",
)


@dataclass(frozen=True)
class PlainModel:
    """Scores each cell through the estimator's own `predict` or `predict_proba`."""

    estimator: Any
    layout: Layout
    columns: int  # of the table, as stored

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        return in_batches(self._predict, context, actions, pair, actions.shape[1] * self.columns)

    def _predict(self, context: Floats, actions: Ints, pair: Floats | None) -> Floats:
        table = self.layout.cells(context, actions, pair)
        if is_classifier(self.estimator):
            predicted = self.estimator.predict_proba(table)[:, 1]
        else:
            predicted = self.estimator.predict(table)
        return np.asarray(predicted, dtype=float).reshape(len(context), -1)


def fit_plain(choice: Any, examples: Examples, seed: int) -> PlainModel:
    estimator = seeded_copy(choice, seed)
    training = _lay_out(estimator, examples)
    target = examples.reward.astype(int) if is_classifier(estimator) else examples.reward
    options = (
        {} if examples.weight is None else {weight_keyword(choice): relative_weights(examples)}
    )
    try:
        estimator.fit(training.table, target, **options)
    except ValueError as error:
        raise DataError(str(error)) from error
    return PlainModel(estimator, training.layout, -(-training.table.size // len(target)))


def seeded_copy(choice: Any, seed: int) -> Any:
    estimator = clone(choice)
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset, seed))


def weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise DataError("no weights")
    return "sample_weight"


def is_trees(estimator: Any) -> bool:
    return type(estimator).__module__.startswith(TREE_MODULES)


def _lay_out(estimator: Any, examples: Examples) -> Training:
    takes = get_tags(estimator).input_tags
    if not is_trees(estimator):
        return with_indicators(examples, not isinstance(estimator, Pipeline), takes.sparse)
    training = for_trees(examples, takes.allow_nan)
    if "categorical_features" in estimator.get_params():
        estimator.set_params(categorical_features=training.is_text)
    return training
