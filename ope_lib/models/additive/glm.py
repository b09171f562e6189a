"""Fit a generalised linear model with pooled and per-action coefficients, by Newton's method."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ope_lib.arrays import Floats, Ints
from ope_lib.kernels import add_by_cell
from ope_lib.lazy import lazy
from ope_lib.models.additive.shrinkage import Moments, Prior, Solution, solve, tune

RUN_ROWS, RUN_VALUES = 1024, 32_768  # of the design at a time, to stay in the processor's cache
MOST_PASSES = 10
STEPS_PER_PASS = 2
SETTLED = 0.003  # a pass that moves the fit by less than this share of the noise is the last
STEADY = 0.7  # noise is steady once a pass leaves this share of it
LONGEST_STEP = 3.0  # in log odds, beyond which Newton's approximation is not trusted


def sigmoid(score: Floats) -> Floats:
    half = np.asarray(0.5 * score)  # reused, since fresh memory costs more than the arithmetic
    np.tanh(half, out=half)
    half += 1
    half *= 0.5
    return half


@dataclass(frozen=True)
class Problem:
    """Rows are sorted by action. Actions are numbered from 0 with none skipped."""

    design: NDArray[np.float32]  # functions × rows
    target: Floats  # 0 or 1 if logistic, else standardised
    weight: Floats
    action: Ints
    unit: Ints  # numbered from 0
    logistic: bool
    count: Floats | float = 1.0  # how many equal rows each stands for

    def tallied(self) -> Problem:
        """For clicks with no features or weights, whose rows may then be in any order."""
        count = np.bincount(2 * self.action + (self.target > 0))
        cell = np.flatnonzero(count)
        design, weight = self.design[:, : len(cell)], self.weight[: len(cell)]
        return Problem(
            design,
            (cell % 2).astype(float),
            weight,
            cell // 2,
            cell,
            True,
            count[cell].astype(float),
        )

    @lazy
    def runs(self) -> list[tuple[int, slice]]:
        """Short stretches of rows that share an action."""
        changes = np.flatnonzero(np.diff(self.action)) + 1
        size = max(RUN_ROWS, RUN_VALUES // len(self.design))
        edges = np.union1d(changes, [*range(0, len(self.action), size), len(self.action)])
        return [(self.action[start], slice(start, end)) for start, end in pairwise(edges.tolist())]


def regress(problem: Problem, prior: Prior, tally: bool = False) -> tuple[Floats, Floats]:
    """Pooled coefficients, and each action's departure from them, for every function."""
    rate = np.average(problem.target, weights=problem.weight)
    unit_noise, rows = _unit_noise(problem, prior, rate), len(problem.target)
    problem = problem.tallied() if tally else problem
    score = np.full(len(problem.target), np.log(rate / (1 - rate)) if problem.logistic else rate)
    freedom, moments = 1.0, None
    last_base = 0.0 if problem.logistic else np.inf
    # Rare events carry so little precision that a long step would pass for a short one.
    settled = SETTLED * (4 * rate * (1 - rate) if problem.logistic else 1)
    for _ in range(MOST_PASSES):
        mean = sigmoid(score) if problem.logistic else score
        slope = (mean * (1 - mean)).clip(1e-6) if problem.logistic else np.ones(len(mean))
        residual, precision = problem.target - mean, problem.count * problem.weight * slope
        if moments is None or problem.logistic:
            moments = _moments(problem, prior, score + residual / slope, precision)
        base = _row_noise(problem, residual, precision, freedom)
        # While the noise still falls, it could hide a small but real effect.
        steady, last_base = base > STEADY * last_base, base
        noise = base + unit_noise
        for _ in range(STEPS_PER_PASS if steady else 0):
            prior, supported = tune(prior, solve(moments, prior, noise))
            moments, prior = moments.where(supported), prior.where(supported)
        solution = solve(moments, prior, noise)
        prior = tune(prior, solution)[0]
        freedom = solution.freedom.sum()
        step = _scores(problem, prior, solution) - score
        score += step.clip(-LONGEST_STEP, LONGEST_STEP) if problem.logistic else step
        if steady and precision @ step**2 / rows < settled * base:
            break
    pooled = np.zeros(len(problem.design))
    own = np.zeros((len(solution.own), len(problem.design)))
    pooled[prior.pooled], own[:, prior.own] = solution.pooled, solution.own
    return pooled, own


def _moments(problem: Problem, prior: Prior, target: Floats, precision: Floats) -> Moments:
    used, place = np.unique(prior.function, return_inverse=True)
    pooled, own = place[~prior.is_own], place[prior.is_own]
    # Clicks are far noisier than single precision. Other rewards may have next to no noise.
    root = np.sqrt(precision).astype(np.float32 if problem.logistic else np.float64)
    total = np.zeros((len(used) + 1, len(used) + 1))
    by_action = np.zeros((problem.action[-1] + 1, len(own), len(used) + 1))
    for action, rows in problem.runs:
        block = np.empty((len(used) + 1, rows.stop - rows.start), root.dtype)
        block[:-1], block[-1] = problem.design[used, rows], target[rows]
        block *= root[rows]
        products = block @ block.T
        total += products
        by_action[action] += products[own]
    return Moments(
        total[pooled][:, pooled],
        total[pooled, -1],
        by_action.take(own, 2),
        by_action.take(pooled, 2),
        by_action[:, :, -1].copy(),
    )


def _scores(problem: Problem, prior: Prior, solution: Solution) -> Floats:
    used, place = np.unique(prior.function, return_inverse=True)
    coefficients = np.zeros((len(solution.own), len(used)))
    coefficients[:, place[prior.is_own]] = solution.own
    coefficients[:, place[~prior.is_own]] += solution.pooled
    return np.concatenate(
        [coefficients[a] @ problem.design[used, rows] for a, rows in problem.runs]
    )


def _row_noise(problem: Problem, residual: Floats, precision: Floats, freedom: float) -> float:
    """The variance of the gradient over its nominal value. Uneven weights raise it."""
    if problem.logistic:
        return float(problem.weight @ precision / precision.sum())
    squares = ((problem.weight * residual) ** 2).sum()
    return float(max(squares / max(len(residual) - freedom, 1.0), 1e-9))


def _unit_noise(problem: Problem, prior: Prior, rate: float) -> Floats:
    """For each group, the noise that comes of a unit's rows being alike.

    It is measured before the fit, which with few units would absorb it and then see none.
    Each action's own coefficients face all of it too, since together they can mimic a pooled one.
    """
    noise, weight, unit = np.zeros(len(prior.variance)), problem.weight, problem.unit
    weight_pairs = _pairs(unit, weight) if unit.max() + 1 < len(unit) else 0.0
    if weight_pairs <= 0:
        return noise
    covariance = max(_pairs(unit, weight * (problem.target - rate)), 0.0) / weight_pairs
    # The first function of a group stands for the rest.
    for group, entry in zip(*np.unique(prior.group, return_index=True), strict=True):
        values = problem.design[prior.function[entry]].astype(float)
        shared = _pairs(unit, weight * values)
        noise[group] = covariance * shared / (weight @ values**2) if shared > 0 else 0.0
    return noise / (rate * (1 - rate)) if problem.logistic else noise


def _pairs(unit: Ints, values: Floats) -> float:
    """The sum of products over all pairs of different rows in the same unit."""
    totals = np.zeros(unit.max() + 1)
    add_by_cell(totals, unit, values)
    return float(totals @ totals - values @ values)
