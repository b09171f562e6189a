"""Weighted, the predictions for the logged actions average what the candidate's own do.

Of all the ways in which features could be out of balance, this is the one that moves the estimate.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ope_lib.audit.diagnostic import (
    ALARM,
    ROUNDING,
    Diagnostic,
    check_features,
    found,
    weight_noise,
)
from ope_lib.inference.intervals import bounds
from ope_lib.inference.score import ratio
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.contrasts import ROUNDING_ERROR
from ope_lib.scoring.noise import Noise
from ope_lib.scoring.statistics import Counts, Estimates, Overlap, Production
from ope_lib.scoring.totals import Case


class PredictionBalance(Diagnostic):
    per = "policy and metric"

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        plain = case.deciding.weighting == "plain" and case.deciding.uses_model
        if not (plain and case.study.features) or case.approximate:
            return
        sums, rows = case[Estimates], case[Counts].action_rows.sum()
        weighted = ratio(sums.weighted_reward - sums.correction, case[Overlap].by_bucket)
        gap, low, high = bounds(weighted - ratio(sums.q_target, case[Counts].by_bucket), 1 - ALARM)
        explained = case[Production].variance(rows) - case[Noise].squared_error / rows
        noise = math.sqrt(max(explained, 0)) * max(2 * ROUNDING, 3.3 * weight_noise(case))
        noise += ROUNDING_ERROR * case.scorer.checked.profile.rewards[case.metric].largest
        if (low > 0 or high < 0) and abs(gap) > max(np.ptp(lift.ends) / 2, noise):
            yield found(
                "predictions balanced",
                True,
                f"Weighting moves the mean predicted {case.metric!r} by {gap:+.3g}, where it "
                "should not move. Either a feature is an outcome, recorded after the action, or "
                "the propensities are wrong.",
                check_features(case),
            )
