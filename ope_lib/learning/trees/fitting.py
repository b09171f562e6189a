"""From action scores to a Tree."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.learning.trees.grid import OTHER_LABELS, Grid
from ope_lib.learning.trees.search import LOOK_AHEAD, Branch, Search
from ope_lib.learning.trees.tree import Node, Split, Tree, first_eligible
from ope_lib.log.labels import label_names

MAX_DEPTH = 8


def best_tree(
    x: Any,
    scores: Any,
    depth: int = 2,
    *,
    weights: Any = None,
    min_leaf: int = 1,
    bins: int = 256,
    effort: float = 2e10,
) -> Tree:
    """The tree whose actions have the greatest weighted sum of `scores`.

    `x` is rows × features: an array, a DataFrame, or a `Grid` that is binned already. `scores` is
    rows × actions, with NaN where an action is not eligible. Every leaf has `min_leaf` rows or
    more. A search that would take more than `effort` additions is narrowed, and the tree's
    `shortcuts` say how.
    """
    if depth not in range(MAX_DEPTH + 1):
        raise DataError(f"depth is {depth!r}. Give a whole number from 0 to {MAX_DEPTH}.")
    if not min_leaf >= 1:
        raise DataError(f"min_leaf is {min_leaf!r}. Give a number of rows, at least 1.")
    grid = x if isinstance(x, Grid) else Grid.of(x, bins)
    rows = grid.codes.shape[1]
    values, weight = _checked(x, scores, weights, rows)
    actions = label_names(getattr(scores, "columns", range(values.shape[1])))
    eligible = ~np.isnan(values)
    regrets = np.fmax(reduce(np.fmax, values.T)[:, None] - values, 0)
    regrets *= weight[:, None]
    with np.errstate(invalid="ignore"):
        mean_regrets = _totals(regrets) / np.einsum("r,ra->a", weight, eligible)
    fallback = mean_regrets.argsort(kind="stable").tolist()
    shortcuts = []
    if not eligible.all():
        instead = regrets[np.arange(rows), first_eligible(eligible, fallback)]
        regrets = np.where(eligible, regrets, instead[:, None])
        shortcuts.append("All leaves fall back on one ranking where their action is not eligible.")
    if depth > LOOK_AHEAD:
        shortcuts.append(f"Each split looked only {LOOK_AHEAD} levels ahead.")
    for feature, codes in zip(grid.features, grid.codes, strict=True):
        if not feature.ordered and (codes == OTHER_LABELS).any():
            shortcuts.append(f"The rarest labels of {feature.column!r} were kept together.")

    # A split must gain more than rounding can, in floats and here, so ties go to the smaller tree.
    search = Search(grid, _whole(regrets), int(min_leaf), rows + 2**14, grid.bins)

    def node(branch: Branch, kept: Ints) -> Node:
        split = None
        if branch.cut:
            feature, codes = grid.features[branch.cut.feature], grid.codes[branch.cut.feature, kept]
            counts = np.bincount(codes, minlength=feature.size)
            condition, holds = feature.condition(branch.cut.left, counts)
            yes, no = branch.sides[:: 1 if holds[codes[0]] == branch.cut.left[codes[0]] else -1]
            inside = holds[codes]
            split = Split(
                condition=condition, yes=node(yes, kept[inside]), no=node(no, kept[~inside])
            )
        share = weight[kept].sum() / weight.sum()
        return Node(action=branch.action, rows=len(kept), share=share, split=split)

    return Tree(
        root=node(search.grow(np.arange(rows), int(depth), effort), np.arange(rows)),
        features=[feature.column for feature in grid.features],
        actions=actions,
        fallback=fallback,
        bins=search.bins,
        shortcuts=[*shortcuts, *search.shortcuts.values()],
        clock=grid.clock,
    )


def _totals(regrets: Floats) -> Floats:
    totals: Floats = np.einsum("ra->a", regrets)  # much faster than sum(0) on a narrow table
    return totals


def _whole(regrets: Floats) -> Ints:
    """As whole numbers whose sums cannot overflow, with a last column of ones."""
    # No good tree pays more in a row than one action does in all, so outliers need cost no digits.
    np.minimum(regrets, 2 * _totals(regrets).min() or np.inf, out=regrets)
    regrets /= _totals(regrets).max() or 1
    losses = np.ones((len(regrets), regrets.shape[1] + 1), np.int64)
    np.multiply(regrets, 2.0**58, out=losses[:, :-1], casting="unsafe")
    return losses


def _checked(x: Any, scores: Any, weights: Any, rows: int) -> tuple[Floats, Floats]:
    try:
        values = np.asarray(scores, float)
        weight = np.ones(rows) if weights is None else np.asarray(weights, float)
    except (TypeError, ValueError):
        raise DataError("scores and weights must be tables of numbers.") from None
    if values.ndim != 2 or len(values) != rows or not values.size:
        raise DataError(
            f"scores has the shape {values.shape}. Give it {rows:,} rows, as x has, and a column "
            "for each action."
        )
    if np.isinf(values).any():
        raise DataError("scores holds infinity. Use NaN for an action that is not eligible.")
    if weight.shape != (rows,) or not (
        np.isfinite(weight).all() and 0 <= weight.min() < weight.sum() * 2
    ):
        raise DataError(f"weights must be {rows:,} numbers, none negative and not all 0.")
    indexes = [each.index for each in (x, scores, weights) if hasattr(each, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise DataError(
            "x, scores and weights have different indexes. Put their rows in one order."
        )
    return values, weight
