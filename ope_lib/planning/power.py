"""The rows at which a true lift earns the verdict `better` often enough."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from ope_lib.arrays import Floats
from ope_lib.audit.events import FEWEST_EVENTS, FEWEST_WEIGHTED_EVENTS
from ope_lib.audit.sample_size import FEWEST_EFFECTIVE_ROWS, FEWEST_EFFECTIVE_UNITS
from ope_lib.errors import DataError
from ope_lib.inference.intervals import simultaneous
from ope_lib.inference.shocks import ALARM, ALARM_PER_DEGREE
from ope_lib.models.crossfit.slices import MOST_PERIODS
from ope_lib.study import Study

MOST_ROWS, TINY = 10**15, 1e-100
HEADROOM = 2  # over what the audit asks for, so that a log passes it however the draws fall
_QUANTILES = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True, eq=False)
class Hurdle:
    """A line that one metric's interval must clear. The arrays have an entry for each candidate."""

    distance: float  # from the true lift
    variance: Floats  # of the lift, times the number of rows
    third: Floats  # its third moment likewise, with good as positive
    drift: Floats  # the further variance that comes of the lift changing between periods
    level: float  # of each interval
    sides: int = 1


@dataclass(frozen=True)
class Traffic:
    daily: float | None  # rows
    event_share: float  # of rows in which the rarest metric differs from its usual value
    unit_rows: float = 1

    def rows(self, hurdles: list[Hurdle], weight_square: float, study: Study) -> int:
        """`weight_square` is the mean squared weight of the candidate that is explored least."""
        events = max(FEWEST_EVENTS, FEWEST_WEIGHTED_EVENTS * weight_square) / self.event_share
        units = FEWEST_EFFECTIVE_UNITS * (self.unit_rows + weight_square - 1)
        fewest = math.ceil(HEADROOM * max(events, units, FEWEST_EFFECTIVE_ROWS * weight_square))

        def enough(rows: int) -> bool:
            powers = [self._power(hurdle, rows, study) for hurdle in hurdles]
            return bool(np.prod(powers, 0).min() >= study.power)

        return min(fewest + bisect_left(range(fewest, MOST_ROWS), True, key=enough), MOST_ROWS)

    def _power(self, hurdle: Hurdle, rows: int, study: Study) -> Floats:
        """Where a log has times, periods that differ, if only by chance, widen the interval."""
        total = (hurdle.variance + hurdle.drift)[:, None]
        cut = stdtrit(rows / self.unit_rows - 1, (1 + hurdle.level) / 2)
        # With few events, the standard error moves with the estimate, and the interval leans.
        skew = hurdle.third[:, None] / (total**1.5 * math.sqrt(rows) + TINY) * (hurdle.sides == 1)
        reach = (cut + np.maximum(-skew, 0) * (2 * cut**2 + 1) / 6) * np.sqrt(
            hurdle.variance[:, None]
        )
        spread = np.sqrt(total) * np.maximum(1 - cut * skew / 2, 0.5)
        if study.time and self.daily:
            counts = (math.ceil(rows / self.daily / days) for days in (1 / 24, 1, 7, 30.4, 365))
            degrees = next((count for count in counts if count <= MOST_PERIODS), MOST_PERIODS) - 1
            if degrees:
                between = total * chdtri(degrees, _QUANTILES) / degrees
                alarm = chdtri(degrees, min(ALARM, ALARM_PER_DEGREE * degrees)) / degrees
                t = stdtrit(degrees, (1 + simultaneous(study.level, len(total))) / 2)
                wide = np.maximum(reach, t * np.sqrt(between))
                reach = np.where(between > alarm * hurdle.variance[:, None], wide, reach)
        with np.errstate(divide="ignore"):
            misses = ndtr((reach - hurdle.distance * math.sqrt(rows)) / spread)
        return np.asarray(np.maximum(1 - hurdle.sides * misses, 0).mean(1))


def amount(option: str, given: float | str, value: float | None) -> float:
    """In the metric's units. `value` is production's, or None if that could be 0."""
    if not isinstance(given, str):
        return given
    if value is None:
        raise DataError(
            f"Production's value could be 0, so {given} of it is unknown. "
            f"Give {option} in the metric's units."
        )
    return float(given[:-1]) / 100 * abs(value)
