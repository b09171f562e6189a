"""The variance that the rewards' noise should bring, given the weights that occurred.

The sample's own variance is too small when the heavy rows happen to have had no event. Rare
events that failed to occur hide a higher value, not a lower, so each side has its own floor.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.inference.score import ones
from ope_lib.kernels import compiled
from ope_lib.scoring.batch import ScoredBatch, Scores
from ope_lib.scoring.statistics import Counts, Estimates
from ope_lib.scoring.totals import Case, Statistic

Term = tuple[Case, bool, int]  # a candidate, whether it stands for production, and its sign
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
        batch, span = scores.batch, scores.batch.checked.profile.rewards[scores.metric]
        weights = batch.once(_weights, batch)
        own = weights[0], weights[_place(scores.batch.study.policies, scores.policy)]
        q, reward = (scores.predictions.q_shared, scores.predictions.q_logged), scores.rows.reward
        # A refined q holds only where the candidate plays, and row weights may differ there.
        refined = any(scores.policy in fold for fold in batch.nuisances.refinements(scores.metric))
        played, size = bool(refined or batch.study.row_weight), batch.counted(ones(len(batch)))
        low, width = float(span.low), float(span.high - span.low or 1.0)
        sums = [
            _sums(u, predicted, reward, size, weights, low, width, played)
            for u, predicted in zip(own, q, strict=True)
        ]
        alone, paired = (np.stack(each, 1) for each in zip(*sums, strict=True))
        residual, clustered = reward - q[0], batch.checked.schema.unit_name is not None
        return cls(
            squared_error=float(residual @ residual),
            errors=alone[0],
            shape=alone[1],
            expected=paired[0],
            upward=alone[2],
            skewed=paired[1],
            observed=paired[2] if clustered else None,
            residual=batch.by_bucket(residual) if clustered else None,
        )

    def scales(self, counts: Counts) -> Floats:
        """Variance over v(q). The candidate's rows may hold no event, so the log's count too."""
        borrowed = BORROWED_EVENTS * counts.total / counts.action_rows.sum()
        overall = self.errors[0] / self.shape[0]
        return np.asarray((self.errors + borrowed * overall) / (self.shape + borrowed))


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
    """Errors, shape and upward; then expected, skewed and observed, for each of the `weights`."""
    paired, errors, shapes, upward = np.zeros((3, len(weights))), 0.0, 0.0, 0.0
    for place in range(len(weights)):
        other, errors, shapes, upward = weights[place], 0.0, 0.0, 0.0
        expected, skewed, observed = 0.0, 0.0, 0.0
        for row in range(len(q)):
            u, share = own[row], min(max((q[row] - low) / width, 0.0), 1.0)
            # A row weight may follow the reward, so its square goes with the errors that occurred.
            error = (size[row] * (reward[row] - q[row])) ** 2
            shape = size[row] * (share * (1 - share) + 1e-6)  # exact for clicks
            among = min(max(u, 0.0), 1.0) if played else 1.0
            errors, shapes = errors + among * error, shapes + among * shape
            upward += u * u * shape * (1 - share)
            expected += u * shape * other[row]
            skewed += u * u * shape * (1 - 2 * share) * other[row]
            observed += u * error * other[row]
        paired[0, place], paired[1, place], paired[2, place] = expected, skewed, observed
    return np.array([errors, shapes, upward]), paired


def least_variance(terms: list[Term]) -> tuple[float, float]:
    """Of a value or of a difference: below its estimate, and above."""
    places = _places(terms)
    signs, counts = np.array([sign for _, _, sign in terms]), terms[0][0][Counts]
    whole, sides = 0.0, np.zeros(2)
    for (case, logger, sign), place in zip(terms, places, strict=True):
        noise, own = case[Noise], int(not logger)
        scale, expected = noise.scales(counts)[own], noise.expected[own]
        whole += scale * sign * (expected[places] @ signs)
        sides += scale * np.array([expected[place] - noise.upward[own], noise.upward[own]])[::sign]
    floors = np.minimum(max(whole, 0), 2 * sides) * _design_effect(terms) / counts.decisions**2
    return floors[0], floors[1]


def _design_effect(terms: list[Term]) -> float:
    """A unit's rows may add to each other's noise, or cancel it."""
    places, counts = _places(terms), terms[0][0][Counts]
    signs = np.array([sign for _, _, sign in terms])
    apart, by_unit = 0.0, np.zeros_like(counts.by_bucket)
    for case, logger, sign in terms:
        noise = case[Noise]
        if noise.observed is not None and noise.residual is not None:
            apart += sign * (noise.observed[int(not logger), places] @ signs)
            by_unit += sign * (noise.residual if logger else case[Estimates].correction)
    together = np.square(by_unit - counts.by_bucket * by_unit.sum() / counts.total).sum()
    return float(together / apart) if apart > 0 else 1.0


def expected_third_moment(terms: list[Term]) -> float:
    """Of the same noise, as if each reward were a beta variable on the rewards' span."""
    places, first, third = _places(terms), terms[0][0], 0.0
    if first.study.row_weight:  # they may follow the reward, and turn the skew
        return 0.0
    span = first.scorer.checked.profile.rewards[first.metric]
    width = span.high - span.low or 1.0
    for (case, logger, sign), place in zip(terms, places, strict=True):
        noise, own = case[Noise], int(not logger)
        scale, skewed = min(noise.scales(first[Counts])[own] / width**2, 1), noise.skewed[own]
        cubes = 4 * skewed[place] - 3 * skewed[places].sum()  # its part of (u − w')³
        third += sign * width**3 * 2 * scale**2 / (1 + scale) * cubes
    return third * _design_effect(terms) ** 2 / first[Counts].decisions ** 3


def _places(terms: list[Term]) -> list[int]:
    return [0 if logger else _place(case.study.policies, case.policy) for case, logger, _ in terms]


def _weights(batch: ScoredBatch) -> Floats:
    return np.array([ones(len(batch)), *map(batch.audited, batch.study.policies)])


def _place(policies: dict[str, object], name: str) -> int:
    return 1 + list(policies).index(name)
