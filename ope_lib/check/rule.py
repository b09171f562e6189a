"""A rule for rows, and the Judge that applies it: numpy here, Great Expectations in flows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats
from ope_lib.data.table import Cells, Table
from ope_lib.decisions import Decisions
from ope_lib.errors import DataError
from ope_lib.plan import Plan
from ope_lib.result import Check

LARGEST = 1e60  # beyond any real value; fourth powers of it still fit in a float


@dataclass(frozen=True)
class Rule:
    """Each row's measure must be a number from `low` to `high`."""

    name: str
    demand: str  # as in "Column 'p' must lie in (0, 1]"
    remedy: str
    measure: Callable[[Decisions], Floats]
    low: float
    high: float
    column: str | None = None
    show: Callable[[Decisions, int], str] | None = None  # a bad row's value; by default its cell
    origin: Cells | None = None  # where the values are written, if outside the log

    def broken(self, measures: Floats) -> Bools:
        return ~((measures >= self.low) & (measures <= self.high))

    def example(self, decisions: Decisions, place: int) -> str:
        if self.show:
            return self.show(decisions, place)
        return shown(decisions.cell(self.column, place))


class Judge(Protocol):
    def missing(self, required: Sequence[str], columns: Sequence[str]) -> list[str]: ...

    def has_rows(self, count: int) -> bool: ...

    def count_broken(self, rules: Sequence[Rule], measures: dict[str, Floats]) -> dict[str, int]:
        """How many rows break each rule. Both dicts are keyed by the rule's name."""

    def suite_checks(self, plan: Plan, log: Table, rows: int) -> list[Check]:
        """The findings of the study's own suite, on the `rows` rows that are in use."""


class NumpyJudge:
    def missing(self, required: Sequence[str], columns: Sequence[str]) -> list[str]:
        return [name for name in required if name not in columns]

    def has_rows(self, count: int) -> bool:
        return count > 0

    def count_broken(self, rules: Sequence[Rule], measures: dict[str, Floats]) -> dict[str, int]:
        return {r.name: int(np.count_nonzero(r.broken(measures[r.name]))) for r in rules}

    def suite_checks(self, plan: Plan, log: Table, rows: int) -> list[Check]:
        raise DataError(
            "The study has a suite, which needs Great Expectations. Run it with `ope evaluate` "
            "or ope_lib.flows.evaluate_flow, or leave the suite out."
        )


def must(
    name: str,
    demand: str,
    remedy: str,
    holds: Callable[[Decisions], Bools],
    column: str | None,
    show: Callable[[Decisions, int], str] | None = None,
) -> Rule:
    return Rule(name, demand, remedy, lambda rows: holds(rows).astype(float), 1, 1, column, show)


def shown(value: object) -> str:
    if np.ndim(value) == 0 and (pd.isna(value) or not str(value).strip()):  # type: ignore[arg-type]
        return "an empty cell"
    text = str(value).strip()
    return repr(text if len(text) <= 60 else text[:60] + "…")
