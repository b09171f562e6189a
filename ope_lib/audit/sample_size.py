"""An interval needs enough rows, and enough units, once the weights are allowed for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ope_lib.audit.diagnostic import Diagnostic, found, passed, widen_overlap
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.statistics import Counts, Overlap, effective
from ope_lib.scoring.totals import Case

FEWEST_EFFECTIVE_ROWS = 25
FEWEST_EFFECTIVE_UNITS = 15


class SampleSize(Diagnostic):
    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        ess, name, weights = effective_rows(case), "effective sample size", case[Overlap]
        rows = case[Counts].action_rows.sum()
        worth = f"The {rows:,.0f} rows are worth {ess:,.0f} for this candidate"
        if ess < FEWEST_EFFECTIVE_ROWS:
            message = f"{worth}, and a verdict needs {FEWEST_EFFECTIVE_ROWS}."
            yield found(name, True, message, widen_overlap(case))
            return
        yield passed(name, f"{worth}.")
        units = effective(weights.total, weights.by_bucket @ weights.by_bucket)
        if (unit := case.scorer.checked.schema.unit_name) and units < FEWEST_EFFECTIVE_UNITS:
            yield found(
                "effective units",
                True,
                f"The weight rests on about {units:.0f} values of {unit!r}, and a "
                f"verdict needs {FEWEST_EFFECTIVE_UNITS}.",
                "Log more of them, or check that --unit names the right column.",
            )

    def figures(self, case: Case) -> dict[str, Any]:
        return {"ess": effective_rows(case)}


def effective_rows(case: Case) -> float:
    size = float(effective(case[Overlap].total, case[Overlap].squares))
    return size * case[Counts].decisions / case[Counts].total
