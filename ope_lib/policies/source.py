"""What a candidate would do on a batch, in one shape whatever it came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.kernels import one_from_each_row, sums_and_signs
from ope_lib.lazy import lazy
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.labels import Labels, label_names, pad
from ope_lib.log.numbers import to_numbers
from ope_lib.log.table import Cells, Job

Opening = tuple[list[str], int, str]  # of a log: some columns, a number of rows, and their digest


@dataclass(frozen=True, eq=False)
class ActionValues:
    """A value, usually a probability, for each of m actions in each row.

    A dense candidate's rows share their actions. A sparse one's rows each list their own,
    padded with the code -1 and the value 0.
    """

    actions: Labels  # rows × m, or 1 × m where shared
    values: Floats  # rows × m
    shared: bool
    matches: Ints | None = None  # how many entries a joined table had for each row

    @classmethod
    def dense(cls, names: pd.Index, values: Floats) -> ActionValues:
        return cls(Labels(np.arange(len(names))[None], names), values, shared=True)

    @classmethod
    def single(cls, chosen: Labels, probability: Floats | None = None) -> ActionValues:
        values = np.where(chosen.codes < 0, np.nan, 1.0 if probability is None else probability)
        return cls(Labels(chosen.codes[:, None], chosen.names), values[:, None], shared=False)

    @classmethod
    def listed(cls, rows: Ints, actions: Labels, values: Floats, height: int) -> ActionValues:
        """From entries whose row numbers ascend. One that names no action has no value."""
        codes = Labels(pad(rows, actions.codes, height, -1), actions.names)
        values = pad(rows, np.where(actions.codes < 0, np.nan, values), height, 0)
        return cls(codes, values, False, np.minimum(np.bincount(rows, minlength=height), 1))

    @lazy
    def _summary(self) -> tuple[Floats, bool]:
        return sums_and_signs(self.values)

    @property
    def sums(self) -> Floats:
        return self._summary[0]

    @property
    def nonnegative(self) -> bool:
        return self._summary[1]

    def of(self, action: Labels) -> Floats:
        """The value of one action in each row; 0 where the row does not list it."""
        wanted = action.codes_in(self.actions.names)
        if self.shared:
            return one_from_each_row(self.values, wanted)
        listed: Floats = np.where(self.actions.codes == wanted[:, None], self.values, 0.0).sum(1)
        return listed

    def take(self, rows: Ints) -> ActionValues:
        actions = (
            self.actions if self.shared else replace(self.actions, codes=self.actions.codes[rows])
        )
        return ActionValues(actions, self.values[rows], self.shared)

    def blank_where_closed(self, decisions: Decisions) -> ActionValues:
        """An empty cell is 0 where the action is not open to the row."""
        if decisions.eligible is None or not np.isnan(self.values).any():
            return self
        closed = np.isnan(self.values) & ~decisions.allows(self.actions)
        return replace(self, values=np.where(closed, 0.0, self.values))


class Source:
    """Gives ActionValues for any batch of decisions."""

    columns: Sequence[str]  # of the log, that it reads
    width = 1  # about how many values it holds per row
    keys: Sequence[str] = ()  # the columns that it is joined on
    table: Cells | None = None  # where its numbers are written, if outside the log
    lists_every_action = False  # so an action that it lacks may be a mismatch
    logged_only = False  # gives the probability of the logged action and of no other
    explores = False  # may pick any open action; the gate has yet to learn which those are
    always_valid = False  # so the gate has nothing to check
    learned_from: Opening | None = None
    trained_until: datetime | None = None  # so it is not judged on earlier rows

    def choose(self, decisions: Decisions) -> ActionValues:
        raise NotImplementedError

    def __call__(self, decisions: Decisions) -> ActionValues:
        return self.choose(decisions)

    def strays(self, foreign: list[str], known: set[str]) -> list[str]:
        """Those of its actions, among the ones that the log lacks, that may be no actions."""
        return []

    def amounts(self, decisions: Decisions) -> Floats:
        """Where actions are continuous: the one number that it gives for each row."""
        action_values = decisions.ask(self)
        if action_values.values.shape[1] != 1:
            raise DataError("With continuous actions, give one amount for each row.")
        numbers = to_numbers(pd.Series(action_values.actions.names), decisions.batch.decimal)
        chosen = np.append(numbers, np.nan)[action_values.actions.codes[:, 0]]
        return np.where(action_values.values[:, 0] == 1, chosen, np.nan)


def decisions_for(
    schema: Schema, job: Job, sources: Iterable[Source], columns: Iterable[str] = (), width: int = 0
) -> Iterator[Decisions]:
    """In batches that have the sources' columns, and are small enough for their answers."""
    sources = list(sources)
    width += sum(source.width for source in sources)
    listing = (s.explores and (s.width > 1 or not s.always_valid) for s in sources)  # not `uniform`
    if schema.study.eligible is None and any(listing):
        width += 4 * len(schema.open_actions)
    return schema.decisions(job, [*columns, *(c for s in sources for c in s.columns)], width)


def action_names(headers: Iterable[object], owner: str) -> pd.Index:
    names = pd.Index(label_names(headers), dtype="str")
    if names.has_duplicates:
        twice = names[names.duplicated()][0]
        raise DataError(f"{owner} has two columns for the action {twice!r}. Drop one.")
    return names
