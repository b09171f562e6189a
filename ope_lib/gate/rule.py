"""A rule for rows, and the Validator that applies it: numpy here, Great Expectations in flows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.table import Cells, Table
from ope_lib.result_fields import Check

MOST_EXAMPLES = 5  # of the rows that break a rule

Column = Any  # an array or a Series
Expectation = dict[str, Any]  # as in a Great Expectations suite's JSON


@dataclass(frozen=True)
class Rule:
    """Each row must have a value, which lies within `bounds` if there are any."""

    name: str
    demand: str  # as in "Column 'p' must lie in (0, 1]"
    remedy: str | Callable[[Decisions], str]  # the values may choose it
    values: Callable[[Decisions], Column]
    column: str | None = None
    bounds: tuple[float, float] | None = None
    derived: bool = False  # its values are not the column itself, parsed, but worked out
    show: Callable[[Decisions, int], str] | None = None  # a bad row's value; by default its cell
    origin: Cells | None = None  # where the values are written, if outside the log
    filled: bool = False  # the log's own cells may be empty
    metric: str | None = None  # a row that breaks it still serves the other metrics
    unique: bool = False  # that is all it demands, which batches cannot see and so is derived

    def broken(self, values: Column) -> Bools:
        if self.bounds is None:
            return np.asarray(pd.isna(values))
        return np.asarray(~((values >= self.bounds[0]) & (values <= self.bounds[1])))

    def expectations(self, heading: str) -> list[Expectation]:
        """No row breaks two of these."""
        if self.bounds and self.bounds[0] is True:
            return [expect("column_values_to_be_in_set", heading, value_set=[True])]
        found = [expect("column_values_to_not_be_null", heading)]
        if self.bounds:
            ends = dict(zip(("min_value", "max_value"), self.bounds, strict=True))
            found.append(expect("column_values_to_be_between", heading, **ends))
        return found

    def example(self, decisions: Decisions, place: int) -> str:
        if self.show:
            return self.show(decisions, place)
        return shown(decisions.cell(self.column, place))


class Validator:
    """Applies the rules without Great Expectations, which takes seconds to import."""

    batch_values = 0  # how many it would rather be given at once

    def missing(self, required: Sequence[str], columns: Sequence[str]) -> list[str]:
        return [name for name in required if name not in columns]

    def count_broken(self, rules: Sequence[Rule], batches: list[list[Column]]) -> list[int]:
        """How many rows break each rule. A batch has the values of each rule, in their order."""
        return [
            sum(int(np.count_nonzero(rule.broken(batch[place]))) for batch in batches)
            for place, rule in enumerate(rules)
        ]

    def suite_checks(self, schema: Schema, log: Table, rows: int) -> list[Check]:
        """The findings of the study's own suite, on the `rows` rows that are in use."""
        raise NotImplementedError


def must(
    name: str,
    demand: str,
    remedy: str,
    holds: Callable[[Decisions], Bools],
    column: str | None,
    show: Callable[[Decisions, int], str] | None = None,
) -> Rule:
    return Rule(name, demand, remedy, holds, column, (True, True), derived=True, show=show)


def present(
    name: str, column: str, what: str, remedy: str, empty: Callable[[Decisions], Bools]
) -> Rule:
    def values(rows: Decisions) -> pd.Series:
        return (
            rows.column(column).mask(gaps) if (gaps := empty(rows)).any() else rows.column(column)
        )

    return Rule(name, f"Column {column!r} must {what}", remedy, values, column)


def expect(what: str, column: str, **limits: Any) -> Expectation:
    return {"type": f"expect_{what}", "kwargs": {"column": column, **limits}}


def suite_of(name: str, columns: Sequence[str], rules: Sequence[Rule]) -> dict[str, Any]:
    """The gate as a suite for the log as it is stored. What needs more than that is listed."""
    found = [expect("column_to_exist", column) for column in columns]
    found.append({"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}})
    for rule in rules:
        own = [] if rule.derived else rule.expectations(str(rule.column))[rule.filled :]
        own += [expect("column_values_to_be_unique", str(rule.column))] if rule.unique else []
        found += [each | {"description": f"{rule.demand}."} for each in own]
    beyond = [f"{rule.demand}." for rule in rules if rule.derived and not rule.unique]
    meta = {"written_by": "ope", "also_checked": beyond}
    return {"meta": meta, "name": f"{name} gate", "expectations": found}


def shown(value: object) -> str:
    if np.ndim(value) == 0 and (pd.isna(value) or not str(value).strip()):  # type: ignore[arg-type]
        return "an empty cell"
    text = str(value).strip()
    return repr(text if len(text) <= 60 else text[:60] + "…")
