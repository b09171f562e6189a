"""Rows: the few numbers per decision from which every estimate is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ope_lib.arrays import Floats
from ope_lib.lazy import lazy


@dataclass(frozen=True, eq=False)
class Rows:
    reward: Floats
    weight: Floats  # π(a|x) / p
    q_logged: Floats  # the predicted reward of the logged action
    q_target: Floats  # the predicted reward under the candidate
    weights: Mapping[str, Floats] = field(default_factory=dict)  # by weighting; this is "plain"
    groups: tuple[Floats, ...] = ()  # an indicator for each logger, or each position of a slate
    kernel: Callable[[float], Floats] | None = None  # the weight of an amount, by bandwidth
    bandwidth: float = 1.0  # a rule of thumb, and the unit of a kernel's grid

    @lazy
    def residual(self) -> Floats:
        return self.reward - self.q_logged

    @lazy
    def weighted_reward(self) -> Floats:
        return self.weight * self.reward

    @lazy
    def correction(self) -> Floats:
        return self.weight * self.residual

    def weighted(self, weight: Floats) -> Rows:
        return self if weight is self.weight else replace(self, weight=weight)
