"""Tests of the propensities. Whatever came before a step, its own weight averages 1.

The product of the weights does not, among the episodes that are still running: earlier actions
decide which those are, and in what state.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import (
    ALARM,
    ROUNDING,
    Diagnostic,
    beyond_luck,
    check_features,
    could_mislead,
    found,
    passed,
)
from ope_lib.audit.feature_balance import FeatureBalance
from ope_lib.audit.mean_weight import MeanWeight
from ope_lib.audit.sample_size import SampleSize
from ope_lib.audit.unseen_actions import UnseenActions
from ope_lib.audit.weight_by_period import WeightByPeriod
from ope_lib.inference.intervals import bounds
from ope_lib.inference.score import ratio
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import Counts, Overlap
from ope_lib.scoring.totals import Case, Statistic, Totals
from ope_lib.settings.episodes.batch import EpisodeBatch

OF_ONE_STEP: tuple[type[Diagnostic], ...]
OF_ONE_STEP = UnseenActions, SampleSize, MeanWeight, WeightByPeriod, FeatureBalance
HEAVIEST = 8  # of the earlier weights, so that no few episodes decide a test


class _OneStep(Scores):
    @property
    def weight(self) -> Floats:
        return self.rows.weights["slot"]


@dataclass(frozen=True)
class SingleSteps(Diagnostic):
    """The diagnostics for single decisions, on each step's own weight."""

    per = "policy and metric"
    totals: Totals

    @classmethod
    def of(cls, scores: Scores) -> Self:
        alone = _OneStep(scores.batch, scores.policy, scores.metric)
        kinds: tuple[type[Statistic], ...] = Overlap, *OF_ONE_STEP
        return cls({kind.key(scores.policy, scores.metric, ()): kind.of(alone) for kind in kinds})

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        case = stepwise(case)
        for test in filter(None, map(case.get, OF_ONE_STEP)):
            # The horizon counts episodes, in place of the effective rows.
            yield from (c for c in test.checks(case, lift) if c.name != "effective sample size")

    def figures(self, case: Case) -> dict[str, Any]:
        tests = filter(None, map((case := stepwise(case)).get, OF_ONE_STEP))
        return {name: value for test in tests for name, value in test.figures(case).items()}


def stepwise(case: Case) -> Case:
    """With weights that average 1. Unless it is of episodes, its own do."""
    alone = case.get(SingleSteps)
    return replace(case, totals=case.totals | alone.totals) if alone else case


@dataclass(frozen=True)
class FreshDraws(Diagnostic):
    """The same holds where the candidate would lead: with u for the weight before a step, capped,
    u (w − 1) averages 0, and so does u (w Q − V)."""

    per = "policy and metric"
    sums: Floats  # by bucket: Σ u and Σ u w past the first step, and Σ u w (Q − V)

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, own = cast(EpisodeBatch, scores.batch), scores.rows.weights["slot"]
        before = np.minimum(batch.along("before", scores.policy), HEAVIEST)
        advantage = batch.along("advantage", scores.policy, scores.metric)
        later = before - batch.opens
        terms = later, later * own, before * own * advantage
        return cls(np.array([*map(batch.by_bucket, terms)]))

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        (due, weight, advantage), name = self.sums, "draws afresh"
        mean, low, high = bounds(ratio(weight, due), 1 - ALARM)
        heaviest = HEAVIEST * stepwise(case)[Overlap].span.high
        off = low > 1 or (high < 1 and beyond_luck(due.sum() - weight.sum(), heaviest, ALARM))
        if off and abs(mean - 1) > ROUNDING:
            yield found(
                name,
                True,
                f"After steps that the candidate would have taken, the next one's weight averages "
                f"{mean:.3g} where it should average 1.",
                "Give each row the probability of its action given all the earlier steps. An "
                "action that was drawn once and then kept has the probability 1 from then on.",
            )
        elif due.any():
            yield passed(name, "A step's weight averages 1 after the candidate's own steps too.")
        counts = case[Counts]
        score = ratio(advantage, counts.by_bucket) * (counts.total / counts.decisions)
        gap, low, high = bounds(score, 1 - ALARM)
        rounding = 1e-9 * case.scorer.checked.profile.rewards[case.metric].largest
        moved = low > rounding or high < -rounding
        if case.deciding.uses_model and moved and could_mislead(abs(gap), lift):
            yield found(
                "predictions balanced",
                True,
                f"Weighting moves the predicted {case.metric!r} of an episode by {gap:+.3g}, where "
                "it should not move. Either a feature was recorded after its step's action, or the "
                "propensities are wrong.",
                check_features(case),
            )
