"""How strong a hidden cause would have to be, to overturn a verdict on estimated propensities."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import (
    Counts,
)
from ope_lib.scoring.totals import Case, Statistic


@dataclass(frozen=True)
class Exposure(Statistic):
    per = "policy and metric"
    sums: Floats  # Σ (w − π) |r − q| over negative residuals, and over positive ones

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch, rows = scores.batch, scores.audited
        if not batch.checked.schema.estimates_propensity:
            return None
        odds = batch.counted(rows.weight * (1 - batch.propensity))
        return cls(np.maximum([-rows.residual, rows.residual], 0) @ odds)

    def confounding(self, case: Case, rises: bool, slack: float) -> float | None:
        """`slack` is how far the lift's interval is from losing its verdict."""
        baseline = case.study.baseline
        sums = self.sums + (0 if baseline is None else case.of(baseline)[Exposure].sums[::-1])
        against, in_favour = sums[:: 1 if rises else -1] / case[Counts].decisions
        return overturning_odds(slack, (against, in_favour))


def overturning_odds(slack: float, exposure: tuple[float, float]) -> float | None:
    """The least Γ of Tan's marginal sensitivity model whose worst bias could use up `slack`.

    A hidden cause may multiply each row's odds of its action by 1/Γ to Γ. The bias is then at
    most (Γ − 1) a + (1 − 1/Γ) b, where a and b total the residuals against and for the verdict.
    """
    against, in_favour = exposure
    if against <= 0:
        return in_favour / (in_favour - slack) if in_favour > slack else None
    middle = against - in_favour + slack
    return (middle + math.sqrt(middle**2 + 4 * against * in_favour)) / (2 * against)
