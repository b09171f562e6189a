"""How examples are laid out as the one table that a scikit-learn estimator takes.

The columns are the context's, then the action's, then the row-by-action features.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.models.examples import MAX_LEVELS, Examples, Features
from ope_lib.models.numbers import LARGEST, Scale
from ope_lib.models.rows import relative_weights
from ope_lib.models.terms import most_levels

DENSE_CELLS = 12_000_000  # a dense table drops its rarest indicators to stay this small
FEWEST_INDICATORS = 16  # but each text column keeps this many
PRIOR_ROWS = 20  # an action's mean reward is shrunk as if by this many average rows
MEAN_FOLDS = 5
FEWEST_KNOWN = 100


class Transform(Protocol):
    def __call__(self, values: Floats) -> Any:
        """A dense or sparse table with a row for each row of `values`."""


@dataclass(frozen=True)
class AsCodes:
    """For trees: text stays in codes, and a code that no example had is a gap."""

    seen: dict[int, Floats]  # by column
    gap: Floats  # by column, what stands for a gap

    @classmethod
    def of(cls, features: Features, takes_gaps: bool) -> Self:
        seen = {j: np.unique(features.values[:, j]) for j, n in enumerate(features.levels) if n}
        gaps = np.isnan(features.values).sum(0)
        # scikit-learn's boosting fails on a column of numbers whose sample is all NaN.
        scarce = (
            (gaps > 0) & (len(features.values) - gaps < FEWEST_KNOWN) & np.equal(features.levels, 0)
        )
        return cls(seen, np.where(takes_gaps & ~scarce, np.nan, -LARGEST))

    def __call__(self, values: Floats) -> Floats:
        table = values.clip(-LARGEST, LARGEST)
        for column, codes in self.seen.items():
            table[~np.isin(table[:, column], codes), column] = np.nan
        np.copyto(table, self.gap, where=np.isnan(table))
        return table


@dataclass(frozen=True)
class AsIndicators:
    """Numbers with their gaps filled and marked, then an indicator for each level of text."""

    numbers: Ints
    scale: Scale
    standardise: bool
    gappy: Ints
    levels: dict[int, int]  # by column
    sparse: bool

    @classmethod
    def of(cls, features: Features, most: int, standardise: bool, sparse: bool) -> Self:
        numbers = np.flatnonzero(np.equal(features.levels, 0))
        values = features.values[:, numbers]
        levels = {j: min(count, most) for j, count in enumerate(features.levels) if count}
        gappy = numbers[np.isnan(values).any(0)]
        return cls(numbers, Scale.of(values), standardise, gappy, levels, sparse)

    def __call__(self, values: Floats) -> Any:
        from scipy import sparse

        numbers = values[:, self.numbers]
        if self.standardise:
            numbers = self.scale.standardise(numbers)
        else:
            numbers = np.where(
                np.isnan(numbers), self.scale.centre, numbers.clip(-LARGEST, LARGEST)
            )
        parts = [numbers, np.isnan(values[:, self.gappy]).astype(float)]
        for column, count in self.levels.items():
            known = values[:, column] < count
            codes = values[known, column].astype(np.int32)
            starts = np.append(0, known.cumsum()).astype(np.int32)
            ones = sparse.csr_matrix((np.ones(len(codes)), codes, starts), (len(values), count))
            parts.append(ones if self.sparse else ones.toarray())
        return _side_by_side(parts, self.sparse)


@dataclass(frozen=True)
class Layout:
    context: Transform
    action: Transform
    pair: Transform
    actions: Floats  # what describes each action, before it is encoded
    sparse: bool

    def table(self, context: Floats, actions: Floats, pair: Floats) -> Any:
        parts = [self.context(context), self.action(actions), self.pair(pair)]
        return _side_by_side(parts, self.sparse)

    def cells(self, context: Floats, actions: Ints, pair: Floats | None) -> Any:
        """A row of the table for each of the rows × m cells."""
        rows, width = len(context), actions.shape[1]
        described = self.actions[np.broadcast_to(actions, (rows, width)).ravel()]
        pairs = np.empty((len(described), 0)) if pair is None else pair.reshape(len(described), -1)
        return self.table(context.repeat(width, axis=0), described, pairs)


@dataclass(frozen=True)
class TrainingTable:
    layout: Layout
    table: Any
    levels: tuple[int, ...]  # of each column before it was encoded


def with_codes(examples: Examples, takes_gaps: bool) -> TrainingTable:
    return _training(examples, MAX_LEVELS, lambda part: AsCodes.of(part, takes_gaps), sparse=False)


def with_indicators(examples: Examples, standardise: bool, takes_sparse: bool) -> TrainingTable:
    levels = [*examples.context.levels, *examples.actions.levels, len(examples.actions.values)]
    dense = dense_levels(levels, len(examples.reward))
    mostly_indicators = sum(levels) > 2 * len(levels) + FEWEST_INDICATORS
    sparse = takes_sparse and (mostly_indicators or dense < max(levels))
    most = max(levels) if sparse else dense
    return _training(
        examples, most, lambda part: AsIndicators.of(part, most, standardise, sparse), sparse
    )


def dense_levels(levels: Sequence[int], rows: int) -> int:
    """How many indicators each text column of a dense table may have."""
    numbers = levels.count(0)
    return max(most_levels(levels, max(DENSE_CELLS // rows - numbers, numbers)), FEWEST_INDICATORS)


def _training(
    examples: Examples, most_actions: int, encoder_of: Callable[[Features], Transform], sparse: bool
) -> TrainingTable:
    actions, logged = _describe_actions(examples, most_actions)
    pair = Features(examples.pair, (0,) * examples.pair.shape[1])
    of_action = encoder_of(Features(logged, actions.levels))
    layout = Layout(
        encoder_of(examples.context), of_action, encoder_of(pair), actions.values, sparse
    )
    table = layout.table(examples.context.values, logged, examples.pair)
    return TrainingTable(layout, table, (*examples.context.levels, *actions.levels, *pair.levels))


def _describe_actions(examples: Examples, most: int) -> tuple[Features, Floats]:
    """Columns that describe every action, and the same for each example's logged action.

    The `most` commonest actions get a code, in order of mean reward so that a threshold on it
    means something. If others remain, the mean itself is a column. An example's own unit is left
    out of that mean, or the estimator would trust it too much.
    """
    count = len(examples.actions.values)
    mean = _mean_by_action(examples, np.ones(len(examples.action), dtype=bool))
    seen = np.bincount(examples.action, minlength=count)
    common = np.argsort(-seen, kind="stable")[: min(most, np.count_nonzero(seen))]
    code = np.full(count, np.nan)
    code[common[np.argsort(mean[common], kind="stable")]] = np.arange(len(common))
    values = np.column_stack([code, examples.actions.values])
    levels = (len(common), *examples.actions.levels)
    if len(common) == np.count_nonzero(seen):
        return Features(values, levels), values[examples.action]

    fold = np.unique(examples.group, return_inverse=True)[1] % MEAN_FOLDS
    others = np.stack([_mean_by_action(examples, fold != k) for k in range(MEAN_FOLDS)])
    logged = np.column_stack([values[examples.action], others[fold, examples.action]])
    return Features(np.column_stack([values, mean]), (*levels, 0)), logged


def _mean_by_action(examples: Examples, keep: Bools) -> Floats:
    weight, count = relative_weights(examples), len(examples.actions.values)
    overall = np.average(examples.reward, weights=weight)
    excess = np.bincount(examples.action, keep * weight * (examples.reward - overall), count)
    return np.asarray(
        overall + excess / (np.bincount(examples.action, keep * weight, count) + PRIOR_ROWS)
    )


def _side_by_side(parts: list[Any], as_sparse: bool) -> Any:
    if not as_sparse:
        return np.hstack(parts)
    from scipy import sparse

    def stored(part: Any) -> Any:
        """With its zeros kept: looking for them is slow."""
        if sparse.issparse(part):
            return part
        rows, width = part.shape
        layout = np.tile(np.arange(width, dtype=np.int32), rows), np.arange(rows + 1) * width
        return sparse.csr_matrix((part.ravel(), *layout), part.shape)

    return sparse.hstack(
        [stored(part) for part in parts if part.shape[1]] or [stored(parts[0])], format="csr"
    )
