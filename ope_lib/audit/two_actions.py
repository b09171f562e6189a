"""With two actions, each row gives both probabilities, so they can be tested over their range."""

from __future__ import annotations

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
    beyond_chance,
    check_propensities,
    found,
    passed,
)
from ope_lib.inference.intervals import bounds
from ope_lib.inference.score import ratio
from ope_lib.log.merge import Span
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.totals import Case

NAME = "propensities calibrated"
# Rows are shared between neighbouring knots. Bins would part a logged 0.3 from 1 − 0.7.
KNOTS = np.linspace(0, 1, 41)
REACHES = np.repeat([0.025, 0.05, 0.1, 0.2, 0.4], len(KNOTS))  # of each window, from its knot
_DISTANCES = np.abs(np.resize(KNOTS, len(REACHES))[:, None] - KNOTS) / REACHES[:, None]
WINDOWS, SUPPORTS = (1 - _DISTANCES).round(9).clip(0), _DISTANCES < 1.001
FEWEST_ROWS = 200
LEAST_SLOPE = 0.3  # of the error in the probability, against the probability


@dataclass(frozen=True)
class TwoActions(Diagnostic):
    """The rows, a probability, and the second action's draws: 3 × knots × coarse buckets."""

    per = "log"
    as_logged: Floats  # by that action's probability
    by_column: Floats  # by the column's value, whichever action was taken
    rounding: Span  # the last decimal place that the column seems to have

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch, checked = scores.batch, scores.batch.checked
        names = checked.profile.two_actions
        if not names or checked.schema.stated_propensity is not None:
            return None
        first, second = (batch.logged == checked.actions.get_loc(name) for name in names)
        p, either = batch.propensity, (first | second) * 1.0

        def sums(probability: Floats) -> Floats:
            place = (probability * (len(KNOTS) - 1)).clip(0, len(KNOTS) - 1 - 1e-9)
            knot, columns = place.astype(np.int64), (either, either * probability, second * 1.0)
            by, above = batch.split(knot, len(KNOTS)), place - knot
            spilled = np.array([by(above * column) for column in columns])
            return np.array([by(column) for column in columns]) - spilled + np.roll(spilled, 1, 1)

        places = next((n for n in (2, 3) if np.allclose(p[:500], p[:500].round(n), 0, 1e-6)), 4)
        return cls(sums(np.where(second, p, 1 - p)), sums(p), Span(10.0**-places, 10.0**-places))

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        names, column = case.scorer.checked.profile.two_actions, case.study.propensity
        rows, due, drawn = self.as_logged.sum(2)
        mirrored = np.array([*self.by_column[:2], self.by_column[0] - self.by_column[2]])
        readings = dict(zip(names, (mirrored, self.by_column), strict=True))
        fits = [name for name, sums in readings.items() if not self._off(sums, ALARM).any()]
        # A known mistake that fits the log as well needs less proof.
        if not (off := self._off(self.as_logged, 10 * ALARM if fits else ALARM)).any():
            yield passed(NAME, "Each action was drawn as often as its propensities say.")
            return
        fails = rows[off].sum() >= REAL_MASS * rows.sum()
        if fits and not case.study.propensity_of:
            message = (
                f"Column {column!r} seems to hold the chance of the action {fits[0]!r} in every "
                "row, and not that of the action taken."
            )
            yield found(NAME, fails, message, f"If so, pass --propensity-of {fits[0]}.", column)
            return
        near = WINDOWS[len(KNOTS) + np.argmax(off * np.abs(drawn - due))]
        message = (
            f"Where the propensities give {names[1]!r} a chance of about "
            f"{near @ due / (near @ rows):.2f}, it was taken in {near @ drawn / (near @ rows):.0%} "
            "of the rows."
        )
        yield found(NAME, fails, message, check_propensities(case), column)

    def _off(self, sums: Floats, alarm: float) -> np.ndarray:
        """The knots near which the draws miss their probabilities, beyond noise and rounding."""
        (rows, due, _), errors, step = sums.sum(2), sums[2] - sums[1], self.rounding.low
        variance, each = due * (1 - due / rows.clip(1e-9)), alarm / 2 / len(WINDOWS)
        _, low, high = bounds(ratio(WINDOWS @ errors, WINDOWS @ sums[0]), 1 - each)
        gap, rarer = np.abs(WINDOWS @ errors.sum(1)), WINDOWS @ np.minimum(due, rows - due)
        rounded = step * (WINDOWS @ rows / 2 + SUPPORTS @ variance / REACHES)
        off = ((low > 0) | (high < 0)) & beyond_chance(gap, WINDOWS**2 @ variance, 1, each)
        off &= gap > 2 * ROUNDING * rarer + rounded
        # Over a narrow range, an error that grows with the probability shows sooner as a slope.
        centred = KNOTS - KNOTS @ rows / rows.sum()
        slope, low, high = bounds(ratio(centred @ errors, centred**2 @ sums[0]), 1 - alarm / 2)
        least = LEAST_SLOPE + step * variance.sum() / max(centred**2 @ rows, 1e-9)
        tilted = (low > 0 or high < 0) and abs(slope) > least and rows.sum() >= FEWEST_ROWS
        return np.asarray((WINDOWS[off] > 0).any(0) | tilted)
