"""Each action's weights add up to the traffic that the candidate sends it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ope_lib.audit.diagnostic import (
    ALARM,
    REAL_MASS,
    ROUNDING,
    Diagnostic,
    beyond_luck,
    check_propensities,
    found,
    passed,
)
from ope_lib.inference.buckets import folded
from ope_lib.inference.intervals import bounds, simultaneous
from ope_lib.inference.score import ratio
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.statistics import ActionOverlap, Counts
from ope_lib.scoring.totals import Case

NAME = "weight by action"
ENOUGH_ROWS = 50  # of one action


class WeightByAction(Diagnostic):
    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        if (overlap := case.get(ActionOverlap)) is None or case.deciding.borrows:
            return
        counts = case[Counts]
        tested = np.flatnonzero((counts.action_rows >= ENOUGH_ROWS) & (overlap.mass > 0))
        mass, count = overlap.mass[tested], folded(counts.by_bucket, overlap.weight.shape[1])
        score = ratio(overlap.weight[tested], count) * (counts.total / mass)
        mean, low, high = bounds(score, simultaneous(1 - ALARM, len(tested)))
        short = beyond_luck((1 - mean) * mass, overlap.span.high, ALARM / max(len(tested), 1))
        off = ((low > 1) | ((high < 1) & short)) & (np.abs(mean - 1) > 2 * ROUNDING)
        if not off.any():
            yield passed(
                NAME, f"The weights add up for each action with enough rows ({len(tested):,})."
            )
            return
        share, worst = mass[off].sum() / counts.total, np.argmax(off * np.abs(mean - 1) * mass)
        others = f", the worst of {off.sum()} that are off" if off.sum() > 1 else ""
        yield found(
            NAME,
            share >= REAL_MASS,
            f"The weights of the action {case.scorer.checked.actions[tested[worst]]!r} add up to "
            f"{mean[worst]:.2f} times what they should{others}. That is {share:.0%} of the "
            "candidate's traffic.",
            check_propensities(case),
        )
