"""Each action turns up as often as its propensities say, whether or not a candidate takes it.

Over the rows of one action, 1 / p adds up to the rows in which the logger could have taken it. A
sound logger may withhold an action, so only an excess counts, unless it is said to withhold none.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import (
    ALARM,
    REAL_MASS,
    ROUNDING,
    Diagnostic,
    check_propensities,
    found,
    passed,
)
from ope_lib.inference.buckets import folded
from ope_lib.inference.intervals import bounds, simultaneous
from ope_lib.inference.score import ones, ratio
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import ACTION_BINS, Counts
from ope_lib.scoring.totals import Case

NAME = "actions as often as logged"
ENOUGH_ROWS = 30  # of one action
UNEVEN = 7  # standard errors of the test over all actions, whose tail is a chi-square's at worst


@dataclass(frozen=True)
class ActionRates(Diagnostic):
    per = "log"
    inverse: Floats  # Σ 1 / p: actions × groups of buckets
    eligible: Floats | None  # the rows that were open to each, likewise

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch, count = scores.batch, len(scores.batch.checked.actions)
        if batch.checked.schema.estimates_propensity:
            return None
        groups, eligible = min(batch.coarse, max(8, ACTION_BINS // count)), None
        if (listed := batch.decisions.eligible) is not None:
            row, weight = listed.rows, batch.counted(ones(len(batch)))
            bins = listed.codes_in(batch.checked.actions) * groups + batch.bucket[row] % groups
            eligible = (
                np.bincount(bins, weight[row], count * groups).reshape(count, groups).astype(float)
            )
        return cls(batch.split(batch.logged, count, groups)(1 / batch.propensity), eligible)

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        checked, rows = case.scorer.checked, case[Counts].action_rows
        due = self.eligible
        if due is None:
            offered = checked.actions.astype(object).isin(checked.schema.open_actions.tolist())
            due = np.outer(offered, folded(case[Counts].by_bucket, self.inverse.shape[1]))
        # The last is all actions together, for logs in which each is rare.
        tested = np.flatnonzero(rows >= ENOUGH_ROWS)
        score = ratio(*(np.vstack([sums[tested], sums.sum(0)]) for sums in (self.inverse, due)))
        rate, low, high = bounds(score, simultaneous(1 - ALARM, len(tested) + 1))
        stated, span = checked.schema.stated_propensity, checked.profile.propensity
        even = stated == "uniform" or (
            span.high <= 1.01 * span.low and abs(rate[-1] - 1) < ROUNDING
        )
        off = (low > 1) | ((high < 1) & isinstance(stated, dict))
        off &= (np.abs(rate - 1) > 2 * ROUNDING) & (rows.sum() >= ENOUGH_ROWS)
        remedy = check_propensities(case)
        much = rows[tested][off[:-1]].sum() >= REAL_MASS * rows.sum()
        if off[-1] and not much:
            message = f"The inverse propensities add up to {rate[-1]:.2f} times their limit."
            yield found(NAME, True, message, remedy)
        elif even and not much and (gap := _unevenness(self.inverse, due)) > 2 * ROUNDING:
            message = f"The logger is taken as uniform, but its shares are off by {gap:.0%}."
            yield found(NAME, True, message, remedy)
        elif off.any():
            worst = np.argmax(off[:-1] * np.abs(rate[:-1] - 1) * rows[tested])
            source = "its propensities" if stated is None else "the stated propensity"
            taken = f"The action {checked.actions[tested[worst]]!r} was taken {rate[worst]:.2f}"
            yield found(NAME, much, f"{taken} times as often as {source} would have it.", remedy)
        else:
            yield passed(NAME, "No action was taken more often than its propensities allow.")


def _unevenness(inverse: Floats, due: Floats) -> float:
    """The root mean square of the actions' relative errors; 0 if it is within noise.

    It multiplies the errors of different groups only, which are independent whatever a unit does.
    """
    errors = (inverse - due) / np.sqrt(np.maximum(due.sum(1, keepdims=True), 1))
    products = errors.T @ errors
    np.fill_diagonal(products, 0)
    clear = products.sum() > UNEVEN * np.sqrt(2 * np.square(products).sum())
    return math.sqrt(products.sum() / due.sum()) if clear else 0.0
