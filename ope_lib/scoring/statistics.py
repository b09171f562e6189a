"""The statistics behind every estimate. Diagnostics and breakdowns keep their own beside them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.estimators.estimator import Variants, select
from ope_lib.estimators.rows import Rows
from ope_lib.inference.score import Score, SumBy, mean, ones
from ope_lib.kernels import compiled
from ope_lib.lazy import lazy
from ope_lib.log.merge import Span
from ope_lib.provenance import checksum
from ope_lib.scoring.batch import ScoredBatch, Scores
from ope_lib.scoring.totals import Statistic

# Weights are binned by powers of two. Bin 0 holds the weight 0, and bin k those up to edge k.
WEIGHT_EDGES = np.array([0.0, *2.0 ** np.arange(-4, 27)])
ACTION_BINS = 2**18  # actions × groups of buckets


@dataclass(frozen=True)
class Counts(Statistic):
    by_bucket: Floats  # each row with its row weight
    decisions: float  # the same in all, but a slate counts once
    checksum: int
    action_rows: Floats
    by_action: Floats  # with row weights
    slice_rows: dict[str, Floats]

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, decisions = scores.batch, scores.batch.decisions
        every = ones(len(batch))
        used = [batch.logged, *decisions.rewards.values(), *batch.context.T, batch.bucket]
        used += [] if decisions.schema.estimates_propensity else [decisions.propensity]
        return cls(
            batch.by_bucket(every),
            float(batch.counted(every if batch.opens is None else batch.opens).sum()),
            checksum(decisions.row_keys, used),
            batch.by_action.count(),
            batch.by_action(every),
            {cut: by.count().sum(1) for cut, by in batch.cuts.items()},
        )

    @lazy
    def total(self) -> float:
        return float(self.by_bucket.sum())


@dataclass(frozen=True)
class Overlap(Statistic):
    """A candidate's weights, as its deciding estimator uses them."""

    per = "policy"
    by_bucket: Floats
    squares: float
    span: Span
    bin_rows: Floats
    bin_weight: Floats
    by_slice: dict[str, tuple[Floats, Floats]]  # by cut: each slice's Σw and Σw²

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, weight, bins = scores.batch, scores.weight, by_weight(scores)
        counted = batch.counted(weight)
        squares = weight * counted  # summing applies the row weight once more
        return cls(
            batch.by_bucket(weight),
            float(counted @ counted),
            Span.of(counted),
            bins.count().sum(1),
            bins(weight).sum(1),
            {cut: (by(weight).sum(1), by(squares).sum(1)) for cut, by in batch.cuts.items()},
        )

    @lazy
    def total(self) -> float:
        return float(self.by_bucket.sum())


@dataclass(frozen=True)
class ActionOverlap(Statistic):
    """A candidate's weights for each action, where its traffic to each is known."""

    per = "policy"
    mass: Floats  # Σ π(a|x)
    weight: Floats  # actions × groups of buckets
    squares: Floats
    span: Span

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch, count = scores.batch, len(scores.batch.checked.actions)
        if batch.checked.inputs.policies[scores.policy].logged_only:
            return None
        weight = scores.rows.weights.get("slot", scores.weight)
        counted, groups = batch.counted(weight), min(batch.coarse, max(8, ACTION_BINS // count))
        by_action = batch.split(batch.logged, count, groups)(weight)
        squares = batch.by_action(weight * counted)
        return cls(scores.predictions.mass, by_action, squares, Span.of(counted))


@dataclass(frozen=True)
class Production(Statistic):
    """The logging policy's own rewards."""

    per = "metric"
    by_bucket: Floats
    value: Score
    slices: dict[str, Score]
    events: dict[str | None, Floats]  # by cut: rows above the lowest reward, and below the highest
    moments: Floats  # Σ (r − lowest) and Σ (r − lowest)²

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, reward, is_event = scores.batch, scores.rows.reward, events(scores)
        centred = reward - batch.checked.profile.rewards[scores.metric].low
        value = batch.per_decision(mean(reward))
        return cls(
            batch.by_bucket(reward),
            value.map(batch.by_bucket),
            {cut: value.map(by) for cut, by in batch.cuts.items()},
            {None: is_event.sum(1)}
            | {
                cut: np.array([by.count(e).sum(1) for e in is_event])
                for cut, by in batch.cuts.items()
            },
            np.array([centred.sum(), centred @ centred]),
        )

    def variance(self, rows: float) -> float:
        return float(max(self.moments[1] / rows - (self.moments[0] / rows) ** 2, 0))


@dataclass(frozen=True)
class Estimates(Statistic):
    per = "policy and metric"
    scores: dict[str, Variants]  # by estimator
    slices: dict[str, Variants]  # the deciding estimator by cut: slices × coarse buckets
    # A user's own formula on production's rows, by estimator: whole, and by cut.
    production: dict[str, dict[str | None, Score]]
    weighted_reward: Floats  # by bucket, as are the next two
    correction: Floats  # Σ w (r − q)
    q_target: Floats

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, rows, estimators = scores.batch, scores.rows, scores.batch.scorer.estimators
        logged_only = batch.checked.inputs.policies[scores.policy].logged_only
        usable = {
            n: e for n, e in estimators.reported.items() if e.needs_only_weights or not logged_only
        }
        found = {
            name: {
                key: batch.per_decision(score) for key, score in estimator.variants(rows).items()
            }
            for name, estimator in usable.items()
        }
        q_shared = scores.predictions.q_shared
        as_logged = Rows(rows.reward, ones(len(batch)), q_shared, q_shared)
        own = {
            n: batch.per_decision(e.formula(as_logged)) for n, e in usable.items() if e.users_own
        }
        sums = {None: batch.by_bucket} | batch.cuts
        deciding = estimators.deciding[scores.policy]

        def summed(variants: Variants, by: SumBy) -> Variants:
            return {parameter: score.map(by) for parameter, score in variants.items()}

        return cls(
            {name: summed(variants, batch.by_bucket) for name, variants in found.items()},
            {cut: summed(found[deciding.name], by) for cut, by in batch.cuts.items()},
            {name: {cut: score.map(by) for cut, by in sums.items()} for name, score in own.items()},
            batch.by_bucket(scores.audited.weighted_reward),
            batch.by_bucket(scores.audited.correction),
            batch.by_bucket(rows.q_target),
        )

    @lazy
    def tuned(self) -> dict[str, float | None]:
        return {name: select(variants) for name, variants in self.scores.items()}


def effective(total: Floats | float, squares: Floats | float) -> Floats:
    """Kish's effective sample size."""
    size: Floats = np.square(total) / np.maximum(squares, np.finfo(float).tiny)
    return size


def events(scores: Scores) -> Floats:
    """1 for the rewards that are above the lowest, and for those below the highest."""
    return scores.for_model(_events)


def _events(scores: Scores) -> Floats:
    reward, span = scores.rows.reward, scores.batch.checked.profile.rewards[scores.metric]
    return np.array([reward > span.low, reward < span.high], float)


def by_weight(scores: Scores) -> SumBy:
    """Sums by bin of the weight, each split by coarse bucket."""
    return scores.batch.once(_by_weight, scores.batch, scores.policy)


def _by_weight(batch: ScoredBatch, policy: str) -> SumBy:
    return batch.split(_weight_bins(batch.audited(policy), WEIGHT_EDGES), len(WEIGHT_EDGES))


@compiled()
def _weight_bins(weight: Floats, edges: Floats) -> Ints:
    """From the exponent's bits. A weight that passes an edge by rounding alone stays below it."""
    exponent = (weight * (1 - 1e-9) / edges[1]).view(np.int64) >> 52
    bins: Ints = (np.minimum(np.maximum(exponent - 1022, 0), len(edges) - 2) + 1) * (weight > 0)
    return bins
