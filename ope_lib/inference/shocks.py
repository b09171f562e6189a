"""Where the lift varies between periods, the next ones are new draws, and the interval says so."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, stdtrit

from ope_lib.arrays import Floats
from ope_lib.result_fields import Interval

# Missed shocks give a wrong verdict, and imagined ones only a wider interval, so the test is lax.
# With two periods that interval is many times as wide, and the test is a little stricter.
ALARM, ALARM_PER_DEGREE = 0.2, 0.1


@dataclass(frozen=True)
class Shocks:
    periods: int
    variance: float  # of the overall lift, with the periods as units
    degrees: float

    @classmethod
    def of(cls, lifts: Floats, sizes: Floats, variances: Floats, overall: float) -> Shocks | None:
        """None if chance explains the periods' `lifts`, whose own `variances` are given. `overall`
        is that of their mean by size, and is larger where units return in several periods."""
        share = sizes / sizes.sum()
        even = 1 - share @ share
        if len(share) < 2 or even < 0.1:  # nearly all in one period
            return None
        deviations = share * (lifts - share @ lifts)
        common = max(overall - share**2 @ variances, 0) / even
        own = share**2 * np.maximum(variances - common, 0)
        expected = own * (1 - 2 * share) + share**2 * own.sum()
        between, degrees = deviations @ deviations, max(_effective(share) - 1, 1)
        if between <= 1e-24 * np.max(lifts**2):
            return None
        if expected.sum() > 0:
            tested = max(_effective(expected) - 1, 1)
            chance = chdtrc(tested, tested * between / expected.sum())
            if chance >= min(ALARM, ALARM_PER_DEGREE * (len(share) - 1)):
                return None
        return cls(len(share), float(deviations**2 @ (1 / (1 - share)) + common), degrees)

    def around(self, point: float, level: float, more: float = 0) -> Interval:
        """`more` is the variance of an estimator beyond that of the one that was tested."""
        reach = stdtrit(self.degrees, (1 + level) / 2) * np.sqrt(self.variance + max(more, 0))
        return Interval(point=point, low=point - reach, high=point + reach)

    def sentence(self, periods: str) -> str:
        return (
            f"The lift varies between the {self.periods} {periods}, so the interval allows for the "
            f"next ones being different. More {periods} would narrow it; more rows in each may not."
        )


def _effective(parts: Floats) -> float:
    return float(1 / np.square(parts / parts.sum()).sum())
