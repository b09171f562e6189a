"""The gate's rules, and the user's own suite, run by Great Expectations on every row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from ope_lib.gate.gx.engine import validate
from ope_lib.gate.gx.suites import load_suite, run_expectation
from ope_lib.gate.rule import Column, Expectation, Rule, Validator, expect
from ope_lib.log.decisions import Schema
from ope_lib.log.table import Table
from ope_lib.result_fields import Check

MOST_DERIVED = 12  # each expectation costs 5 ms a call, and a hundred candidates bring hundreds


class GXValidator(Validator):
    batch_values = 10_000_000  # each call has a fixed cost

    def __init__(self, suite: Any = None) -> None:
        self._suite = [] if suite is None else load_suite(suite)

    def missing(self, required: Sequence[str], columns: Sequence[str]) -> list[str]:
        suite = [expect("column_to_exist", name) for name in required]
        results = _run(suite, pd.DataFrame(columns=[name for name in columns if name in required]))
        return [name for name, result in zip(required, results, strict=True) if not result.success]

    def count_broken(self, rules: Sequence[Rule], batches: list[list[Column]]) -> list[int]:
        columns: dict[str, pd.Series] = {}
        asked: list[tuple[int, Expectation]] = []
        counts = [0] * len(rules)
        spared = [place for place, rule in enumerate(rules) if rule.derived][MOST_DERIVED:]
        for place, (rule, *parts) in enumerate(zip(rules, *batches, strict=True)):
            if place in spared:
                (counts[place],) = super().count_broken([rule], [[part] for part in parts])
                continue
            # A column may have two roles, and be parsed for each in its own way.
            heading = (
                f"({rule.name})" if rule.derived or rule.column in columns else str(rule.column)
            )
            columns[heading] = pd.concat(
                [pd.Series(p, copy=False) for p in parts], ignore_index=True
            )
            asked += [(place, each) for each in rule.expectations(heading)]
        results = _run([each for _, each in asked], pd.DataFrame(columns, copy=False))
        for (place, _), result in zip(asked, results, strict=True):
            counts[place] += result.result["unexpected_count"]
        return counts

    def suite_checks(self, schema: Schema, log: Table, rows: int) -> list[Check]:
        return [run_expectation(expectation, schema, log, rows) for expectation in self._suite]


def _run(suite: list[Expectation], frame: pd.DataFrame) -> list[Any]:
    return validate([ExpectationConfiguration(**each).to_domain_obj() for each in suite], frame)
