"""Weights average 1 if the propensities are right and the logger covers the candidate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ope_lib.audit.diagnostic import (
    ALARM,
    ROUNDING,
    Diagnostic,
    beyond_luck,
    check_propensities,
    found,
    passed,
    widen_overlap,
)
from ope_lib.inference.betting import log_wealth
from ope_lib.inference.intervals import bounds, standard_error
from ope_lib.inference.score import ratio
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.contrasts import Arm
from ope_lib.scoring.statistics import Counts, Overlap
from ope_lib.scoring.totals import Case

NAME = "mean weight"
MODEL_ERROR = 0.1  # how far from 1 weights may average when a model or a kernel made them
FAR_OFF = 0.15

_UNFITTED = "In some contexts the logger all but never took the action, or its model is wrong."
_REFIT = "Keep to the contexts in which each action was tried, or log the propensities."


class MeanWeight(Diagnostic):
    per = "policy and metric"  # a small error fails only if it could be behind the lift

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        weights, counts, schema = case[Overlap], case[Counts], case.scorer.checked.schema
        score = ratio(weights.by_bucket, counts.by_bucket)
        mean, low, high = bounds(score, 1 - ALARM)
        # Betting keeps its power where a few huge weights swamp the standard error.
        above = low > 1 or (
            mean > 1.1 and log_wealth(weights.by_bucket, counts.by_bucket, 1) > -math.log(ALARM / 2)
        )
        below = high < 1 and beyond_luck((1 - mean) * counts.total, weights.span.high, ALARM)
        drift, tolerance = abs(mean - 1), MODEL_ERROR if case.approximate else ROUNDING
        short = 1 - mean > max(tolerance, 3.3 * standard_error(score))
        # Estimated weights are fitted to average 1, so noise is no excuse for a large error.
        limit = MODEL_ERROR if above or below else FAR_OFF
        if schema.estimates_propensity and drift > limit:
            message = f"The estimated weights average {mean:.4g} where they should average 1."
            yield found(NAME, True, f"{message} {_UNFITTED}", _REFIT)
            return
        if not (above or below or short) or drift < 1e-6:
            yield passed(NAME, f"The weights average {mean:.3f}, within noise of 1.")
            return
        if schema.estimates_propensity:
            cause = ", so the model of the logger is off, or the log lacks the candidate's actions"
        elif schema.stated_propensity is not None and above:
            cause = ", so the logger did not pick as --propensity states"
        elif above:
            cause = ", so the logged propensities are too small or belong to other rows"
        elif below:
            cause = (
                ", so the logger never takes some of the candidate's actions, or the propensities "
                "are wrong"
            )
        else:
            cause = ". Either a few heavy rows failed to turn up, or the propensities are wrong"
        certain = bool((above or below) and drift > tolerance)
        remedy = check_propensities(case)
        yield found(
            NAME,
            certain or drift_matters(drift, Arm.of(case).at_stake, *lift.ends),
            f"The weights average {mean:.4g} where they should average 1{cause}.",
            remedy if above else f"{remedy} {widen_overlap(case)}",
        )

    def figures(self, case: Case) -> dict[str, Any]:
        return {"mean_weight": case[Overlap].total / case[Counts].total}


def drift_matters(drift: float, at_stake: float, low: float, high: float) -> bool:
    """Whether a mean weight that is off by `drift` could be behind a verdict or, if it is far
    off, could take the truth out of the interval."""
    if low <= 0 <= high:
        return drift > FAR_OFF and drift * at_stake > (high - low) / 2
    return drift * at_stake >= 0.9 * min(abs(low), abs(high))
