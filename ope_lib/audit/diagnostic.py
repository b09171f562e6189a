"""What every diagnostic is: its own totals, a test of them, and the sentence that it ends in."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import Counts, Overlap
from ope_lib.scoring.totals import Case, Scope, Statistic

ALARM = 0.001  # the chance that each test fires on a sound log
# Propensities that were rounded on export, such as 0.14 for 1/7, move a mean weight this far.
ROUNDING = 0.025
REAL_MASS = 0.02  # of a candidate's traffic


@dataclass(frozen=True)
class Diagnostic(Statistic):
    """Unless it is kept `per` metric, it is tested once for all of a candidate's metrics."""

    per: ClassVar[Scope] = "policy"

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        """One with no totals of its own reads the shared statistics."""
        return None if fields(cls) else cls()

    def checks(self, case: Case, lift: Interval) -> Iterable[Check]:
        raise NotImplementedError

    def figures(self, case: Case) -> dict[str, Any]:
        """The fields that it fills in the result's `diagnostics`."""
        return {}


def passed(name: str, message: str) -> Check:
    return Check(name=name, status="pass", message=message)


def found(name: str, fails: bool, message: str, remedy: str, column: str | None = None) -> Check:
    """A failure, which makes the verdict `unreliable`, or else a warning."""
    return Check(
        name=name, status="fail" if fails else "warn", message=message, remedy=remedy, column=column
    )


def check_propensities(case: Case) -> str:
    """The remedy for propensities that may be wrong, which depends on where they came from."""
    if (schema := case.scorer.checked.schema).estimates_propensity:
        return (
            "Add what drove the logger to --features, try another --propensity-model, or log the "
            "propensities."
        )
    if schema.stated_propensity is not None:
        return "Give the propensities that the logger used, or estimate them from --features."
    return (
        "Check that each propensity is the probability with which that row's action was drawn, "
        "after any rule or filter, and that the log has not been filtered by action."
    )


def check_features(case: Case) -> str:
    return f"Remove any feature that follows the action. {check_propensities(case)}"


def widen_overlap(case: Case) -> str:
    """Where propensities have to be estimated, there may be no logger that could explore."""
    if case.scorer.checked.schema.estimates_propensity:
        return "Use more rows, or keep the candidate closer to what was done in the log."
    return "Log more rows, or have the logger explore what the candidate would do."


def could_mislead(bias: float, lift: Interval) -> bool:
    """Whether a bias could be behind a verdict, or take the truth out of the interval."""
    low, high = lift.ends
    return bias > (high - low) / 2 or (not low <= 0 <= high and bias >= min(abs(low), abs(high)))


def beyond_luck(shortfall: Floats, heaviest: float, alarm: float) -> np.ndarray:
    """Weights fall short by chance when a few of the heaviest rows happen not to turn up."""
    return np.asarray(shortfall > -math.log(alarm) * heaviest)


def beyond_chance(gap: Floats, variance: Floats, largest: float, alarm: float) -> np.ndarray:
    """By Bernstein's bound, for sums of a few rare terms, whose own spread says too little."""
    return np.asarray(gap**2 / 2 > math.log(2 / alarm) * (variance + gap * largest / 3))


def weight_noise(case: Case) -> float:
    """How far the weights alone would move a mean, in standard deviations."""
    spread = case[Overlap].squares / max(case[Overlap].total, 1e-100) ** 2
    return math.sqrt(max(spread - 1 / case[Counts].total, 0))
