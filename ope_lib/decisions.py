"""A batch of the log, read as decisions. Each column is parsed when it is first wanted."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints, Keys
from ope_lib.data.join import spread
from ope_lib.data.labels import Labels, scramble, to_keys
from ope_lib.data.table import Batch
from ope_lib.data.times import to_times
from ope_lib.lazy import lazy

if TYPE_CHECKING:
    from ope_lib.plan import Plan
    from ope_lib.policies.choices import Choices, Source

AMOUNT = pd.Index(["amount"], dtype="str")


@dataclass(eq=False)
class Decisions:
    plan: Plan
    batch: Batch
    _choices: dict[int, Choices] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.batch)

    def column(self, name: str | None) -> pd.Series:
        return self.batch.frame[name]

    def where(self, keep: Bools) -> Decisions:
        return self if keep.all() else Decisions(self.plan, self.batch.where(keep))

    def among(self, rows: Ints) -> Bools:
        """Which of these decisions have one of the sorted row numbers."""
        first, last = rows.searchsorted([self.batch.rows[0], self.batch.rows[-1] + 1])
        return np.isin(self.batch.rows, rows[first:last])

    def ask(self, source: Source) -> Choices:
        if id(source) not in self._choices:
            self._choices[id(source)] = source.choose(self)
        return self._choices[id(source)]

    @lazy
    def action(self) -> Labels:
        if self.plan.study.continuous:  # one action, whose amount models see as a feature
            return Labels(np.zeros(len(self), np.int64), AMOUNT)
        return Labels.of(self.column(self.plan.study.action))

    @lazy
    def amount(self) -> Floats:
        return self.batch.numbers(self.plan.study.action)

    @lazy
    def logger(self) -> Labels:
        return Labels.of(self.column(self.plan.study.logger))

    @lazy
    def eligible(self) -> Labels | None:
        name = self.plan.study.eligible
        return Labels.of_lists(self.column(name)) if name else None

    def allows(self, actions: Labels) -> Bools:
        """Whether each of the actions, rows × m or 1 × m, is open to its row."""
        assert self.eligible is not None
        width = len(self.eligible.names) + 1
        row = np.arange(len(self))[:, None] * width + 1
        asked = actions.codes_in(self.eligible.names)
        return np.isin(row + asked, row + self.eligible.codes) & (asked >= 0)

    @lazy
    def propensity(self) -> Floats:
        """As logged or stated. An estimated one comes from the fitted models."""
        stated = self.plan.stated_propensity
        if stated is None:
            return self.batch.numbers(self.plan.study.propensity)
        if stated != "uniform":
            return np.full(len(self), stated, float)
        if self.eligible is None:
            return np.full(len(self), 1 / len(self.plan.open_actions))
        chances: Floats = 1 / (self.eligible.codes >= 0).sum(1)
        return chances

    @lazy
    def reward_matches(self) -> tuple[Ints, pd.DataFrame]:
        assert self.plan.reward_file is not None
        return self.plan.reward_file.matches(self.batch)

    @lazy
    def given_rewards(self) -> dict[str, tuple[Floats, Bools]]:
        """Each metric's values, and which of them are absent rather than unreadable."""
        given = {}
        for place, metric in enumerate(self.plan.study.metrics):
            if metric in self.plan.joined_metrics:
                rows, found = self.reward_matches
                given[metric] = (
                    spread(rows, found[f"value{place}"].to_numpy(), len(self)),
                    spread(rows, found[f"blank{place}"].to_numpy(), len(self), True),
                )
            else:
                given[metric] = numbers_and_blanks(self.batch, metric)
        return given

    @lazy
    def rewards(self) -> dict[str, Floats]:
        filler = self.plan.study.missing_reward
        return {
            metric: values if filler is None else np.where(absent, filler, values)
            for metric, (values, absent) in self.given_rewards.items()
        }

    @lazy
    def row_weight(self) -> Floats | None:
        name = self.plan.study.row_weight
        return self.batch.numbers(name) if name else None

    @lazy
    def time(self) -> Floats:
        study = self.plan.study
        return to_times(self.column(study.time), self.plan.time_format, study.timezone)

    @lazy
    def row_keys(self) -> Keys:
        return scramble(self.batch.rows)

    @lazy
    def unit_keys(self) -> Keys:
        """A row that names no unit, such as a visitor who is not signed in, is its own."""
        if self.plan.study.unit is None:
            return self.row_keys
        keys = to_keys(self.column(self.plan.study.unit))
        return np.where(keys == 0, ~self.row_keys, keys)

    def cell(self, column: str | None, place: int) -> Any:
        return self.column(column).iloc[place]


def numbers_and_blanks(batch: Batch, column: str) -> tuple[Floats, Bools]:
    values = batch.numbers(column)
    blank = np.isnan(values)
    if blank.any():
        blank[blank] = Labels.of(batch.frame[column][blank]).codes < 0
    return values, blank
