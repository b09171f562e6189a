"""Ridge regression with pooled and per-action coefficients, and penalties learned from the data.

Each action's coefficients meet only the pooled ones, so the normal equations are arrow-shaped and
a Schur complement solves them in time linear in the actions. Prior variances maximise the marginal
likelihood, by the fixed point of MacKay, "Bayesian interpolation", 1992.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints

FIRST_VARIANCE = 0.03
LARGEST_VARIANCE = 25.0
SMALLEST_PENALTY = 1e-7  # per unit of row weight; keeps a noiseless fit solvable
FAMILY_PULL = 0.5  # in degrees of freedom
NEGLIGIBLE = 0.05  # degrees of freedom below which a group is dropped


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

    def where(self, pooled: Bools, own: Bools) -> Moments:
        if pooled.all() and own.all():
            return self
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
    freedom: Floats  # per entry of the prior: the degrees of freedom it uses, over all actions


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
    freedom = [1 - pooled_penalty * inverse.diagonal(), (1 - own_penalty * own_variance).sum(0)]
    return Solution(pooled, own, np.concatenate(freedom).clip(0))


def tune(moments: Moments, prior: Prior, noise: Floats, steps: int) -> tuple[Prior, Solution]:
    """Move the prior variances toward their best, dropping groups that the data do not support."""
    for _ in range(steps):
        solution = solve(moments, prior, noise)
        freedom = prior.total_by_group(solution.freedom)
        squares = np.concatenate([solution.pooled**2, (solution.own**2).sum(0)])
        variance = _next_variance(prior, prior.total_by_group(squares / prior.shape), freedom)
        kept = (freedom * variance / prior.variance > NEGLIGIBLE)[prior.group]
        kept[0] = True
        moments = moments.where(kept[~prior.is_own], kept[prior.is_own])
        prior = replace(prior, variance=variance).where(kept)
    return prior, solve(moments, prior, noise)


def _next_variance(prior: Prior, squares: Floats, freedom: Floats) -> Floats:
    """Each group's own estimate, drawn a little toward what is typical of its family."""
    log_total = np.bincount(prior.family, np.log(prior.variance))
    typical = np.exp(log_total / np.bincount(prior.family))[prior.family]
    variance = (squares + FAMILY_PULL * typical) / (freedom + FAMILY_PULL)
    return np.asarray(variance.clip(1e-12, LARGEST_VARIANCE))
