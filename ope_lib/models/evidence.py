"""Quick tests of whether a residual still depends on a feature, alone or with another."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.models.examples import Features

FINE_BINS = 32
COARSE_BINS = 4
PAIRED_FEATURES = 12  # pairs are tested among this many leading features
SMALLEST_SHARE = 0.002  # of the residual's variance; less would not show in an interval


def leading_first(features: Features, action: Ints, residual: Floats) -> Ints:
    """Column numbers: those that clearly matter, strongest first, then the rest in order.

    Ranking the rest too would put first the ones that fit the noise best.
    """
    strength = np.zeros(len(features.levels))
    for j, column in enumerate(_bins(features, COARSE_BINS)):
        strength[j] = max(_strength(column, residual), _strength(_cross(column, action), residual))
    return np.argsort(-strength * (strength > _threshold(len(strength))), kind="stable")


def has_structure(features: Features, action: Ints, residual: Floats) -> bool:
    """Whether the residual depends on a feature, on a feature and the action, or on a pair."""
    order = (
        leading_first(features, action, residual)
        if len(features.levels) > PAIRED_FEATURES
        else None
    )
    coarse = list(_bins(features, COARSE_BINS))
    leading = coarse if order is None else [coarse[j] for j in order[:PAIRED_FEATURES]]
    pairs = [*combinations(leading, 2), *((column, action) for column in coarse)]
    threshold = _threshold(len(coarse) + len(pairs))
    return any(_strength(cell, residual) > threshold for cell in _bins(features, FINE_BINS)) or any(
        _strength(_cross(*pair), residual) > threshold for pair in pairs
    )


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
        edges = np.unique(known[np.arange(count) * len(known) // count])
        yield np.where(missing, 0, np.searchsorted(edges, column) + 1)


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
