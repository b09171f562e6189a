"""Weighing, splitting and batching the rows that a model sees."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.models.examples import Examples

SAMPLE_ROWS = 20_000  # enough to place a column's range and quantiles
BATCH_VALUES = 2_000_000
SCREENING_ROWS = 40_000
SCREENING_VALUES = 8_000_000
TREE_VALUES = 4_000_000
FEWEST_TREE_ROWS = 50_000


def thinned(rows: int, most: int = SAMPLE_ROWS) -> slice | np.ndarray:
    """An index to at most `most` rows; random, since a stride could follow a cycle in the log."""
    if rows <= most:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False, shuffle=False))


def relative_weights(examples: Examples) -> Floats:
    """Row weights with a mean of 1."""
    if examples.weight is None:
        return np.ones(len(examples.reward))
    return np.asarray(examples.weight / examples.weight.mean())


def renumbered(codes: Ints) -> tuple[Ints, Ints]:
    """The codes that occur, and each row's place among them: numpy's unique, without its sort."""
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[codes]


def held_out(group: Ints, seed: int) -> Bools:
    """The rows of a random fifth of the units; none if there are fewer than five."""
    units, unit = renumbered(group)
    return np.random.default_rng(seed).permutation(len(units))[unit] < len(units) // 5


def sample_for_screening(examples: Examples) -> Examples:
    """Enough rows to tell which features matter."""
    most = min(SCREENING_ROWS, SCREENING_VALUES // _columns(examples))
    return examples.where(thinned(len(examples.reward), most))


def sample_for_trees(examples: Examples) -> Examples:
    """Fewer rows of a wide log, since fitting trees makes several copies of the table."""
    most = max(FEWEST_TREE_ROWS, TREE_VALUES // _columns(examples))
    return examples.where(thinned(len(examples.reward), most))


def _columns(examples: Examples) -> int:
    return int(1 + len(examples.context.levels + examples.actions.levels) + examples.pair.shape[1])


def in_batches(
    predict: Callable[[Floats, Ints, Floats | None], Floats],
    context: Floats,
    actions: Ints,
    pair: Floats | None,
    values_per_row: int,
) -> Floats:
    """Call `predict` on so few rows at a time that what it builds for them stays small."""
    step = max(1, BATCH_VALUES // max(1, values_per_row))
    if 0 < len(context) <= step and actions.size:
        return np.asarray(predict(context, actions, pair), float)
    predicted = np.empty((len(context), actions.shape[1]))
    for start in range(0, len(context) if predicted.size else 0, step):
        rows = slice(start, start + step)
        own_actions = actions if len(actions) == 1 else actions[rows]
        predicted[rows] = predict(context[rows], own_actions, None if pair is None else pair[rows])
    return predicted
