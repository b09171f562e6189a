"""Features cut into bins, once for any number of searches. Bin 0 holds the empty cells."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import DataError
from ope_lib.kernels import compiled
from ope_lib.learning.trees.conditions import Among, Below, Scale, as_batch, read_numbers
from ope_lib.log.kinds import NO_CLOCK, NUMERIC, Clock, Kind, Kinds
from ope_lib.log.labels import Labels
from ope_lib.log.numbers import MISSING_WORDS, as_text
from ope_lib.log.table import Batch

MAX_BINS = 4096
MAX_LABELS = 1000
OTHER_LABELS = 1  # the bin of those too rare to have their own
TIME_UNITS = (86_400, 3600, 60, 1)

Codes = NDArray[np.uint16]


@dataclass(frozen=True, eq=False)
class Ordered:
    column: str
    kind: Scale
    lowest: Floats  # value in each bin from 1 on
    highest: Floats
    ordered: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return len(self.lowest) + 1

    def threshold(self, cut: int) -> float:
        """Above the filled bin at this place."""
        units = TIME_UNITS if self.kind == "time" else ()
        return round_between(float(self.highest[cut]), float(self.lowest[cut + 1]), units)

    def condition(self, side: Bools, counts: Ints) -> tuple[Below, Bools]:
        """What sets the bins of `side` apart from the rest, and the bins in which it holds."""
        filled = np.flatnonzero(counts[1:])
        holds = side == side[1 + filled[0]]
        below, above = filled[holds[1 + filled]], filled[~holds[1 + filled]]
        threshold = self.threshold((below[-1] + above[0] - 1) // 2) if len(above) else None
        gaps = holds[0] if counts[0] else 2 * counts[holds].sum() > counts.sum()
        return Below(kind=self.kind, column=self.column, threshold=threshold, gaps=gaps), holds


@dataclass(frozen=True, eq=False)
class Labelled:
    column: str
    labels: pd.Index  # of each bin from 2 on
    ordered: ClassVar[bool] = False

    @property
    def size(self) -> int:
        return len(self.labels) + 2

    def condition(self, side: Bools, counts: Ints) -> tuple[Among, Bools]:
        """Unseen labels go with the rare ones, or else with most rows."""
        rest = side[OTHER_LABELS] if counts[OTHER_LABELS] else 2 * counts[side].sum() > counts.sum()
        holds = (side != rest) & (counts > 0)
        labels = sorted(self.labels[holds[2:]])
        return Among(column=self.column, labels=labels, gaps=holds[0]), holds


@dataclass(frozen=True, eq=False)
class Grid:
    features: list[Ordered | Labelled]
    codes: Codes  # features × rows
    bins: int
    clock: Clock

    @classmethod
    def of(cls, x: Any, bins: int = 256, *, clock: Clock = NO_CLOCK, min_label: int = 1) -> Grid:
        """`x` is an array, a frame or a Batch. No split names a label of under `min_label` rows."""
        if not 2 <= bins <= MAX_BINS:
            raise DataError(f"bins is {bins}. Give a number from 2 to {MAX_BINS:,}.")
        batch = as_batch(x)
        if not len(batch):
            raise DataError("x has no rows to fit a tree on.")
        kinds = Kinds.of([batch], list(batch.frame.columns), clock).by_column
        features: list[Ordered | Labelled] = []
        codes = np.empty((len(kinds), len(batch)), np.uint16)
        for place, (column, kind) in enumerate(kinds.items()):
            feature: Ordered | Labelled
            if scale := _scale(batch, column, kind, clock):
                feature, codes[place] = _ordered(batch, column, scale, bins, clock)
            else:
                feature, codes[place] = _labelled(batch, column, min_label)
            features.append(feature)
        return cls(features, codes, bins, clock)

    def take(self, rows: Ints | Bools) -> Grid:
        return replace(self, codes=self.codes[:, rows])


def even_groups(counts: Ints, most: int) -> Ints:
    """Join neighbours into at most `most` groups, of about equal counts."""
    if len(counts) <= most:
        return np.arange(len(counts))
    while counts.max() > 2 * (even := -(-counts.sum() // most)):
        counts = np.minimum(counts, even)  # so that a common value uses up only one group
    groups = (counts.cumsum() - counts) * most // counts.sum()
    return np.append(0, (groups[1:] > groups[:-1]).cumsum())


def round_between(low: float, high: float, units: tuple[int, ...] = ()) -> float:
    """A short number well inside, so that both ends keep their sides in single precision too."""
    low = max(low, min(high, 1e300) - 2 * min(abs(high), 1e300) - 2) if low == -math.inf else low
    high = low + 2 * abs(low) + 2 if high == math.inf else high
    middle, reach = low / 2 + high / 2, high / 8 - low / 8
    digits = -math.floor(math.log10(abs(middle) or 1))
    times = (round(middle / unit) * unit for unit in units)
    for short in (*times, 0, *(round(middle, digits + more) for more in range(17))):
        if abs(short - middle) <= 3 * reach and low < short < high:
            return float(short)
    return high


def _scale(batch: Batch, column: str, kind: Kind, clock: Clock) -> Scale | None:
    """None for labels. Times that are stored as numbers stay numbers, as SQL will find them."""
    cells = batch.frame[column]
    if kind == "list":
        raise DataError(f"A tree cannot split the lists in {column!r}. Give each item a column.")
    if cells.dtype.kind in "iuf":
        return "number"
    if kind == "time":
        return (
            "time" if cells.dtype.kind == "M" or np.isnan(batch.numbers(column)).all() else "number"
        )
    distinct = as_text(cells).unique().to_pandas().str.strip().str.lower().dropna()
    words = distinct[~distinct.isin(["", *MISSING_WORDS])]
    if len(words) and words.isin(["true", "false"]).all():
        return "truth"
    if kind in NUMERIC:
        return "number"
    dated = kind == "text" and words.str.match(r"\d{4}-\d\d-\d\d").all()
    return "time" if dated and not np.isnan(clock.seconds(words.str.upper())).any() else None


def _ordered(
    batch: Batch, column: str, scale: Scale, bins: int, clock: Clock
) -> tuple[Ordered, Ints]:
    values = read_numbers(batch, column, clock if scale == "time" else None)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    starts = np.flatnonzero(np.diff(even_groups(counts, bins), prepend=-1))
    lowest, highest = distinct[starts], np.append(distinct[starts[1:] - 1], distinct[-1:])
    return Ordered(column, scale, lowest, highest), _bins_of(np.array(values), lowest)


@compiled()
def _bins_of(values: Floats, lowest: Floats) -> Ints:
    """How many of `lowest` each value reaches. It does not branch, as numpy's searchsorted does."""
    found, span = np.zeros(len(values), np.int64), len(lowest)
    while span:
        half = (span + 1) // 2
        for row in range(len(values)):
            found[row] += half * (lowest[np.uint32(found[row] + half - 1)] <= values[row])
        span -= half
    return found


def _labelled(batch: Batch, column: str, min_label: int) -> tuple[Labelled, Ints]:
    found = Labels.of(batch.frame[column])
    counts = pd.Series(np.bincount(found.codes + 1)[1:], found.names).sort_index()
    labels = counts[counts >= min_label].nlargest(MAX_LABELS).index
    return Labelled(column, labels), np.where(found.codes < 0, 0, found.codes_in(labels) + 2)
