"""How examples are laid out as the one table that a scikit-learn estimator takes.

The columns are the context's, then the action's, then the row-by-action features.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.models.examples import MAX_LEVELS, Examples, Features
from ope_lib.models.numbers import LARGEST, Scale
from ope_lib.models.rows import relative_weights

DENSE_CELLS = 12_000_000  # a dense table drops its rarest indicators to stay this small
FEWEST_INDICATORS = 16  # but each text column keeps this many
PRIOR_ROWS = 20  # an action's mean reward is shrunk as if by this many average rows
MEAN_FOLDS = 5


class Encoder(Protocol):
    def __call__(self, values: Floats) -> Any:
        """A dense or sparse table with a row for each row of `values`."""


@dataclass(frozen=True)
class AsCodes:
    """For trees: text stays in codes, and a gap stays NaN if the estimator allows it."""

    gap: float

    def __call__(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), self.gap, values.clip(-LARGEST, LARGEST))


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
    def of(cls, features: Features, most_levels: int, standardise: bool, sparse: bool) -> Self:
        numbers = np.flatnonzero(np.equal(features.levels, 0))
        values = features.values[:, numbers]
        levels = {j: min(count, most_levels) for j, count in enumerate(features.levels) if count}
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
    context: Encoder
    action: Encoder
    pair: Encoder
    actions: Floats  # what describes each action, before it is encoded
    sparse: bool = False

    def table(self, context: Floats, actions: Floats, pair: Floats) -> Any:
        parts = [self.context(context), self.action(actions), self.pair(pair)]
        return _side_by_side(parts, self.sparse)

    def cells(self, context: Floats, actions: Ints, pair: Floats | None) -> Any:
        """A row of the table for each of the rows × m cells."""
        rows, width = len(context), actions.shape[1]
        described = self.actions[np.broadcast_to(actions, (rows, width)).ravel()]
        pairs = np.empty((rows * width, 0)) if pair is None else pair.reshape(rows * width, -1)
        return self.table(context.repeat(width, axis=0), described, pairs)


@dataclass(frozen=True)
class Training:
    layout: Layout
    table: Any
    is_text: Bools | None = None  # of each column, where text is in codes


def for_trees(examples: Examples, takes_gaps: bool) -> Training:
    encoder = AsCodes(np.nan if takes_gaps else -LARGEST)
    actions, logged = _describe_actions(examples, MAX_LEVELS)
    layout = Layout(encoder, encoder, encoder, actions.values)
    levels = [*examples.context.levels, *actions.levels, *[0] * examples.pair.shape[1]]
    table = layout.table(examples.context.values, logged, examples.pair)
    return Training(layout, table, np.greater(levels, 0))


def with_indicators(examples: Examples, standardise: bool, takes_sparse: bool) -> Training:
    count, rows = len(examples.actions.values), len(examples.reward)
    levels = [*examples.context.levels, *examples.actions.levels, count]
    sparse = takes_sparse and sum(levels) > 2 * len(levels) + FEWEST_INDICATORS
    most = max(levels) if sparse else indicators_that_fit(levels, rows)
    actions, logged = _describe_actions(examples, most)
    pair = Features(examples.pair, (0,) * examples.pair.shape[1])
    sources = examples.context, actions, pair
    context, action, pairs = (AsIndicators.of(s, most, standardise, sparse) for s in sources)
    layout = Layout(context, action, pairs, actions.values, sparse)
    return Training(layout, layout.table(examples.context.values, logged, examples.pair))


def indicators_that_fit(levels: list[int], rows: int) -> int:
    """The most indicators that each text column of a dense table can have."""
    most = max([*levels, FEWEST_INDICATORS])
    while most > FEWEST_INDICATORS and np.clip(levels, 1, most).sum() * rows > DENSE_CELLS:
        most = most * 9 // 10
    return most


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

    return sparse.hstack([sparse.csr_matrix(part) for part in parts], format="csr")
