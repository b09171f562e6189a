"""The variance that the rewards' noise should bring, given the weights that occurred.

The sample's own variance is too small when the heavy rows happen to have had no event. Rare
events that failed to occur hide a higher value, not a lower, so each side has its own floor.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.inference.intervals import Floors
from ope_lib.inference.score import ones
from ope_lib.kernels import compiled
from ope_lib.scoring.batch import ScoredBatch, Scores
from ope_lib.scoring.statistics import Counts, Estimates
from ope_lib.scoring.totals import Case, Statistic

BLOCK = 1024  # rows whose terms are worked out side by side, and stay in the cache
BORROWED_EVENTS = 2


@dataclass(frozen=True)
class Noise(Statistic):
    """By the candidate's own reward model, so that no other candidate plays a part in it.

    With u for production's weight 1 and then the candidate's w, q for the shared prediction and
    then the candidate's, and w' for 1 and then each candidate's weight:
    """

    per = "policy and metric"
    squared_error: float  # Σ (r − q)², of the shared prediction and with no row weights
    errors: Floats  # Σ (r − q)²
    shape: Floats  # Σ v(q), where v is the variance that a bounded reward has at its mean q
    expected: Floats  # Σ u w' v(q)
    upward: Floats  # the part of Σ u² v(q) that is from rewards above q
    skewed: Floats  # Σ u² w' v(q) (1 − 2 q), with q as a share of the rewards' span
    observed: Floats | None  # Σ u w' (r − q)², and the next one, only where there are units
    residual: Floats | None  # by bucket

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, policy, q = scores.batch, scores.policy, scores.predictions
        # A refined q holds only where the candidate plays, and row weights may differ there.
        refined = any(policy in fold for fold in batch.nuisances.refinements(scores.metric))
        own = _summed(scores, scores.weight, q.q_logged, bool(refined or batch.study.row_weight))
        logged, error, residual = scores.for_model(_as_logged)
        alone, paired = (np.stack(each, 1) for each in zip(logged, own, strict=True))
        return cls(
            squared_error=error,
            errors=alone[0],
            shape=alone[1],
            expected=paired[0],
            upward=alone[2],
            skewed=paired[1],
            observed=None if residual is None else paired[2],
            residual=residual,
        )


def _as_logged(scores: Scores) -> tuple[tuple[Floats, Floats], float, Floats | None]:
    batch, q = scores.batch, scores.predictions.q_shared
    residual, clustered = scores.rows.reward - q, batch.checked.schema.unit_name is not None
    sums = _summed(scores, ones(len(q)), q, False)
    return sums, float(residual @ residual), batch.by_bucket(residual) if clustered else None


def _summed(scores: Scores, own: Floats, q: Floats, played: bool) -> tuple[Floats, Floats]:
    batch, span = scores.batch, scores.batch.checked.profile.rewards[scores.metric]
    size, weights = batch.counted(ones(len(batch))), batch.once(_weights, batch)
    low, width = float(span.low), float(span.high - span.low or 1.0)
    return _sums(own, q, scores.rows.reward, size, weights, low, width, played)


def _weights(batch: ScoredBatch) -> Floats:
    return np.column_stack([ones(len(batch)), *map(batch.audited, batch.study.policies)])


@compiled(fastmath={"reassoc", "arcp"}, error_model="numpy")
def _sums(
    own: Floats,
    q: Floats,
    reward: Floats,
    size: Floats,
    weights: Floats,
    low: float,
    width: float,
    played: bool,
) -> tuple[Floats, Floats]:
    """Errors, shape and upward; then expected, skewed and observed, by column of `weights`."""
    paired, errors, shapes, upward = np.zeros((3, weights.shape[1])), 0.0, 0.0, 0.0
    expected, skewed, observed = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK)
    for start in range(0, len(q), BLOCK):
        rows = slice(start, start + BLOCK)
        us, qs, rewards, sizes = own[rows], q[rows], reward[rows], size[rows]
        for row in range(len(us)):
            u, share = us[row], min(max((qs[row] - low) / width, 0.0), 1.0)
            # A row weight may follow the reward, so its square goes with the errors that occurred.
            error = (sizes[row] * (rewards[row] - qs[row])) ** 2
            shape = sizes[row] * (share * (1 - share) + 1e-6)  # exact for clicks
            among = min(max(u, 0.0), 1.0) if played else 1.0
            errors, shapes = errors + among * error, shapes + among * shape
            upward += u * u * shape * (1 - share)
            expected[row], observed[row] = u * shape, u * error
            skewed[row] = u * u * shape * (1 - 2 * share)
        others = weights[rows]
        for row in range(len(us)):
            if us[row] != 0:  # as it is in few rows, for a candidate that picks one action
                for place in range(weights.shape[1]):
                    paired[0, place] += expected[row] * others[row, place]
                    paired[1, place] += skewed[row] * others[row, place]
                    paired[2, place] += observed[row] * others[row, place]
    return np.array([errors, shapes, upward]), paired


@dataclass(frozen=True, eq=False)
class ArmNoise:
    """The part of a case's Noise that is the candidate's, or production's."""

    place: int  # among the weights
    expected: list[float]  # this and the next two are in the reward's own units
    upward: float
    skewed: list[float]
    observed: Floats | None
    by_unit: Floats | None  # its errors by bucket, centred
    decisions: float

    @classmethod
    def of(cls, case: Case, production: bool) -> ArmNoise:
        noise, counts, own, by_unit = case[Noise], case[Counts], int(not production), None
        span = case.scorer.checked.profile.rewards[case.metric]
        # Variance over v(q). The candidate's rows may hold no event, so the log's count too.
        borrowed = BORROWED_EVENTS * counts.total / counts.action_rows.sum()
        overall, width = noise.errors[0] / noise.shape[0], span.high - span.low or 1.0
        scale = (noise.errors[own] + borrowed * overall) / (noise.shape[own] + borrowed)
        # As if each reward were a beta variable. Row weights may follow it, and turn the skew.
        share = 0 if case.study.row_weight else min(scale / width**2, 1)
        if noise.residual is not None:
            by_unit = noise.residual if production else case[Estimates].correction
            by_unit = by_unit - counts.by_bucket * by_unit.sum() / counts.total
        return cls(
            0 if production else 1 + list(case.study.policies).index(case.policy),
            (scale * noise.expected[own]).tolist(),
            float(scale * noise.upward[own]),
            (width**3 * 2 * share**2 / (1 + share) * noise.skewed[own]).tolist(),
            None if noise.observed is None else noise.observed[own],
            by_unit,
            counts.decisions,
        )


def expected_noise(arms: list[ArmNoise]) -> tuple[Floors, float]:
    """Of a value or of a difference: the least variance on each side, and the third moment."""
    signed = list(zip(arms, (1, -1), strict=False))
    whole = below = above = third = 0.0
    for arm, sign in signed:
        whole += sign * sum(theirs * arm.expected[other.place] for other, theirs in signed)
        lower, upper = (arm.expected[arm.place] - arm.upward, arm.upward)[::sign]
        below, above = below + lower, above + upper
        cubes = 4 * arm.skewed[arm.place] - 3 * sum(arm.skewed[other.place] for other in arms)
        third += sign * cubes  # its part of (u − w')³
    effect, size = _design_effect(signed), arms[0].decisions
    below, above = (min(max(whole, 0), 2 * side) * effect / size**2 for side in (below, above))
    return (below, above), third * effect**2 / size**3


def _design_effect(signed: list[tuple[ArmNoise, int]]) -> float:
    """A unit's rows may add to each other's noise, or cancel it."""
    apart, together = 0.0, np.zeros(1)
    for arm, sign in signed:
        if arm.observed is not None and arm.by_unit is not None:
            apart += sign * sum(theirs * arm.observed[other.place] for other, theirs in signed)
            together = together + sign * arm.by_unit
    return float(together @ together / apart) if apart > 0 else 1.0
