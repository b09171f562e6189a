"""Numeric features put on one scale, whatever their units, gaps and outliers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.models.subsampling import thinned

LARGEST = 1e30  # trees compute in single precision


@dataclass(frozen=True)
class Scale:
    """Per column: the range to which values are clipped, and their centre and spread in it."""

    low: Floats
    high: Floats
    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        rows = thinned(len(values))
        found = [_summary(column[rows]) for column in values.T]
        return cls(*np.reshape(found, (-1, 4)).T)

    def standardise(self, values: Floats) -> Floats:
        """Missing values become 0, the centre."""
        scaled = (np.clip(values, self.low, self.high) - self.centre) / self.spread
        scaled[np.isnan(scaled)] = 0.0
        return scaled

    def fill(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), self.centre, values.clip(-LARGEST, LARGEST))


def _summary(column: Floats) -> tuple[float, float, float, float]:
    known = column[~np.isnan(column)].clip(-LARGEST, LARGEST)
    # Trimming distinct values, not rows, spares a column that is nearly always zero.
    distinct = np.unique(known)
    if not len(distinct):
        return 0.0, 0.0, 0.0, 1.0
    trim = 0 if len(distinct) < 5 else 1 + len(distinct) // 50
    first, last = distinct[trim], distinct[-1 - trim]
    low, high = first - (last - first), last + (last - first)
    known = known.clip(low, high)
    return low, high, known.mean(), max(known.std(), np.ptp(known) / 12) or 1.0
