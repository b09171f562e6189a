"""The data rules, run as Great Expectations suites."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import great_expectations as gx
import great_expectations.expectations as expect
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig

from ope_lib.arrays import Floats
from ope_lib.check.rule import Rule


class GXJudge:
    def missing(self, required: Sequence[str], columns: Sequence[str]) -> list[str]:
        suite = [expect.ExpectColumnToExist(column=name) for name in required]
        results = run_suite(suite, pd.DataFrame(columns=list(columns)))
        return [name for name, result in zip(required, results, strict=True) if not result.success]

    def has_rows(self, count: int) -> bool:
        suite = [expect.ExpectTableRowCountToBeBetween(min_value=1)]
        return bool(run_suite(suite, pd.DataFrame(index=pd.RangeIndex(count)))[0].success)

    def count_broken(self, rules: Sequence[Rule], measures: dict[str, Floats]) -> dict[str, int]:
        suite = [
            expect.ExpectColumnValuesToBeBetween(
                column=rule.name, min_value=rule.low, max_value=rule.high
            )
            for rule in rules
        ]
        results = run_suite(suite, pd.DataFrame(measures, copy=False))
        # A range skips missing values and counts them apart. To us they break the rule.
        return {
            rule.name: int(result.result["unexpected_count"] + result.result["missing_count"])
            for rule, result in zip(rules, results, strict=True)
        }


def run_suite(expectations: Sequence[Any], frame: pd.DataFrame) -> list[Any]:
    """A result for each expectation, in their order."""
    # A context for each validation: threads that share one get wrong counts, silently.
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("log").add_dataframe_asset("rows")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    for place, expectation in enumerate(expectations):
        expectation.meta = {"place": place}
    suite = gx.ExpectationSuite(name="gate", expectations=list(expectations))
    results = batch.validate(suite, result_format="BASIC").results
    by_place = {result.expectation_config.meta["place"]: result for result in results}
    return [by_place[place] for place in range(len(expectations))]
