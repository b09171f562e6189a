"""Ways to cut the log: by the values of a column, or by time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import expit

from ope_lib.arrays import Floats, Ints
from ope_lib.log.kinds import NUMERIC, Kinds
from ope_lib.log.labels import Labels, in_order
from ope_lib.log.merge import Span
from ope_lib.log.table import Batch
from ope_lib.models.crossfit.people import blurred, shared
from ope_lib.models.encoding import commonest

GRID = 512
MOST_SEGMENTS = 24
MOST_CONSIDERED = 1000  # of the commonest values, as segments
MOST_PERIODS = 48
_PERIOD_NAMES = {"h": "hours", "D": "days", "W": "weeks", "M": "months", "Y": "years"}


@dataclass(frozen=True, eq=False)
class Segments:
    """The commonest values of a column or, for many numbers, quintiles and the words among them."""

    column: str
    labels: list[str]
    kinds: Kinds
    edges: Floats | None = None

    def of(self, batch: Batch) -> Ints:
        if self.edges is None:
            return self._places(batch.frame[self.column])
        numbers = self.kinds.numbers(batch, self.column)
        places = self.edges.searchsorted(numbers, "right")
        places[np.isnan(numbers)] = self._places(batch.frame[self.column][np.isnan(numbers)])
        return places

    def _places(self, cells: pd.Series) -> Ints:
        values, last = Labels.of(cells), len(self.labels) - 1
        codes = values.codes_in(pd.Index(self.labels[:-2], dtype="str"))
        numeric = self.edges is not None and self.kinds.by_column[self.column] in NUMERIC
        other = last if numeric else last - 1
        return np.where(values.codes < 0, last, np.where(codes < 0, other, codes))


@dataclass(frozen=True, eq=False)
class Periods:
    labels: list[str]
    starts: Floats
    name: str  # such as "days"

    def of(self, time: Floats) -> Ints:
        return self.starts[1:].searchsorted(time, "right")

    @property
    def groupings(self) -> dict[str, Ints]:
        """The lengths of time at which the lift may vary, each with its first periods."""
        every = np.arange(len(self.labels))
        days = {"days": every[::24]} if self.name == "hours" and len(every) >= 36 else {}
        return {self.name: every} | days


def segments_of(batches: Sequence[Batch], column: str, bucket: Ints) -> Segments:
    """A value that too few people have is one of the others. `bucket` is each row's."""
    kinds, rest = Kinds.of(batches, [column]), ["(other)", "(empty)"]
    labels = [Labels.of(batch.frame[column]) for batch in batches]
    names, kind = commonest(labels), kinds.by_column[column]
    common = shared(names[:MOST_CONSIDERED], labels, bucket)
    by_label = Segments(column, [*in_order(common[:MOST_SEGMENTS]), *rest], kinds)
    if len(names) <= MOST_SEGMENTS or kind in ("category", "time", "list"):
        return by_label
    numbers = np.concatenate([kinds.numbers(batch, column) for batch in batches])
    words = [] if kind in NUMERIC else commonest(kinds.words(batch, column) for batch in batches)
    if len(words) > MOST_SEGMENTS - 5 or not np.isfinite(numbers).any():
        return by_label
    quintiles = np.quantile(numbers[np.isfinite(numbers)], [0.2, 0.4, 0.6, 0.8], method="higher")
    edges, words = blurred(np.unique(quintiles)), [word for word in words if word in common]
    between = [f"{low:.6g} to under {high:.6g}" for low, high in pairwise(edges)]
    ranges = [f"under {edges[0]:.6g}", *between, f"{edges[-1]:.6g} and over"]
    return Segments(column, [*ranges, *in_order(words), *rest], kinds, edges)


def periods_of(span: Span, zone: str) -> Periods:
    """Hours, days, weeks, months or years: the shortest of which there are not too many."""
    first, last = (
        pd.Timestamp(int(time), unit="s", tz=zone).tz_localize(None)
        for time in (span.low, span.high)
    )
    for unit in _PERIOD_NAMES:
        if (last.to_period(unit) - first.to_period(unit)).n < MOST_PERIODS:
            break
    starts = pd.period_range(first, last, freq=unit).start_time[-MOST_PERIODS:]
    spelling = {"h": "%Y-%m-%d %H:00", "M": "%Y-%m", "Y": "%Y"}.get(unit, "%Y-%m-%d")
    local = starts.tz_localize(
        zone, ambiguous=np.ones(len(starts), bool), nonexistent="shift_forward"
    )
    return Periods(
        starts.strftime(spelling).tolist(),
        np.array([time.timestamp() for time in local]),
        _PERIOD_NAMES[unit],
    )


def grid_of(sampled: Floats, span: Span) -> Floats:
    """Edges that are finest in the tails. A value that rows share has a bin of no width."""
    values, counts = np.unique(sampled[~np.isnan(sampled)], return_counts=True)
    if len(values) > GRID:
        shares = expit(np.linspace(-1, 1, GRID) * np.log(counts.sum()))
        kept = np.unique(counts.cumsum().searchsorted(shares * counts.sum()))
        values, tied = values[kept], counts[kept] > 1
    else:
        tied = counts > 0
    return np.unique([*values, span.high, *np.nextafter([span.low, *values[tied]], -np.inf)])
