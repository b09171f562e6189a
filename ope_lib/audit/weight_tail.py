"""No one row may carry much of the weight."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ope_lib.audit.diagnostic import Diagnostic, found, passed, widen_overlap
from ope_lib.result_fields import Check, Interval, WeightBin
from ope_lib.scoring.statistics import WEIGHT_EDGES, Overlap
from ope_lib.scoring.totals import Case

NAME = "weight tail"
WARNS, FAILS = 0.05, 0.25  # shares of all weight


class WeightTail(Diagnostic):
    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        if not (weights := case[Overlap]).total:
            return
        heaviest, share = weights.span.high, weights.span.high / weights.total
        message = f"The heaviest row, of weight {heaviest:,.4g}, has {share:.2%} of all weight."
        remedy = "Check that row's propensity, and keep the logger's probabilities away from 0."
        if case.scorer.checked.schema.stated_propensity is not None:  # the row has none to check
            remedy = widen_overlap(case)
        yield (
            passed(NAME, message) if share < WARNS else found(NAME, share > FAILS, message, remedy)
        )

    def figures(self, case: Case) -> dict[str, Any]:
        weights = case[Overlap]
        filled = np.flatnonzero(weights.bin_rows[1:]) + 1
        histogram = [
            WeightBin(
                low=WEIGHT_EDGES[max(k - 1, 0)],
                high=WEIGHT_EDGES[k],
                rows=int(weights.bin_rows[k]),
                share=weights.bin_weight[k] / (weights.total or 1),
            )
            for k in [0, *(range(filled[0], filled[-1] + 1) if len(filled) else ())]
        ]
        share = weights.span.high / weights.total if weights.total else None
        return {"max_weight": weights.span.high, "top_share": share, "weights": histogram}
