"""A batch of the log, read as decisions. Each column is parsed when it is first wanted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints, Keys
from ope_lib.lazy import lazy
from ope_lib.limits import LARGEST
from ope_lib.log.found_unit import FoundUnit, wall_time
from ope_lib.log.join import Joined, spread
from ope_lib.log.kinds import NO_CLOCK, Clock
from ope_lib.log.labels import Labels, label_names, scramble, to_keys
from ope_lib.log.lists import Lists
from ope_lib.log.row_metrics import row_values
from ope_lib.log.table import Batch, Job, batch_rows
from ope_lib.study import Study

T = TypeVar("T")

Stated = float | str | dict[str, float] | None  # a share for each action, say; None for a column

AMOUNT = pd.Index(["amount"], dtype="str")


@dataclass(frozen=True, eq=False)
class Schema:
    """How to read any part of one log as decisions. It holds none of the log, so it travels."""

    study: Study  # with each column spelled as in the log
    stated_propensity: Stated = None
    clock: Clock = NO_CLOCK
    log_rows: int = 1
    amounts: bool = False  # the action is a number, and not a label
    reward_file: Joined | None = None
    joined_metrics: tuple[str, ...] = ()  # the columns that come from it
    groups: Joined | None = None  # where decisions have several rows, as slates do
    by_action: dict[str, pd.Series] = field(default_factory=dict)  # those from action features
    # What the gate found:
    events_end: float | None = None  # decisions within a horizon of it are too young
    dropped: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    open_actions: pd.Index = field(default_factory=lambda: pd.Index([]))  # `uniform` picks these
    eligible_width: int = 0  # the mean length of a list, in the batch where that is greatest
    found_unit: FoundUnit | None = None  # in place of the study's
    first_units: Joined | None = None  # that unit's key in the first row of each row's group
    only: Callable[[Decisions], Bools] | None = None  # where a part of the log is read
    pieces: Callable[[Decisions, int], Iterator[Decisions]] | None = None  # of rows of counts

    @property
    def unit_name(self) -> str | None:
        """None where each row stands alone."""
        return self.found_unit.name if self.found_unit else self.study.unit

    @property
    def estimates_propensity(self) -> bool:
        return self.stated_propensity == "estimate"

    @property
    def reward_range(self) -> tuple[float, float]:
        """What a row's reward may be as it is stored."""
        return (0, LARGEST) if self.study.trials else self.study.reward_range or (-LARGEST, LARGEST)

    def fills(self, column: str) -> bool:
        """Whether `missing_reward` stands in for it. It speaks of the reward file if there is one,
        and never of a guardrail in the log, whose gaps could hide a harm."""
        if self.study.missing_reward is None or self.joined_metrics:
            return self.study.missing_reward is not None and column in self.joined_metrics
        goals = self.study.expressions.keys() - self.study.guardrails
        return any(column in self.study.expressions[name].columns for name in goals)

    def decisions(
        self, job: Job, columns: Iterable[str] = (), width: int = 0
    ) -> Iterator[Decisions]:
        """The rows that are in the window and not dropped, with the given columns beside the
        study's own. `width` is how many more values a row will need in memory."""
        study = self.study
        wanted = [*study.columns.values(), *columns]
        wanted += self.found_unit.reads if self.found_unit else []
        wanted += [study.propensity] if self.stated_propensity is None else []
        elsewhere = *self.joined_metrics, *self.by_action
        wanted += [column for column in study.reward_columns if column not in elsewhere]
        width += 4 * self.eligible_width
        for placed in job:
            for batch in placed.batches(wanted, width):
                if len(batch) and len(decisions := self._kept(Decisions(self, batch))):
                    size = batch_rows(len(wanted) + width)
                    for rows in self.pieces(decisions, size) if self.pieces else [decisions]:
                        if len(kept := rows.where(self.only(rows)) if self.only else rows):
                            yield kept

    def _kept(self, decisions: Decisions) -> Decisions:
        if len(self.dropped):
            decisions = decisions.where(~decisions.among(self.dropped))
        if len(decisions) and self.events_end is not None:
            young = decisions.time + self.study.horizon_seconds > self.events_end
            decisions = decisions.where(~young)
        if not (len(decisions) and (self.study.start or self.study.end)):
            return decisions
        start, end = self.study.seconds
        # An unreadable time is in no window, and stays so that the gate can name it.
        return decisions.where(~((decisions.time < start) | (decisions.time >= end)))


@dataclass(eq=False)
class Decisions:
    schema: Schema
    batch: Batch
    _answers: dict[int, Any] = field(default_factory=dict)
    sizes: Floats | float = 1.0  # how many trials each reward is the mean of

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def study(self) -> Study:
        return self.schema.study

    def column(self, name: str | None) -> pd.Series:
        return self.batch.frame[name]

    def cell(self, column: str | None, place: int) -> Any:
        return self.column(column).iloc[place]

    def where(self, keep: Bools) -> Decisions:
        return self if keep.all() else Decisions(self.schema, self.batch.where(keep))

    def take(self, places: Ints) -> Decisions:
        return Decisions(self.schema, self.batch.take(places))

    def among(self, rows: Ints) -> Bools:
        """Which of these decisions have one of the sorted row numbers."""
        first, last = rows.searchsorted([self.batch.rows[0], self.batch.rows[-1] + 1])
        return np.isin(self.batch.rows, rows[first:last])

    def ask(self, source: Callable[[Decisions], T]) -> T:
        """A policy, say, is run on a batch only once."""
        if id(source) not in self._answers:
            self._answers[id(source)] = source(self)
        answer: T = self._answers[id(source)]
        return answer

    @lazy
    def action(self) -> Labels:
        if self.schema.amounts:  # one action, whose amount models see as a feature
            return Labels(np.zeros(len(self), np.int64), AMOUNT)
        return Labels.of(self.column(self.study.action))

    @lazy
    def logger(self) -> Labels:
        return Labels.of(self.column(self.study.logger))

    @lazy
    def eligible(self) -> Lists | None:
        return Lists.of(self.column(self.study.eligible)) if self.study.eligible else None

    def allows(self, actions: Labels) -> Bools:
        """Whether each action is open to its row. They are lists, rows × m, or 1 × m."""
        assert self.eligible is not None
        rows = actions.rows if isinstance(actions, Lists) else np.arange(len(self))[:, None]
        return self.eligible.holds(actions, rows)

    @lazy
    def propensity(self) -> Floats:
        """As logged or stated. An estimated one comes from the fitted models."""
        stated = self.schema.stated_propensity
        if stated is None:
            logged = self.batch.numbers(self.study.propensity)
            if self.study.propensity_of is None:
                return logged
            treated = self.action.codes_in(pd.Index(label_names([self.study.propensity_of]))) == 0
            return np.where(treated, logged, 1 - logged)
        if isinstance(stated, dict):
            shares = np.array([*stated.values(), np.nan])
            return shares[self.action.codes_in(pd.Index(list(stated)))]
        if stated != "uniform":
            return np.full(len(self), stated, float)
        if self.eligible is None:
            return np.full(len(self), 1 / len(self.schema.open_actions))
        return 1 / self.eligible.sizes

    @lazy
    def reward_matches(self) -> tuple[Ints, pd.DataFrame]:
        assert self.schema.reward_file is not None
        return self.schema.reward_file.matches(self.batch)

    @lazy
    def given_rewards(self) -> dict[str, tuple[Floats, Bools]]:
        """Each column that a metric counts with, and which cells are absent and not unreadable."""
        given, study = {}, self.study
        for column in {c for each in study.expressions.values() for c in each.numeric_columns}:
            if column in self.schema.joined_metrics:
                (rows, found), place = self.reward_matches, study.reward_columns.index(column)
                values = spread(rows, found[f"value{place}"].to_numpy(), len(self))
                absent = spread(rows, found[f"blank{place}"].to_numpy(), len(self), True)
                if study.horizon and not self.schema.fills(column):  # the sum of no events
                    eventful = spread(rows, np.ones(len(rows), bool), len(self), False)
                    values, absent = np.where(eventful, values, 0), absent & eventful
            else:
                values, absent = numbers_and_blanks(self._holding(column), column)
            if self.schema.fills(column) and column not in self.schema.by_action:
                values = np.where(absent, study.missing_reward or 0.0, values)
            given[column] = values, absent
        return given

    @lazy
    def rewards(self) -> dict[str, Floats]:
        """Of each row metric. Where bad rows are dropped, one that cannot be used is NaN."""
        found, (low, high) = {}, self.schema.reward_range
        for metric, expression in self.study.row_expressions.items():
            values = row_values(expression, lambda name: self.given_rewards[name][0], self.labels)
            # A gap may be what an expression expects. Text that is no number never is.
            for column in expression.numeric_columns if expression.parts else ():
                numbers, absent = self.given_rewards[column]
                values = np.where(np.isfinite(numbers) | absent, values, np.nan)
            if self.study.drop_invalid:
                values = np.where((values >= low) & (values <= high), values, np.nan)
            found[metric] = values
        return found

    def labels(self, column: str) -> Labels:
        return Labels.of(self._holding(column).frame[column])

    def _holding(self, column: str) -> Batch:
        if (cells := self.schema.by_action.get(column)) is None:
            return self.batch
        taken = cells.array.take(self.action.codes_in(cells.index), allow_fill=True)
        return Batch(pd.DataFrame({column: taken}), self.batch.rows, cells.attrs["decimal"])

    @lazy
    def row_weight(self) -> Floats | None:
        return self.batch.numbers(self.study.row_weight) if self.study.row_weight else None

    @lazy
    def group(self) -> pd.DataFrame:
        assert self.schema.groups is not None
        return self.schema.groups.matches(self.batch)[1]

    @lazy
    def time(self) -> Floats:
        """In seconds. A group's rows all have its first one's, so that no window cuts it."""
        if self.schema.groups:
            return np.asarray(self.group["time"])
        return self.schema.clock.seconds(self.column(self.study.time))

    @lazy
    def row_keys(self) -> Keys:
        """From the id if there is one, so that the order of rows plays no part in a result."""
        return to_keys(self.column(self.study.id)) if self.study.id else scramble(self.batch.rows)

    @property
    def group_keys(self) -> Keys:
        return np.asarray(self.group["key"]) if self.schema.groups else self.row_keys

    @lazy
    def unit_keys(self) -> Keys:
        """A decision that names no unit, as for a visitor who is not signed in, is its own."""
        if (unit := self.schema.found_unit) is None:
            return self.user_keys
        if self.schema.first_units:
            return np.asarray(self.schema.first_units.matches(self.batch)[1]["unit"])
        wall = None
        if unit.clock:
            own = Clock(unit.clock, unit.time_format, self.study.timezone)
            time = (
                self.time if unit.clock == self.study.time else own.seconds(self.column(unit.clock))
            )
            wall = wall_time(time, self.study.timezone)
        found = unit.keys(self.batch, wall)
        return found if found.all() else np.where(found == 0, self.user_keys, found)

    @property
    def user_keys(self) -> Keys:
        """Of the unit that the study names, even where the draws show a wider one."""
        if self.study.unit is None:
            return self.group_keys
        named = self.group["unit"] if self.schema.groups else to_keys(self.column(self.study.unit))
        return np.where(named == 0, ~self.group_keys, named)


def numbers_and_blanks(batch: Batch, column: str) -> tuple[Floats, Bools]:
    values = batch.numbers(column)
    blank = np.isnan(values)
    if blank.any():
        blank[blank] = Labels.of(batch.frame[column][blank]).codes < 0
    return values, blank
