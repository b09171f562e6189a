"""Where a lift comes from, and how well the model and the log support it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.inference.buckets import folded
from ope_lib.inference.intervals import bounds
from ope_lib.inference.score import SumBy, ratio
from ope_lib.result_fields import (
    ActionShift,
    CalibrationBin,
    Clipped,
    Exploration,
    Interval,
    ModelQuality,
)
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import (
    WEIGHT_EDGES,
    ActionOverlap,
    Counts,
    Estimates,
    Overlap,
    Production,
    by_weight,
    effective,
)
from ope_lib.scoring.totals import Case, Statistic
from ope_lib.study import name_of

SHOWN_ACTIONS = 30
WELL_EXPLORED = 5  # an action is, if the candidate takes it at most this many times as often
CALIBRATION_BINS = 1024


@dataclass(frozen=True)
class Clipping(Statistic):
    """With weights binned, bins × coarse buckets, any cap at a bin's edge can be applied later."""

    per = "policy and metric"
    weighted: Floats  # Σ w (r − q); without a model, q is 0
    plain: Floats  # Σ (r − q)

    @classmethod
    def of(cls, scores: Scores) -> Self:
        rows, by = scores.audited, by_weight(scores)
        if scores.batch.scorer.estimators.deciding[scores.policy].uses_model:
            return cls(by(rows.correction), by(rows.residual))
        return cls(by(rows.weighted_reward), by(rows.reward))

    def curve(self, case: Case) -> list[Clipped]:
        counts, groups, one = case[Counts], self.plain.shape[1], WEIGHT_EDGES.searchsorted(1)
        caps = np.arange(one, max(np.flatnonzero(case[Overlap].bin_rows)[-1], one) + 1)
        beyond = self.plain.sum(0) - self.plain.cumsum(0)
        terms = (self.weighted.cumsum(0) + WEIGHT_EDGES[:, None] * beyond)[caps]
        if case.deciding.uses_model:
            terms += folded(case[Estimates].q_target, groups)
        score = ratio(terms, folded(counts.by_bucket, groups)) * (counts.total / counts.decisions)
        return [
            Clipped(cap=WEIGHT_EDGES[cap], value=Interval(point=point, low=low, high=high))
            for cap, point, low, high in zip(caps, *bounds(score, case.study.level), strict=True)
        ]


@dataclass(frozen=True)
class ActionGains(Statistic):
    per = "policy and metric"
    by_action: Floats  # the doubly robust total less production's

    @classmethod
    def of(cls, scores: Scores) -> Self:
        by, rows = scores.batch.by_action, scores.audited
        return cls(scores.predictions.gain + by(rows.correction) - by(rows.reward))


@dataclass(frozen=True)
class Calibration(Statistic):
    per = "metric"
    bins: Floats  # rows, Σ q and Σ r in each bin of q
    squared_error: float

    @classmethod
    def of(cls, scores: Scores) -> Self:
        q, reward = scores.predictions.q_shared, scores.rows.reward
        span = scores.batch.checked.profile.rewards[scores.metric]
        share = np.clip((q - span.low) / (span.high - span.low or 1.0), 0, 1)
        bins = (np.sqrt(share) * (CALIBRATION_BINS - 1)).astype(np.int64)
        by, error = SumBy(bins, (CALIBRATION_BINS,), None), reward - q
        return cls(np.array([by.count(), by(q), by(reward)]), float(error @ error))

    def quality(self, case: Case) -> ModelQuality:
        counts, given = self.bins[0], case.metric in case.scorer.checked.inputs.predictions
        error, constant = self.squared_error / counts.sum(), case[Production].variance(counts.sum())
        tenth = np.minimum((counts.cumsum() - counts / 2) * 10 // counts.sum(), 9).astype(int)
        return ModelQuality(
            name="given" if given else name_of(case.study.reward_model),
            rmse=np.sqrt(error),
            constant_rmse=np.sqrt(constant),
            skill=1 - error / constant if constant else None,
            calibration=[
                CalibrationBin(rows=int(count), predicted=q / count, observed=reward / count)
                for count, q, reward in np.array([np.bincount(tenth, sums) for sums in self.bins]).T
                if count
            ],
        )


def action_shifts(case: Case, gained: bool) -> list[ActionShift]:
    if (overlap := case.get(ActionOverlap)) is None:
        return []
    counts, gains = case[Counts], np.full(len(overlap.mass), np.nan)
    before, after = counts.by_action / counts.total, overlap.mass / counts.total
    if gained and (own := case.get(ActionGains)):
        # Measured from production's mean, so traffic that moves to an average action adds nothing.
        gains = (own.by_action - (after - before) * case[Production].by_bucket.sum()) / counts.total
    ess, rows = effective(overlap.weight.sum(1), overlap.squares), counts.action_rows
    wanted = np.ceil(np.maximum(after * rows.sum() / WELL_EXPLORED - rows, 0))
    shown = np.argsort(-np.abs(after - before).round(12), kind="stable")[:SHOWN_ACTIONS]
    return [
        ActionShift(
            action=name,
            rows=int(rows[i]),
            logged_share=before[i],
            candidate_share=after[i],
            contribution=gains[i],
            ess=ess[i],
            rows_wanted=int(wanted[i]),
        )
        for i, name in zip(shown, case.scorer.checked.actions[shown].tolist(), strict=True)
    ]


def exploration(case: Case, covered: bool) -> list[Exploration]:
    """If the logger follows the candidate with chance s, a weight w becomes w / (1 − s + s w).

    Unless the log `covered` the candidate, weight that is missing is traffic never explored.
    """
    overlap, count = case[Overlap], case[Counts].total
    filled, rows = overlap.bin_weight > 0, overlap.bin_rows.sum()
    shares = overlap.bin_weight[filled] / (overlap.total if covered else max(overlap.total, count))
    weights = overlap.bin_weight[filled] / overlap.bin_rows[filled] * rows / count
    now, unexplored = effective(overlap.total, overlap.squares), max(1 - shares.sum(), 0)

    def second_moment(share: float) -> float:
        explored = shares @ (weights / (1 - share + share * weights))
        return float(explored + unexplored / max(share, 1e-9))

    def option(share: float) -> Exploration:
        ess = min(
            rows, (now * second_moment(0) if covered and now else rows) / second_moment(share)
        )
        width = np.sqrt(now / ess) if covered and now else None
        return Exploration(share=share, ess=ess * case[Counts].decisions / count, width_ratio=width)

    return [option(share) for share in (0.01, 0.05, 0.2)]
