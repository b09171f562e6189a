"""Weights average 1 in each period too. A split that was ramped up, and logged as one, does not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import (
    ALARM,
    ROUNDING,
    Diagnostic,
    beyond_chance,
    check_propensities,
    could_mislead,
    found,
    passed,
)
from ope_lib.inference.intervals import bounds
from ope_lib.inference.score import ones, ratio
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import PERIODS, Scores
from ope_lib.scoring.statistics import Counts, Overlap
from ope_lib.scoring.totals import Case

NAME = "weight by period"


@dataclass(frozen=True)
class WeightByPeriod(Diagnostic):
    per = "policy and metric"  # it fails only if the reward's changes over time make it matter
    sums: Floats  # the rows, Σ w and Σ (r − q): 3 × periods × coarse buckets

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        if (by := scores.batch.cuts.get(PERIODS)) is None:
            return None
        model = scores.batch.scorer.estimators.deciding[scores.policy].uses_model
        left = scores.rows.residual if model else scores.rows.reward
        return cls(np.array([by(ones(len(left))), by(scores.weight), by(left)]))

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        (rows, weight, left), periods = self.sums.sum(2), case.scorer.periods
        if periods is None or np.count_nonzero(rows) < 2:
            return
        # Weight that moves between periods carries their difference in reward into the lift.
        level = np.divide(left, rows, where=rows > 0, out=np.zeros_like(rows))
        level -= left.sum() / rows.sum()
        mean, alarm = weight.sum() / rows.sum(), ALARM / len(rows)
        excess = self.sums[1] - mean * self.sums[0]
        _, low, high = bounds(ratio(excess, self.sums[0]), 1 - alarm)
        spread = case[Overlap].squares / rows.sum() - mean**2
        gap = np.abs(excess.sum(1))
        off = ((low > 0) | (high < 0)) & (gap > 2 * ROUNDING * rows)
        off &= beyond_chance(gap, rows * spread, case[Overlap].span.high, alarm)
        if not off.any():
            yield passed(NAME, "The weights average the same in every period.")
            return
        worst, bias = np.argmax(off * gap), abs(excess.sum(1) @ level) / case[Counts].decisions
        cause, remedy = "The propensities are wrong then", check_propensities(case)
        if case.scorer.checked.schema.estimates_propensity:
            cause, remedy = "The logger changed over time", "Add the time to --features."
        yield found(
            NAME,
            could_mislead(bias, lift),
            f"The weights average {weight[worst] / rows[worst]:.2f} in the period from "
            f"{periods.labels[worst]}, and {mean:.2f} overall. {cause}, which moves the lift by "
            f"about {bias:.2g}.",
            remedy,
        )
