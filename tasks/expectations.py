"""The data rules, and the user's own, run as Great Expectations suites."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import great_expectations.expectations as expect
import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.check.rule import Rule
from ope_lib.data.table import Table
from ope_lib.plan import Plan
from ope_lib.result import Check
from ope_lib.tasks.suites import load_suite, run_expectation
from ope_lib.tasks.validation import validate


class GXJudge:
    def __init__(self, suite: Any = None) -> None:
        self._suite = [] if suite is None else load_suite(suite)
        self._kept: set[tuple[float, ...]] = set()  # ranges, with extremes found to lie in them

    def missing(self, required: Sequence[str], columns: Sequence[str]) -> list[str]:
        # GX refuses some names, such as an empty one, so columns go by number.
        number = {name: f"c{place}" for place, name in enumerate([*columns, *required])}
        suite = [expect.ExpectColumnToExist(column=number[name]) for name in required]
        results = validate(suite, pd.DataFrame(columns=[number[name] for name in columns]))
        return [name for name, result in zip(required, results, strict=True) if not result.success]

    def has_rows(self, count: int) -> bool:
        suite = [expect.ExpectTableRowCountToBeBetween(min_value=1)]
        return bool(validate(suite, pd.DataFrame(index=pd.RangeIndex(min(count, 1))))[0].success)

    def count_broken(self, rules: Sequence[Rule], measures: dict[str, Floats]) -> dict[str, int]:
        """All values lie in a range if their extremes do, so rows are counted only if not."""
        extremes = {
            name: np.array([values.min(), values.max()]) for name, values in measures.items()
        }
        cases = {rule.name: (rule.low, rule.high, *extremes[rule.name]) for rule in rules}
        outside = _count_outside([r for r in rules if cases[r.name] not in self._kept], extremes)
        self._kept.update(cases[name] for name, count in outside.items() if not count)
        counts = _count_outside([rule for rule in rules if outside.get(rule.name)], measures)
        return {rule.name: counts.get(rule.name, 0) for rule in rules}

    def suite_checks(self, plan: Plan, log: Table, rows: int) -> list[Check]:
        return [run_expectation(expectation, plan, log, rows) for expectation in self._suite]


def _count_outside(rules: Sequence[Rule], values: dict[str, Floats]) -> dict[str, int]:
    if not rules:
        return {}
    columns = {f"c{place}": values[rule.name] for place, rule in enumerate(rules)}
    suite = [
        expect.ExpectColumnValuesToBeBetween(column=column, min_value=rule.low, max_value=rule.high)
        for column, rule in zip(columns, rules, strict=True)
    ]
    results = validate(suite, pd.DataFrame(columns, copy=False))
    # A range skips missing values and counts them apart. To us they break the rule.
    return {
        rule.name: int(result.result["unexpected_count"] + result.result["missing_count"])
        for rule, result in zip(rules, results, strict=True)
    }
