"""Sources that are a rule, columns of the log, or an array in the log's order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.errors import DataError
from ope_lib.log.decisions import Decisions
from ope_lib.log.labels import Labels
from ope_lib.log.lists import Lists
from ope_lib.log.numbers import to_numbers
from ope_lib.log.table import Cells
from ope_lib.policies.source import ActionValues, Source


class Uniform(Source):
    columns = ()
    explores = always_valid = True

    def choose(self, decisions: Decisions) -> ActionValues:
        if (lists := decisions.eligible) is not None:
            return ActionValues(lists, 1 / lists.sizes[lists.rows])
        actions, nothing = decisions.schema.open_actions, np.empty(0, np.int64)
        lists = Lists(nothing, actions[:0], nothing, len(decisions))
        even = np.full(len(decisions), 1 / len(actions))
        return ActionValues(lists, np.empty(0), even=even, among=actions)


@dataclass(eq=False)
class Fixed(Source):
    """The same for every row."""

    actions: pd.Index
    values: Floats
    table: Cells | None = None
    columns = ()

    def __post_init__(self) -> None:
        self.width = len(self.actions)

    def choose(self, decisions: Decisions) -> ActionValues:
        return ActionValues.dense(self.actions, np.tile(self.values, (len(decisions), 1)))


@dataclass
class ChosenColumn(Source):
    columns: Sequence[str]

    def choose(self, decisions: Decisions) -> ActionValues:
        return ActionValues.single(Labels.of(decisions.column(self.columns[0])))

    def amounts(self, decisions: Decisions) -> Floats:
        return decisions.batch.numbers(self.columns[0])


@dataclass
class LoggedProbability(Source):
    columns: Sequence[str]
    logged_only = True

    def choose(self, decisions: Decisions) -> ActionValues:
        return ActionValues.single(decisions.action, decisions.batch.numbers(self.columns[0]))


@dataclass(eq=False)
class WideColumns(Source):
    columns: Sequence[str]
    actions: pd.Index
    lists_every_action = True

    def choose(self, decisions: Decisions) -> ActionValues:
        values = decisions.batch.matrix(self.columns)
        return ActionValues.dense(self.actions, values).blank_where_closed(decisions)


@dataclass(eq=False)
class ChosenArray(Source):
    chosen: pd.Series
    columns = ()

    def choose(self, decisions: Decisions) -> ActionValues:
        return ActionValues.single(Labels.of(self.chosen.iloc[decisions.batch.rows]))

    def amounts(self, decisions: Decisions) -> Floats:
        return to_numbers(self.chosen.iloc[decisions.batch.rows], None)


@dataclass(eq=False)
class WideArray(Source):
    """Rows × actions, or obp's rows × actions × positions."""

    values: np.ndarray
    actions: pd.Index
    columns: Sequence[str] = ()  # the position column, for three dimensions
    lists_every_action = True

    def choose(self, decisions: Decisions) -> ActionValues:
        rows = decisions.batch.rows
        if self.values.ndim == 3:
            values = self.values[rows, :, self._positions(decisions)]
        elif rows[-1] - rows[0] + 1 == len(rows):
            values = self.values[rows[0] : rows[-1] + 1]  # a view: the array is not copied
        else:
            values = self.values[rows]
        floats: Floats = values.astype(float, copy=False)
        return ActionValues.dense(self.actions, floats).blank_where_closed(decisions)

    def _positions(self, decisions: Decisions) -> np.ndarray:
        (column,), count = self.columns, self.values.shape[2]
        positions = decisions.batch.numbers(column)
        known = np.isin(positions, np.arange(count))
        if not known.all():
            raise DataError(
                f"The array has the positions 0 to {count - 1}, but column {column!r} holds "
                f"{decisions.cell(column, int(known.argmin()))}. If the log counts from 1, "
                "subtract 1 from it."
            )
        return positions.astype(np.int64)
