"""Loops over rows, compiled: numpy would take several passes, or hold the interpreter's lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from ope_lib.arrays import Floats, Ints

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Loop], Loop]:
    def compile_lazily(loop: Loop) -> Loop:
        try:
            return cast(Loop, njit(nogil=True, cache=True, **options)(loop))
        except RuntimeError:  # no folder can take the cache, as in a read-only container
            return cast(Loop, njit(nogil=True, **options)(loop))

    return compile_lazily


@compiled(boundscheck=True)
def add_by_cell(totals: Floats, cells: Ints, column: Floats) -> None:
    for row in range(len(cells)):
        totals[cells[row]] += column[row]


@compiled(boundscheck=True)
def one_from_each_row(table: Floats, slots: Ints) -> Floats:
    """0 where the slot is -1."""
    found = np.zeros(len(slots))
    for row in range(len(slots)):
        if slots[row] >= 0:
            found[row] = table[row, slots[row]]
    return found


@compiled(fastmath={"reassoc"})
def sum_matching(table: Floats, kinds: Ints, wanted: Ints) -> Floats:
    """Of each row's values that are of the kind wanted in it."""
    sums = np.zeros(len(table))
    for row in range(len(table)):
        total = 0.0
        for slot in range(table.shape[1]):
            total += table[row, slot] * (kinds[row, slot] == wanted[row])
        sums[row] = total
    return sums


@compiled()
def slots_reached(table: Floats, levels: Floats) -> Ints:
    """Where each row's running sum first passes its level, or else the last slot."""
    slots = np.zeros(len(table), np.int64)
    for row in range(len(table)):
        slot, total = 0, table[row, 0]
        while total <= levels[row] and slot < table.shape[1] - 1:
            slot += 1
            total += table[row, slot]
        slots[row] = slot
    return slots


@compiled(fastmath={"reassoc"})
def sums_and_signs(table: Floats) -> tuple[Floats, bool]:
    """Each row's sum, and whether every value is a number of at least 0."""
    sums, signed = np.empty(len(table)), 0
    for row in range(len(table)):
        values, total = table[row], 0.0
        for slot in range(len(values)):
            total += values[slot]
            signed += not values[slot] >= 0
        sums[row] = total
    return sums, signed == 0


@compiled(fastmath={"reassoc"})
def weigh_predictions(
    probabilities: Floats, predicted: Floats, factor: Floats, pooled: bool
) -> tuple[Floats, Floats, Floats]:
    """Each row's sum of probability × prediction. Then the probabilities, and those products,
    each times its row's factor: row by row, or if `pooled` summed over the rows."""
    rows, width = probabilities.shape
    by_row = np.empty(rows)
    mass, gain = np.zeros((1 if pooled else rows, width)), np.zeros((1 if pooled else rows, width))
    for row in range(rows):
        kept, total = 0 if pooled else row, 0.0
        row_probabilities, row_predicted, row_factor = (
            probabilities[row],
            predicted[row],
            factor[row],
        )
        row_mass, row_gain = mass[kept], gain[kept]
        for slot in range(width):
            product = row_probabilities[slot] * row_predicted[slot]
            total += product
            row_mass[slot] += row_factor * row_probabilities[slot]
            row_gain[slot] += row_factor * product
        by_row[row] = total
    return by_row, mass, gain


@compiled()
def edges_below(values: Floats, edges: Floats) -> Ints:
    """As numpy's searchsorted. For a few edges, counting beats a search that must branch."""
    counts = np.zeros(len(values), np.int64)
    for edge in edges:
        for row in range(len(values)):
            counts[row] += edge < values[row]
    return counts


@compiled()
def interpolated(values: Floats, knots: Floats, heights: Floats) -> Floats:
    """As numpy's interp, for a few knots."""
    places, found = edges_below(values, knots), np.empty(len(values))
    for row, place in enumerate(places):
        left, right = max(place - 1, 0), min(place, len(knots) - 1)
        share = (values[row] - knots[left]) / (knots[right] - knots[left]) if right > left else 0.0
        found[row] = heights[left] + share * (heights[right] - heights[left])
    return found
