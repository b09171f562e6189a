"""What a candidate would do on a batch, in one shape whatever it came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import DataError
from ope_lib.kernels import one_from_each_row, sums_and_signs
from ope_lib.lazy import lazy
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.labels import Labels, in_order, label_names
from ope_lib.log.lists import Lists
from ope_lib.log.numbers import to_numbers
from ope_lib.log.table import Cells, Job

Opening = tuple[list[str], int, str]  # of a log: some columns, a number of rows, and their digest


@dataclass(frozen=True, eq=False)
class ActionValues:
    """A value, usually a probability, for some actions in each row.

    A dense candidate's rows share their actions. A sparse one's rows each list their own. What a
    row spreads evenly over all open actions is one number, which adds to any that it lists.
    """

    actions: Labels  # 1 × m, or Lists
    values: Floats  # rows × m, or one for each entry of the lists
    matches: Ints | None = None  # how many entries a joined table had for each row
    even: Floats | None = None  # in each row, for each of `among`
    among: pd.Index = field(default_factory=lambda: pd.Index([], dtype="str"))

    @classmethod
    def dense(cls, names: pd.Index, values: Floats) -> ActionValues:
        return cls(Labels(np.arange(len(names))[None], names), values)

    @classmethod
    def single(cls, chosen: Labels, probability: Floats | None = None) -> ActionValues:
        values = np.where(chosen.codes < 0, np.nan, 1.0 if probability is None else probability)
        return cls(Lists(chosen.codes, chosen.names, np.arange(len(values)), len(values)), values)

    @classmethod
    def listed(cls, rows: Ints, actions: Labels, values: Floats, height: int) -> ActionValues:
        """From entries whose row numbers ascend. One that names no action has no value."""
        lists = Lists(actions.codes, actions.names, rows, height)
        return cls(lists, np.where(actions.codes < 0, np.nan, values), np.minimum(lists.sizes, 1))

    @classmethod
    def summed(cls, parts: Sequence[tuple[ActionValues, Floats]]) -> ActionValues:
        """Each part times its share of each row. A row then lists an action only once."""
        names = in_order(set().union(*(part.actions.names.tolist() for part, _ in parts)))
        height = len(parts[0][1])
        total = csr_array((height, len(names) + 1))
        for part, share in parts:
            entries = part.values * share[part.rows], part.rows, part.actions.codes_in(names) + 1
            values, *cells = (each.ravel() for each in np.broadcast_arrays(*entries))
            total += csr_array((values, cells), total.shape)
        rows = np.arange(height).repeat(np.diff(total.indptr))
        evens = [part.even * share for part, share in parts if part.even is not None]
        return cls(
            Lists(total.indices.astype(np.int64) - 1, names, rows, height),
            total.data,
            even=np.sum(evens, 0) if evens else None,
            among=max((part.among for part, _ in parts), key=len),
        )

    @property
    def lists(self) -> Lists | None:
        return self.actions if isinstance(self.actions, Lists) else None

    @property
    def rows(self) -> Ints:
        """The row of each value, in a shape that broadcasts."""
        return self.lists.rows if self.lists else np.arange(len(self.values))[:, None]

    def total(self, values: Floats | Bools) -> Floats:
        """In each row, of numbers that are laid out as the values are."""
        return self.lists.total(values) if self.lists else np.asarray(values.sum(1), float)

    def largest(self, values: Floats) -> Floats:
        if not self.lists:
            return np.asarray(values.max(1))
        largest = np.full(self.lists.height, -np.inf)
        with np.errstate(invalid="ignore"):
            np.maximum.at(largest, self.lists.rows, values)
        return largest

    def padded(self, codes: Ints, rows: Ints | slice, filler: int = 0) -> tuple[Ints, Floats]:
        """Some rows' actions, as `codes` has them, and their values: each as a rectangle."""
        if not self.lists:
            return codes, self.values[rows]
        return self.lists.padded(codes, rows, filler), self.lists.padded(self.values, rows)

    @lazy
    def _summary(self) -> tuple[Floats, bool]:
        if not self.lists:
            return sums_and_signs(self.values)
        return self.total(self.values), bool((self.values >= 0).all())

    @property
    def sums(self) -> Floats:
        return self._summary[0] + (0 if self.even is None else self.even * len(self.among))

    @property
    def nonnegative(self) -> bool:
        return self._summary[1]

    def of(self, action: Labels) -> Floats:
        """The value of one action in each row; 0 where the row does not list it."""
        wanted = action.codes_in(self.actions.names)
        if self.lists:
            found = self.total(np.where(self.actions.codes == wanted[self.rows], self.values, 0.0))
        else:
            found = one_from_each_row(self.values, wanted)
        return found + (0 if self.even is None else self.even * (action.codes_in(self.among) >= 0))

    def dot(self, worth: Callable[[pd.Index], Floats]) -> Floats:
        """Each row's sum of value × the worth of its action."""
        each = np.append(worth(self.actions.names), 0)[self.actions.codes]
        found = self.total(self.values * each)
        return found + (0 if self.even is None else self.even * worth(self.among).sum())

    def take(self, rows: Ints) -> ActionValues:
        actions, entries = self.lists.take(rows) if self.lists else (self.actions, rows)
        even = None if self.even is None else self.even[rows]
        return ActionValues(actions, self.values[entries], None, even, self.among)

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
        lists = action_values.lists
        if (lists.sizes.max() if lists else action_values.values.shape[1]) > 1:
            raise DataError("With continuous actions, give one amount for each row.")
        codes, values = action_values.padded(action_values.actions.codes, slice(None), -1)
        numbers = to_numbers(pd.Series(action_values.actions.names), decisions.batch.decimal)
        return np.where(values[:, 0] == 1, np.append(numbers, np.nan)[codes[:, 0]], np.nan)


def decisions_for(
    schema: Schema, job: Job, sources: Iterable[Source], columns: Iterable[str] = (), width: int = 0
) -> Iterator[Decisions]:
    """In batches that have the sources' columns, and are small enough for their answers."""
    sources = list(sources)
    width += sum(source.width for source in sources)
    return schema.decisions(job, [*columns, *(c for s in sources for c in s.columns)], width)


def action_names(headers: Iterable[object], owner: str) -> pd.Index:
    names = pd.Index(label_names(headers), dtype="str")
    if names.has_duplicates:
        twice = names[names.duplicated()][0]
        raise DataError(f"{owner} has two columns for the action {twice!r}. Drop one.")
    return names
