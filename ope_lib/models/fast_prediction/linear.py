"""A linear model's score is a part from the context plus a part from the action."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from ope_lib.arrays import Floats, Ints
from ope_lib.models.additive.glm import sigmoid
from ope_lib.models.preprocessing import Layout
from ope_lib.models.subsampling import in_batches

SCALERS = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)


@dataclass(frozen=True)
class FastLinear:
    estimator: Any
    layout: Layout
    columns: int
    gain: Floats  # each action's score over that of action 0

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        first = _scores(self.estimator, self.layout, self.columns, context, np.array([[0]]))
        score = first + self.gain[actions]
        return sigmoid(score) if is_classifier(self.estimator) else score


def is_linear(estimator: Any) -> bool:
    *before, last = (
        [s for _, s in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    )
    return type(last).__module__.startswith("sklearn.linear_model") and all(
        type(step) in SCALERS for step in before
    )


def fast_linear(estimator: Any, layout: Layout, columns: int, context_width: int) -> FastLinear:
    # A row of gaps is filled with typical values, so no outlier can cost precision.
    typical = np.broadcast_to(np.nan, (len(layout.actions), context_width))
    score = _scores(estimator, layout, columns, typical, np.arange(len(typical))[:, None])[:, 0]
    return FastLinear(estimator, layout, columns, score - score[0])


def _scores(estimator: Any, layout: Layout, columns: int, context: Floats, actions: Ints) -> Floats:
    """The score of one action per row, before any link."""
    method = estimator.decision_function if is_classifier(estimator) else estimator.predict
    return in_batches(
        lambda *cells: method(layout.cells(*cells))[:, None], context, actions, None, columns
    )
