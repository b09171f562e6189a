"""The built-in reward models behind scikit-learn's interface."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import validation

from ope_lib.arrays import Floats
from ope_lib.errors import DataError, suggest
from ope_lib.log.labels import Labels, in_order
from ope_lib.log.table import Batch
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import Examples, Features
from ope_lib.models.reward import fit_reward_model


class RewardRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts a reward from features and the `action` column; in an array, that is a number."""

    def __init__(self, action: str | int = "action", model: str = "auto", random_state: int = 0):
        self.action, self.model, self.random_state = action, model, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        batch, action = self._read(X, reset=True)
        reward = validation.check_array(validation.column_or_1d(y, warn=True), ensure_2d=False)
        validation.check_consistent_length(batch.rows, reward, groups)
        if (action.codes < 0).any():
            raise DataError(f"Column {self.action!r} has an empty cell. Give each row its action.")
        self.actions_ = in_order(action.names)
        self.encoder_ = Encoder.learn([batch], list(batch.frame.columns.drop(self.action)))
        examples = Examples(
            self.encoder_.features([batch]),
            Features.of_numbers(np.empty((len(self.actions_) + 1, 0))),  # the last is any new one
            action.codes_in(self.actions_),
            np.empty((len(batch), 0)),
            reward.astype(float),
            batch.rows if groups is None else pd.Series(groups).factorize(use_na_sentinel=False)[0],
            validation._check_sample_weight(sample_weight, reward, ensure_non_negative=True),
        )
        self.model_ = fit_reward_model(self.model, examples, self.random_state)
        return self

    def predict(self, X: Any) -> Floats:
        validation.check_is_fitted(self)
        batch, action = self._read(X, reset=False)
        codes = action.codes_in(self.actions_) % (len(self.actions_) + 1)
        return self.model_.predict(self.encoder_.values(batch), codes[:, None])[:, 0]

    def _read(self, X: Any, reset: bool) -> tuple[Batch, Labels]:
        named = isinstance(X, pd.DataFrame)
        frame = pd.DataFrame(validation.validate_data(self, X, reset=reset, skip_check_array=named))
        if self.action not in frame:
            hint = suggest(str(self.action), map(str, frame.columns))
            raise DataError(f"There is no column {self.action!r} for the action. {hint}")
        return Batch(frame, np.arange(len(frame))), Labels.of(frame[self.action])
