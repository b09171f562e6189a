"""Quick tests of whether a residual still depends on a feature, alone or with another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ope_lib.arrays import Floats, Ints
from ope_lib.kernels import compiled
from ope_lib.models.examples import Features

Bins = NDArray[np.int16]  # columns × rows

_HALVINGS = (16, 8, 4, 2, 1)
FINE_BINS = 1 + sum(_HALVINGS)
COARSE_BINS = 4
SORTED_COLUMNS = 32  # at a time
PAIRED_FEATURES = 12  # pairs are tested among this many leading features
CLEARLY = 5.0  # standard errors
SMALLEST_SHARE = 0.004  # of the residual's variance; less would not show in an interval


def leading_first(features: Features, action: Ints, residual: Floats) -> Ints:
    """Column numbers: those that clearly matter, strongest first, then the rest in order.

    Ranking the rest too would put first the ones that fit the noise best.
    """
    return _leading(_coarser(features.levels, _bins(features), COARSE_BINS), action, residual)


def telling_first(features: Features, label: Ints) -> Ints:
    """Likewise, by how far a column's distribution differs from one label to the next."""
    return _ranked([_strength(label, column - column.mean()) for column in _bins(features)])


def tells_apart(cell: Ints, label: Ints) -> bool:
    """Whether rows of one cell are clearly likelier than others to share a label."""
    if len(np.unique(label)) < 2:
        return False
    projections = np.random.default_rng(0).normal(size=(8, label.max() + 1))[:, label]
    return any(_strength(cell, values - values.mean()) > CLEARLY for values in projections)


def has_structure(features: Features, action: Ints, group: Ints, residual: Floats) -> bool:
    """Whether the residual depends on a feature or a pair of them, in all actions or in some."""
    fine, leading = _bins(features), np.arange(len(features.levels))
    coarse = _coarser(features.levels, fine, COARSE_BINS)
    if len(leading) > PAIRED_FEATURES:
        leading = _leading(coarse, action, residual)[:PAIRED_FEATURES]
    halves = _coarser(np.take(features.levels, leading), fine[leading], 2)
    threshold = _threshold(2 * len(features.levels) + len(leading) ** 2)
    unit = np.unique(group, return_inverse=True)[1]
    return any(
        _strength(cell, residual) > threshold
        and _strength(*_by_unit(cell, unit, residual)) > threshold
        for cell in _cells(fine, coarse, leading, halves, action)
    )


def _by_unit(cell: Ints, unit: Ints, residual: Floats) -> tuple[Ints, Floats]:
    """One row for each unit in a cell, since a unit's rows are alike for reasons of its own."""
    _, first, row = np.unique(_cross(cell, unit), return_index=True, return_inverse=True)
    return cell[first], np.asarray(np.bincount(row, residual), dtype=float)


def _cells(fine: Bins, coarse: Bins, leading: Ints, halves: Bins, action: Ints) -> Iterator[Ints]:
    yield from (column.astype(np.int64) for column in fine)
    yield from (_cross(column, action) for column in coarse)
    yield from (_cross(*pair) for pair in combinations(coarse[leading], 2))
    yield from (_cross(_cross(*pair), action) for pair in combinations(halves, 2))


def _leading(coarse: Bins, action: Ints, residual: Floats) -> Ints:
    cells = ((column.astype(np.int64), _cross(column, action)) for column in coarse)
    return _ranked([max(_strength(cell, residual) for cell in both) for both in cells])


def _ranked(strengths: list[float]) -> Ints:
    strength = np.array(strengths)
    return np.argsort(-strength * (strength > _threshold(len(strength))), kind="stable")


def _threshold(tests: int) -> float:
    return float(2 + np.log1p(tests) / 2)


def _bins(features: Features) -> Bins:
    """Each value's bin: 0 where it is missing, else from its level or its quantile."""
    bins = np.empty(features.values.shape[::-1], np.int16)
    for start in range(0, len(bins), SORTED_COLUMNS):
        some = slice(start, start + SORTED_COLUMNS)
        columns = np.ascontiguousarray(features.values[:, some].T, float)
        ordered, missing = np.sort(columns), np.isnan(columns)
        known = columns.shape[1] - missing.sum(1, keepdims=True)
        quantiles = np.take_along_axis(ordered, np.arange(1, FINE_BINS) * known // FINE_BINS, 1)
        # An edge at the largest value would put a feature that is mostly 1 all in one bin.
        top = np.nextafter(np.take_along_axis(ordered, known - 1, 1), -np.inf)
        _count_edges(bins[some], columns, np.minimum(quantiles, top))
        coded = np.flatnonzero(features.levels[some])
        bins[start + coded] = np.nan_to_num(columns[coded]) + 1
        bins[some][missing] = 0
    return bins


@compiled()
def _count_edges(bins: Bins, columns: Floats, edges: Floats) -> None:
    """One more than the edges below each value, by a search that never branches."""
    for place in range(len(columns)):
        own = edges[place]
        for row in range(columns.shape[1]):
            value, below = columns[place, row], 0
            for step in _HALVINGS:
                below += step * (own[below + step - 1] < value)
            bins[place, row] = below + 1


def _coarser(levels: ArrayLike, fine: Bins, count: int) -> Bins:
    """With `count` quantiles for a number."""
    shift = np.where(levels, 0, np.log2(FINE_BINS // count)).astype(np.int16)[:, None]
    return np.asarray(((fine - 1) >> shift) + 1)


def _cross(first: Ints | Bins, second: Ints | Bins) -> Ints:
    cell = first.astype(np.int64) * (int(second.max()) + 1) + second
    return cell if cell.max() < 4 * len(cell) else np.unique(cell, return_inverse=True)[1]


def _strength(cell: Ints, residual: Floats) -> float:
    """A z-score for residuals in one cell being alike; 0 if they are too little so to matter.

    It sums products of different rows only, so cells of unequal variance do not raise it.
    """
    explained, squares, variance = _sums(cell, residual, cell.max() + 1)
    return 0.0 if explained <= SMALLEST_SHARE * squares else explained / math.sqrt(2 * variance)


@compiled()
def _sums(cell: Ints, residual: Floats, cells: int) -> tuple[float, float, float]:
    rows, sums, squares = np.zeros(cells), np.zeros(cells), np.zeros(cells)
    for row in range(len(cell)):
        rows[cell[row]] += 1
        sums[cell[row]] += residual[row]
        squares[cell[row]] += residual[row] * residual[row]
    explained = total = variance = 0.0
    for place in range(cells):
        share = 1 / max(rows[place], 1.0)
        explained += (sums[place] * sums[place] - squares[place]) * share
        variance += squares[place] * squares[place] * share * share * (1 - share)
        total += squares[place]
    return explained, total, variance
