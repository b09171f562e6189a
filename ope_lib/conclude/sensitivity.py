"""How strong a hidden cause would have to be, to overturn a verdict on estimated propensities."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from ope_lib.arrays import Floats
from ope_lib.models.crossfit.nuisances import probability_of
from ope_lib.models.crossfit.training import Training
from ope_lib.models.screening import telling_first
from ope_lib.models.subsampling import thinned
from ope_lib.scoring.batch import Scorer, Scores
from ope_lib.scoring.statistics import Counts
from ope_lib.scoring.totals import Case, Statistic

ROWS, STAND_INS, MOST_FEATURES = 500, 8, 12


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


@dataclass(frozen=True)
class KnownCause(Statistic):
    """The feature that changes the logged action's odds most, as a yardstick for a hidden one."""

    feature: str
    odds: float  # the factor by which it does so, or less, in 19 rows of 20

    @classmethod
    def of_sample(cls, training: Training, scorer: Scorer) -> Self | None:
        examples, columns = training.examples, np.array(training.design.context.columns)
        if examples is None or not training.checked.schema.estimates_propensity:
            return None
        rows = thinned(len(examples.action), ROWS)
        context, action = examples.context.values[rows], examples.action[rows]
        model, count = scorer.folds[0]["propensity",], len(training.checked.actions)
        others = np.random.default_rng(0).integers(len(action), size=STAND_INS * len(action))

        def log_odds(context: Floats) -> Floats:
            repeated = probability_of(model, context, np.resize(action, len(context)), count)
            return np.asarray(logit(repeated.reshape(-1, len(action)).mean(0).clip(1e-9, 1 - 1e-9)))

        def without(column: str) -> Floats:
            mixed = np.tile(context, (STAND_INS, 1))
            return log_odds(np.where(columns == column, context[others], mixed))

        order, known = telling_first(examples.context.where(rows), action), log_odds(context)
        leading = list(dict.fromkeys(columns[order].tolist()))[:MOST_FEATURES]
        shifts = {name: np.quantile(np.abs(known - without(name)), 0.95) for name in leading}
        strongest = max(shifts, key=shifts.__getitem__, default=None)
        return cls(strongest, math.exp(shifts[strongest])) if strongest else None


def hidden_cause(odds: float, known: KnownCause | None) -> str:
    cause = f"A hidden cause that changed an action's odds by a factor of {odds:.2f}"
    beside = known and f" The strongest known one, {known.feature!r}, does so by {known.odds:.2f}."
    return f"{cause} could overturn it.{beside or ''}"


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
