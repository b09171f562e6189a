"""Add up windows' totals, and give the confidence sequence's interval at any point."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.history import sequences
from ope_lib.history.records import Totals
from ope_lib.inference.intervals import widened
from ope_lib.inference.shocks import Shocks
from ope_lib.result_fields import Interval


@dataclass
class Sum:
    reward_range: tuple[float, float] | None  # given if the sequence is to be the exact one
    windows: list[Totals] = field(default_factory=list)
    size: float = 0.0
    _sums: dict[str, Floats] = field(default_factory=dict)
    _by_unit: dict[str | None, Floats] = field(default_factory=dict)  # sums of deviations
    _periods: list[tuple[float, float, float]] = field(default_factory=list)  # size, lift, variance
    _latest: Floats = field(default_factory=lambda: np.zeros(0))  # the last period's deviations

    def add(self, totals: Totals) -> None:
        self._add_to_period(totals)
        self._by_unit[totals.unit] = self._by_unit.get(totals.unit, 0) + np.array(totals.deviations)
        self.windows.append(totals)
        self.size += totals.size
        parts = totals.model_dump(include={"lift", "deviations", "least_variance", "excess_weight"})
        if self.reward_range and totals.bets:
            parts |= totals.bets.model_dump()
        for name, part in parts.items():
            more = np.atleast_1d(part)
            known = self._sums.get(name, np.zeros_like(more))
            shared = min(len(known), len(more))  # a stake that one window did not allow is lost
            self._sums[name] = known[:shared] + more[:shared]

    def _add_to_period(self, totals: Totals) -> None:
        size, lift, deviations = totals.size, totals.lift, np.array(totals.deviations)
        if self.windows and totals.day is not None and totals.day == self.windows[-1].day:
            size, lift = np.add(self._periods.pop()[:2], (size, lift))
            deviations += self._latest
        self._periods.append((size, lift, deviations @ deviations))
        self._latest = deviations

    @property
    def shocks(self) -> Shocks | None:
        if not self.windows:
            return None
        sizes, lifts, variances = np.array(self._periods).T
        overall = np.square(self._deviations / self.size).sum()
        return Shocks.of(lifts / sizes, sizes, variances / sizes**2, overall)

    @property
    def _deviations(self) -> Floats:
        """Windows with different units may share people in ways that their buckets do not show, so
        their errors are added as if they went together wholly."""
        summed = self._sums["deviations"]
        apart = sum(np.linalg.norm(each) for each in self._by_unit.values())
        return summed * (apart / (np.linalg.norm(summed) or 1))

    def lift(self, level: float) -> Interval:
        if not self.windows:
            return Interval()
        found = self._lift_so_far(level)
        if found.point is None or (shocks := self.shocks) is None:
            return found
        looks = self.size / self.windows[0].size
        return widened(found, shocks.around(found.point, sequences.level_at(looks, level)))

    def _lift_so_far(self, level: float) -> Interval:
        sums = self._sums
        if self.reward_range is None:
            below, above = sums["least_variance"]
            return self._asymptotic(sums["lift"][0], self._deviations, level, (below, above))
        extent, miss = self.reward_range[1] - self.reward_range[0], (1 - level) / 2
        return Interval(
            point=extent * sums["total"][0] / self.size,
            low=extent * sequences.least_mean(sums["rising"], self.size, miss),
            high=-extent * sequences.least_mean(sums["falling"], self.size, miss),
        )

    def excess_weight(self, level: float) -> Interval:
        """The mean weight less the baseline's, which is 0 if the propensities are right."""
        excess = self._sums["excess_weight"]
        return self._asymptotic(excess.sum(), excess, level, (0, 0))

    def _asymptotic(
        self, total: float, deviations: Floats, level: float, least: tuple[float, float]
    ) -> Interval:
        occupied = (self._sums["deviations"] != 0) | (self._sums["excess_weight"] != 0)
        deviations = deviations[occupied] if occupied.sum() > 1 else deviations
        looks = self.size / self.windows[0].size
        return sequences.asymptotic(total, deviations, self.size, looks, level, least)
