"""Sources that compute: a fitted classifier, or a function of a batch of rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.errors import DataError, listing
from ope_lib.log.decisions import Decisions
from ope_lib.log.kinds import Clock, Kinds
from ope_lib.log.labels import Labels
from ope_lib.log.table import Table
from ope_lib.log.times import time_format
from ope_lib.policies.source import ActionValues, Source, action_names
from ope_lib.redact import private
from ope_lib.study import Study, describe


@dataclass(eq=False)
class Computed(Source):
    function: Callable[[pd.DataFrame], Any]
    name: str
    columns: Sequence[str]
    schema: Kinds
    indexed: bool  # the log has an index of its own; other rows go by their numbers
    width = 100

    def choose(self, decisions: Decisions) -> ActionValues:
        frame = self.schema.frame(decisions.batch, self.columns)
        answer = self._aligned(frame if self.indexed else frame.set_axis(decisions.batch.rows))
        if np.ndim(answer) == 1:
            cells = pd.Series(answer, name=f"{self.name}'s answer")
            if cells.dtype == object and any(isinstance(cell, Mapping) for cell in cells):
                return _listed(cells).blank_where_closed(decisions)
            return ActionValues.single(Labels.of(cells))
        table = pd.DataFrame(answer)
        values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        names = action_names(table.columns.to_numpy(), self.name)
        return ActionValues.dense(names, values).blank_where_closed(decisions)

    def _aligned(self, frame: pd.DataFrame) -> Any:
        """A pandas answer may be labelled like the rows, or be numbered afresh in their order."""
        answer = self._answer(frame)
        if not isinstance(answer, pd.Series | pd.DataFrame) or answer.index.equals(frame.index):
            return answer
        fresh = answer.index.equals(pd.RangeIndex(len(frame)))
        if not frame.index.is_unique:
            return answer if fresh else self._aligned(frame.reset_index(drop=True))
        if not frame.index.isin(answer.index).all():
            return answer
        # Shuffled rows leave open which it is. For sorted ones, the two are the same.
        return (self._answer(frame.sort_index()) if fresh else answer).loc[frame.index]

    def _answer(self, frame: pd.DataFrame) -> Any:
        try:
            answer = self.function(frame.copy(deep=False))
            if isinstance(answer, Mapping):  # by action: a number, or one for each row
                constant = not any(map(np.ndim, answer.values()))
                answer = pd.DataFrame(dict(answer), frame.index if constant else None)
            shape = np.shape(answer)
        except (Exception, SystemExit) as error:
            raise DataError(
                f"{self.name} raised {type(error).__name__}: {private(error, 400)}"
            ) from error
        if len(shape) not in (1, 2) or shape[0] != len(frame):
            raise DataError(
                f"{self.name} was given {len(frame):,} rows and returned the shape {shape}. "
                "Return an action for each row, or rows × actions."
            )
        return answer


def _listed(cells: pd.Series) -> ActionValues:
    """From a dict of actions and their values for each row. Any other cell lists no action."""
    dicts = [cell if isinstance(cell, Mapping) else {} for cell in cells]
    rows = np.repeat(np.arange(len(dicts)), list(map(len, dicts)))
    actions = Labels.of(pd.Series([action for row in dicts for action in row], dtype=object))
    given = pd.Series([value for row in dicts for value in row.values()], dtype=object)
    values = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    listed = ActionValues.listed(rows, actions, values, len(dicts))
    if len(pd.unique(rows * (len(actions.names) + 1) + actions.codes)) < len(rows):
        return ActionValues.summed([(listed, np.ones(len(dicts)))])  # as for the keys 1 and "1"
    return replace(listed, matches=None)


def from_function(function: Callable[[pd.DataFrame], Any], log: Table, study: Study) -> Source:
    """The function sees every column but those that follow the decision."""
    columns = [column for column in log.columns if column not in study.outcomes]
    name = f"The function {describe(function)}"
    return Computed(function, name, columns, _schema(log, columns, study), log.index is not None)


def from_classifier(model: Any, log: Table, study: Study) -> Source:
    """A classifier plays its predicted probabilities or, if it has none, its prediction."""
    names = [str(name) for name in getattr(model, "feature_names_in_", [])]
    columns = [log.require(name) for name in names] or study.features
    if not columns:
        raise DataError(
            "The classifier was fitted without column names. Name its columns, in its order, "
            "with --features."
        )
    if later := study.outcomes.intersection(columns):
        raise DataError(
            f"The classifier reads {listing(sorted(later))}, which follows the decision. Give one "
            "that predicts the action. A model of the reward can give scores, for greedy:."
        )

    def predict(frame: pd.DataFrame) -> Any:
        table = frame.set_axis(names, axis=1) if names else frame.to_numpy()
        if not hasattr(model, "predict_proba"):
            return model.predict(table)
        return pd.DataFrame(model.predict_proba(table), frame.index, model.classes_)

    schema = _schema(log, columns, study)
    return Computed(predict, "The classifier", columns, schema, log.index is not None)


def _schema(log: Table, columns: Sequence[str], study: Study) -> Kinds:
    if log.typed or study.time is None or study.time not in columns:
        return Kinds.of_table(log, columns)
    clock = Clock(study.time, time_format(log, study.time, study), study.timezone)
    return Kinds.of_table(log, columns, clock)
