"""A Score is a formula over column totals.

An estimator builds one from per-row columns. Totalled by bucket, scores merge across batches,
and the formula's gradient gives each bucket's influence, from which every interval follows.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import ref

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.kernels import add_by_cell
from ope_lib.lazy import lazy


@dataclass(frozen=True)
class Score:
    columns: tuple[Floats, ...]  # the last axis runs over rows, or over buckets
    formula: Callable[..., Any] = field(compare=False)  # of the columns' totals

    @lazy
    def _totals(self) -> list[Any]:
        return [column.sum(-1) for column in self.columns]

    @lazy
    def value(self) -> Any:
        """A number, or an array of them where the columns have leading axes."""
        with np.errstate(all="ignore"):
            return self.formula(*self._totals)

    def influence(self) -> Floats:
        """How much each bucket moves the value: the delta method, so a ratio stays a ratio."""
        totals = np.array(np.broadcast_arrays(*self._totals))
        count = len(totals)
        # The complex step gives any formula's derivative to machine precision.
        step = 1e-30 * np.eye(count).reshape(count, count, *[1] * (totals.ndim - 1))
        with np.errstate(all="ignore"):
            slopes = np.imag(self.formula(*(totals[:, None] + 1j * step))) / 1e-30
            moved: Floats = np.zeros((*totals.shape[1:], self.columns[0].shape[-1]))
            for slope, column in zip(slopes, self.columns, strict=True):
                moved += slope[..., None] * column
        return moved

    def map(self, change: Callable[[Floats], Floats]) -> Score:
        return Score(tuple(change(column) for column in self.columns), self.formula)

    def _join(self, other: Any, combine: Callable[[Any, Any], Any]) -> Score:
        left, split = self.formula, len(self.columns)
        if not isinstance(other, Score):
            return Score(self.columns, lambda *totals: combine(left(*totals), other))
        right = other.formula
        return Score(
            self.columns + other.columns,
            lambda *totals: combine(left(*totals[:split]), right(*totals[split:])),
        )

    def __add__(self, other: Score | float) -> Score:
        return self._join(other, operator.add)

    def __sub__(self, other: Score | float) -> Score:
        return self._join(other, operator.sub)

    def __mul__(self, other: Score | float | Floats) -> Score:
        return self._join(other, operator.mul)

    def __truediv__(self, other: Score | float) -> Score:
        return self._join(other, operator.truediv)


def ratio(numerator: Floats, denominator: Floats) -> Score:
    """Σ numerator / Σ denominator."""
    return Score((numerator, denominator), operator.truediv)


def mean(column: Floats) -> Score:
    return ratio(column, ones(len(column)))


@lru_cache(maxsize=16)
def ones(count: int) -> Floats:
    """One array for all of a batch's means, so that it is totalled once."""
    column = np.ones(count)
    column.flags.writeable = False
    return column


class SumBy:
    """Sums per-row columns into bins, each row counted with its row weight."""

    def __init__(self, bins: Ints, shape: tuple[int, ...], row_weight: Floats | None) -> None:
        self._bins, self._shape, self._row_weight = bins, shape, row_weight
        # Estimators share columns. They are held weakly, or all candidates' would pile up.
        self._done: dict[int, tuple[ref[Floats], Floats]] = {}

    def __call__(self, column: Floats) -> Floats:
        if id(column) not in self._done or self._done[id(column)][0]() is not column:
            weighted = column if self._row_weight is None else column * self._row_weight
            self._done[id(column)] = ref(column), self._sum(weighted)
        return self._done[id(column)][1]

    def count(self, among: Floats | Bools | None = None) -> Floats:
        """The number of rows in each bin, whatever their weights."""
        return self._sum(ones(len(self._bins)) if among is None else among)

    def _sum(self, column: Floats | Bools) -> Floats:
        totals = np.zeros(self._shape)
        add_by_cell(totals.reshape(-1), self._bins, np.ascontiguousarray(column, float))
        return totals
