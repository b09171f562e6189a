"""Loggers that follow production or, on a share of decisions, another policy.

Under a logger μ, a lift's variance is a part that no logger changes, plus E Σ_a c(a)² / μ(a), where
c = (π − π₀)(r − q). A pilot's row stands for its action's term, with the weight 1 / p. So it is
convex in the shares, and rows in which a candidate agrees with production cost nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ope_lib.arrays import Bools, Floats
from ope_lib.inference.joint import joint_level
from ope_lib.planning.power import Hurdle

NEVER = 1e-30  # stands for a share or a probability of 0


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Of the parts: production, then each candidate, then uniform exploration."""

    logged: Floats  # rows × parts: the probability of the row's action
    weight: Floats  # of each row, so that a weighted sum is a mean of sums over all actions
    terms: Floats  # hurdles × candidates × rows: c √weight, with good as positive
    fixed: Floats  # hurdles × candidates
    loss: Floats  # 2 × parts: in reward, for each decision; the estimate and the most, or NaN

    def hurdles(self, like: list[Hurdle], shares: Floats, level: float) -> list[Hurdle]:
        logger = self._logger(shares)
        noise = self.terms / np.sqrt(logger)
        variances = np.maximum(self.fixed + np.vecdot(noise, noise), 0)
        thirds = noise**3 @ (self.weight * logger + NEVER) ** -0.5
        return [
            replace(hurdle, variance=variance, third=third, level=joint_level(each, level))
            for hurdle, each, variance, third in zip(like, noise, variances, thirds, strict=True)
        ]

    def weight_square(self, shares: Floats) -> float:
        return float((self.weight / self._logger(shares) @ self.logged[:, :-1] ** 2).max())

    def cost(self, shares: Floats) -> Floats:
        return self.loss[:, shares > 0] @ shares[shares > 0]

    def soonest(self, hurdles: list[Hurdle], allowed: float, among: Bools) -> Floats:
        """Shares for production and the parts `among` the others, that leave the least variance
        to the candidate that has most, and are sure to cost no more than is allowed."""
        used = np.r_[True, among]
        logged, price = self.logged[:, used], np.maximum(self.loss[1, used], 0) / allowed
        need = np.array([[hurdle.distance**-2] for hurdle in hurdles])
        squares = (self.terms**2 * need[..., None]).reshape(-1, len(logged))
        fixed = (
            np.maximum(self.fixed + [each.drift for each in hurdles], 0) * need
        ).ravel() + NEVER

        # The variables are a bound on the log of every variance, then each share's log-odds.
        def slack(x: Floats) -> Floats:
            shares = softmax(np.r_[0, x[1:]])
            variance = fixed + squares @ (1 / (logged @ shares + NEVER))
            return np.asarray(np.r_[x[0] - np.log(variance), 1 - price @ shares])

        def slopes(x: Floats) -> Floats:
            shares = softmax(np.r_[0, x[1:]])
            inverse = 1 / (logged @ shares + NEVER)
            gain = squares @ (logged * inverse[:, None] ** 2) / (fixed + squares @ inverse)[:, None]
            gain = np.vstack([gain, -price])
            by_odds = (gain - (gain @ shares)[:, None]) * shares
            return np.column_stack([np.r_[np.ones(len(fixed)), 0], by_odds[:, 1:]])

        start = np.r_[0, np.full(among.sum(), -np.log(max(among.sum(), price.sum())))]
        start[0] = -slack(start)[:-1].min()
        found = minimize(
            lambda x: (x[0], np.eye(len(x))[0]),
            start,
            jac=True,
            bounds=[(None, None), *[(-25, 12)] * among.sum()],
            constraints={"type": "ineq", "fun": slack, "jac": slopes},
            options={"ftol": 1e-5},
        )
        reached = found.x[0] - slack(found.x)[:-1].min()  # the solver may give up on the way
        best = softmax(np.r_[0, (found.x if found.success or reached < start[0] else start)[1:]])
        best[best < 1e-3 * best[1:].max()] = 0
        best /= max(price @ best, 1)
        place = 10.0 ** (2 - np.floor(np.log10(best + NEVER)))  # down to three digits
        shares = np.zeros(len(used))
        shares[used] = np.floor(best * place) / place
        shares[0] = round(1 - shares[1:].sum(), 12)
        return shares

    def _logger(self, shares: Floats) -> Floats:
        return self.logged @ shares + NEVER
