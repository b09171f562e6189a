"""Ridge regression with pooled and per-action coefficients, and penalties learned from the data.

Each action's coefficients meet only the pooled ones, so the normal equations are arrow-shaped and
a Schur complement solves them in time linear in the actions. Prior variances maximise the marginal
likelihood (empirical Bayes), by Fisher scoring.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints

FIRST_VARIANCE = 0.01
VARIANCES = (1e-12, 25.0)  # the least and the most
SMALLEST_PENALTY = 1e-7  # per unit of row weight; keeps a noiseless fit solvable
LARGEST_CHANGE = 6.0  # of a variance in one step, as a factor
SPREAD = 0.7  # variances in a family are taken to differ by at least this share
NEGLIGIBLE = 0.1  # degrees of freedom below which a group is dropped
STRONG = 4.0  # times the fit that noise alone gives
TINY = 1e-60


@dataclass(frozen=True)
class Prior:
    """An entry per coefficient: the pooled ones, then those that each action has of its own.

    The first pooled function is the constant, which is barely penalised and never dropped.
    """

    function: Ints  # its row in the design
    is_own: Bools
    shape: Floats  # its variance relative to its group's
    group: Ints
    family: Ints  # per group
    variance: Floats  # per group
    doubted: Bools  # per group: the last step found no variance in it

    @property
    def pooled(self) -> Ints:
        return self.function[~self.is_own]

    @property
    def own(self) -> Ints:
        return self.function[self.is_own]

    def where(self, keep: Bools) -> Self:
        return replace(
            self,
            function=self.function[keep],
            is_own=self.is_own[keep],
            shape=self.shape[keep],
            group=self.group[keep],
        )

    def total_by_group(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.group, values, len(self.variance)), dtype=float)


@dataclass(frozen=True)
class Moments:
    """Weighted cross-products of the functions with each other and with the target."""

    pooled: Floats  # pooled × pooled
    pooled_target: Floats
    own: Floats  # actions × own × own
    own_pooled: Floats  # actions × own × pooled
    own_target: Floats  # actions × own

    def where(self, keep: Bools) -> Moments:
        pooled, own = np.split(keep, [len(self.pooled)])
        return Moments(
            self.pooled[pooled][:, pooled],
            self.pooled_target[pooled],
            self.own.compress(own, 1).compress(own, 2),
            self.own_pooled.compress(own, 1).compress(pooled, 2),
            self.own_target[:, own],
        )


@dataclass(frozen=True)
class Solution:
    pooled: Floats
    own: Floats  # actions × own
    # Per entry of the prior, summed over the actions:
    squares: Floats  # of the coefficient
    freedom: Floats  # the degrees of freedom it uses
    information: Floats  # about the log of its prior variance, doubled
    strength: Floats  # its part of the fit's sum of squares, over the noise


def solve(moments: Moments, prior: Prior, noise: Floats) -> Solution:
    """The posterior mean, given the noise variance that each group faces."""
    penalty = (noise / prior.variance)[prior.group] / prior.shape
    penalty[0] = 0.0
    penalty += SMALLEST_PENALTY * moments.pooled[0, 0]
    pooled_penalty, own_penalty = penalty[~prior.is_own], penalty[prior.is_own]
    actions, own_count, pooled_count = moments.own_pooled.shape

    own_inverse = np.linalg.inv(moments.own + np.diag(own_penalty))
    cross = moments.own_pooled.reshape(-1, pooled_count)
    carried = (own_inverse @ moments.own_pooled).reshape(-1, pooled_count)
    inverse = np.linalg.inv(moments.pooled + np.diag(pooled_penalty) - cross.T @ carried)
    pooled = inverse @ (moments.pooled_target - moments.own_target.ravel() @ carried)
    own = np.einsum("aij,aj->ai", own_inverse, moments.own_target)
    own -= (carried @ pooled).reshape(own.shape)

    carried_variance = np.einsum("ij,ij->i", carried @ inverse, carried)
    own_variance = np.einsum("aii->ai", own_inverse) + carried_variance.reshape(actions, own_count)
    pooled_freedom = (1 - pooled_penalty * inverse.diagonal()).clip(0)
    own_freedom = (1 - own_penalty * own_variance).clip(0)
    ample = moments.pooled[0, 0] > len(penalty)  # with fewer rows, any terms can fit them all
    return Solution(
        pooled,
        own,
        squares=np.append(pooled**2, (own**2).sum(0)),
        freedom=np.append(pooled_freedom, own_freedom.sum(0)),
        information=np.append(pooled_freedom**2, (own_freedom**2).sum(0)),
        strength=np.append(
            pooled**2 * moments.pooled.diagonal(), np.einsum("ai,aii->i", own**2, moments.own)
        )
        * ample
        / noise[prior.group],
    )


def tune(prior: Prior, solution: Solution) -> tuple[Prior, Bools]:
    """A step toward the best prior variances, and the entries that the data still support."""
    freedom = prior.total_by_group(solution.freedom)
    squares = prior.total_by_group(solution.squares / prior.shape) / prior.variance
    information = prior.total_by_group(solution.information) + TINY
    estimate = prior.variance * (1 + (squares - freedom) / information)

    # Draw each estimate toward its family's mean, as far as chance explains their differences.
    live = freedom > 0
    centre = _family_mean(estimate, prior.family, live)
    error = 2 * (prior.variance * (freedom - information) + centre.clip(0) * information) ** 2
    error /= information * freedom**2 + TINY
    between = _family_mean((estimate - centre) ** 2 - error, prior.family, live).clip(0)
    between += (SPREAD * centre) ** 2
    estimate = centre + (estimate - centre) * between / (between + error + TINY)

    # Groups overlap, so a step can overshoot: it takes two to condemn one. Two groups that share a
    # strong effect overshoot together, and must not both go.
    change = (estimate / prior.variance).clip(1 / LARGEST_CHANGE, LARGEST_CHANGE)
    weak = prior.total_by_group(solution.strength) < STRONG * (1 + freedom)
    gone = weak & ((freedom * change < NEGLIGIBLE) | ((estimate <= 0) & prior.doubted))
    supported = ~gone[prior.group]
    supported[0] = True
    variance = (prior.variance * change).clip(*VARIANCES)
    return replace(prior, variance=variance, doubted=estimate <= 0), supported


def _family_mean(values: Floats, family: Ints, live: Bools) -> Floats:
    mean = np.bincount(family, values * live) / np.bincount(family, live).clip(1)
    return np.asarray(mean[family])
