"""Quick tests of whether a residual still depends on a feature, alone or with another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.kernels import edges_below
from ope_lib.models.examples import Features

FINE_BINS = 32
COARSE_BINS = 4
PAIRED_FEATURES = 12  # pairs are tested among this many leading features
CLEARLY = 5.0  # standard errors
SMALLEST_SHARE = 0.004  # of the residual's variance; less would not show in an interval


def leading_first(features: Features, action: Ints, residual: Floats) -> Ints:
    """Column numbers: those that clearly matter, strongest first, then the rest in order.

    Ranking the rest too would put first the ones that fit the noise best.
    """
    return _ranked(
        max(_strength(column, residual), _strength(_cross(column, action), residual))
        for column in _bins(features, COARSE_BINS)
    )


def telling_first(features: Features, label: Ints) -> Ints:
    """Likewise, by how far a column's distribution differs from one label to the next."""
    columns = _bins(features, FINE_BINS)
    return _ranked(_strength(label, column - column.mean()) for column in columns)


def tells_apart(cell: Ints, label: Ints) -> bool:
    """Whether rows of one cell are clearly likelier than others to share a label."""
    if len(np.unique(label)) < 2:
        return False
    projections = np.random.default_rng(0).normal(size=(8, label.max() + 1))[:, label]
    return any(_strength(cell, values - values.mean()) > CLEARLY for values in projections)


def has_structure(features: Features, action: Ints, group: Ints, residual: Floats) -> bool:
    """Whether the residual depends on a feature or a pair of them, in all actions or in some."""
    leading = np.arange(len(features.levels))
    if len(leading) > PAIRED_FEATURES:
        leading = leading_first(features, action, residual)[:PAIRED_FEATURES]
    threshold = _threshold(2 * len(features.levels) + len(leading) ** 2)
    unit = np.unique(group, return_inverse=True)[1]
    return any(
        _strength(cell, residual) > threshold
        and _strength(*_by_unit(cell, unit, residual)) > threshold
        for cell in _cells(features, leading, action)
    )


def _by_unit(cell: Ints, unit: Ints, residual: Floats) -> tuple[Ints, Floats]:
    """One row for each unit in a cell, since a unit's rows are alike for reasons of its own."""
    _, first, row = np.unique(_cross(cell, unit), return_index=True, return_inverse=True)
    return cell[first], np.asarray(np.bincount(row, residual), dtype=float)


def _cells(features: Features, leading: Ints, action: Ints) -> Iterator[Ints]:
    yield from _bins(features, FINE_BINS)
    yield from (_cross(column, action) for column in _bins(features, COARSE_BINS))
    paired = Features(features.values[:, leading], tuple(features.levels[j] for j in leading))
    yield from (_cross(*pair) for pair in combinations(_bins(paired, COARSE_BINS), 2))
    yield from (_cross(_cross(*pair), action) for pair in combinations(_bins(paired, 2), 2))


def _ranked(strengths: Iterable[float]) -> Ints:
    strength = np.fromiter(strengths, dtype=float)
    return np.argsort(-strength * (strength > _threshold(len(strength))), kind="stable")


def _threshold(tests: int) -> float:
    return float(2 + np.log1p(tests) / 2)


def _bins(features: Features, count: int) -> Iterator[Ints]:
    """Each column as a bin number: 0 where missing, else from its level or quantile."""
    for column, levels in zip(features.values.T, features.levels, strict=True):
        missing = np.isnan(column)
        if levels or missing.all():
            yield np.where(missing, 0, column + 1).astype(np.int64)
            continue
        known = np.sort(column[~missing])
        edges = known[np.arange(1, count) * len(known) // count]
        # An edge at the largest value would put a feature that is mostly 1 all in one bin.
        edges = np.unique(edges.clip(max=np.nextafter(known[-1], -np.inf)))
        yield np.where(missing, 0, edges_below(np.ascontiguousarray(column), edges) + 1)


def _cross(first: Ints, second: Ints) -> Ints:
    cell = first * (second.max() + 1) + second
    return cell if cell.max() < 4 * len(cell) else np.unique(cell, return_inverse=True)[1]


def _strength(cell: Ints, residual: Floats) -> float:
    """A z-score for residuals in one cell being alike; 0 if they are too little so to matter.

    It sums products of different rows only, so cells of unequal variance do not raise it.
    """
    rows = np.bincount(cell).clip(1)
    squares = np.bincount(cell, residual**2)
    explained = ((np.bincount(cell, residual) ** 2 - squares) / rows).sum()
    if explained <= SMALLEST_SHARE * squares.sum():
        return 0.0
    return float(explained / np.sqrt(2 * ((squares / rows) ** 2 * (1 - 1 / rows)).sum()))
