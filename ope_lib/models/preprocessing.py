"""How examples are laid out as the one table that a scikit-learn estimator takes.

The columns are the context's, then the action's, then the row-by-action features.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import get_tags

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.log.labels import Labels
from ope_lib.models.additive.basis import most_levels
from ope_lib.models.examples import MAX_LEVELS, Examples, Features
from ope_lib.models.scaling import LARGEST, Scale
from ope_lib.models.subsampling import relative_weights, renumbered

DENSE_CELLS = 12_000_000  # a dense table drops its rarest indicators to stay this small
FEWEST_INDICATORS = 16  # but each text column keeps this many
PRIOR_ROWS = 20  # an action's mean reward is shrunk as if by this many average rows
MEAN_FOLDS = 5
FEWEST_KNOWN = 100
TREE_MODULES = (
    "sklearn.ensemble._forest",
    "sklearn.ensemble._gb",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.tree",
    "lightgbm",
    "xgboost",
)

Transform = Callable[[Floats], Any]  # gives a row of an array, sparse matrix or frame for each row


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
        known = len(features.values) - gaps
        scarce = (gaps > 0) & (known < FEWEST_KNOWN) & np.equal(features.levels, 0)
        return cls(seen, np.where(takes_gaps & ~scarce, np.nan, -LARGEST))

    def __call__(self, values: Floats) -> Floats:
        table = values.clip(-LARGEST, LARGEST)
        for column, codes in self.seen.items():
            table[~np.isin(table[:, column], codes), column] = np.nan
        np.copyto(table, self.gap, where=np.isnan(table))
        return table


def as_indicators(features: Features, most: int, standardise: bool, stored: bool) -> Transform:
    """Numbers with their gaps filled and marked, then an indicator for each level of text."""
    coded = np.greater(features.levels, 0)
    scale = Scale.of(features.values[:, ~coded])
    gappy = ~coded & np.isnan(features.values).any(0)
    levels = [np.arange(float(min(count, most))) for count in features.levels if count]
    one_hot = OneHotEncoder(categories=levels, handle_unknown="ignore", sparse_output=stored)
    if levels:
        one_hot.fit(np.zeros((1, len(levels))))
    return partial(
        _indicate, coded, scale.standardise if standardise else scale.fill, gappy, one_hot
    )


def _indicate(coded: Bools, scale: Transform, gappy: Bools, one_hot: Any, values: Floats) -> Any:
    indicators = [one_hot.transform(values[:, coded])] if coded.any() else []
    return _side_by_side([scale(values[:, ~coded]), np.isnan(values[:, gappy]), *indicators])


def as_frame(features: Features) -> Transform:
    """Named columns, with text in place of its codes."""
    return partial(_decode, features.names, features.vocabularies)


def _decode(names: Sequence[str], vocabularies: Sequence[Any], values: Floats) -> pd.DataFrame:
    columns: dict[str, pd.Series] = {}
    for name, vocabulary, column in zip(names, vocabularies, values.T, strict=True):
        cells = pd.Series(column)
        if vocabulary is not None:
            cells = Labels(cells.fillna(-1).to_numpy(np.int64), vocabulary).spelled()
        if name in columns:
            cells = cells.fillna(Labels.of(columns[name]).spelled())
        columns[name] = cells
    return pd.DataFrame(columns, pd.RangeIndex(len(values)))


def is_trees(estimator: Any) -> bool:
    return type(estimator).__module__.startswith(TREE_MODULES)


def preprocessing(
    estimator: Any, levels: Sequence[int], rows: int
) -> tuple[Callable[[Features], Transform], int]:
    """What suits the estimator, and how many levels of one column it then tells apart."""
    takes, piped = get_tags(estimator).input_tags, isinstance(estimator, Pipeline)
    if piped and isinstance(estimator[0], ColumnTransformer):
        return as_frame, max(levels)
    if is_trees(estimator):
        return partial(AsCodes.of, takes_gaps=takes.allow_nan), MAX_LEVELS
    numbers = levels.count(0)
    dense = max(most_levels(levels, max(DENSE_CELLS // rows - numbers, numbers)), FEWEST_INDICATORS)
    mostly_indicators = sum(levels) > 2 * len(levels) + FEWEST_INDICATORS
    stored = takes.sparse and (mostly_indicators or dense < max(levels))
    most = max(levels) if stored else dense
    # A pipeline, or a class of the user's own, is left to prepare numbers its own way.
    ready_made = type(estimator).__module__.startswith("sklearn.") and not piped
    standardise = ready_made and not takes.positive_only
    return partial(as_indicators, most=most, standardise=standardise, stored=stored), most


@dataclass(frozen=True)
class Layout:
    context: Transform
    action: Transform
    pair: Transform
    actions: Floats  # what describes each action, before it is encoded

    def cells(self, context: Floats, actions: Ints, pair: Floats | None) -> Any:
        """A row of the table for each of the rows × m cells. Rows and actions are encoded once."""
        used, place = np.unique(actions, return_inverse=True)
        row, place = map(np.ravel, np.broadcast_arrays(np.arange(len(context))[:, None], place))
        pairs = np.empty((len(row), 0)) if pair is None else pair.reshape(len(row), -1)
        parts = _take(self.context(context), row), _take(self.action(self.actions[used]), place)
        return _side_by_side([*parts, self.pair(pairs)])


def lay_out(estimator: Any, examples: Examples) -> tuple[Layout, Any]:
    """With the examples' own table. Histogram boosting is told which columns are categories."""
    context, pair = examples.context, Features.of_numbers(examples.pair, examples.pair_names)
    levels = [*context.levels, *examples.actions.levels, len(examples.actions.values)]
    transform_of, most = preprocessing(estimator, levels, len(examples.reward))
    describe = _name_actions if transform_of is as_frame else partial(_describe_actions, most=most)
    actions, logged = describe(examples)
    # Forests have the setting too, but with it they lose the fast path and some criteria.
    if isinstance(estimator, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        coded = np.greater(context.levels + actions.levels + pair.levels, 0)
        estimator.set_params(categorical_features=coded)
    of_action = transform_of(replace(actions, values=logged))
    layout = Layout(transform_of(context), of_action, transform_of(pair), actions.values)
    parts = [layout.context(context.values), of_action(logged), layout.pair(pair.values)]
    return layout, _side_by_side(parts)


def _name_actions(examples: Examples) -> tuple[Features, Floats]:
    labels, actions = examples.labels, examples.actions
    if labels is not None:
        taken = examples.context.names
        names = tuple(f"{labels.name}.{name}" if name in taken else name for name in actions.names)
        codes = np.arange(float(len(labels)))[:, None]
        label = Features(codes, (len(labels),), (labels.name,), (labels,))
        actions = label.beside(replace(actions, names=names))
    return actions, actions.values[examples.action]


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

    fold = renumbered(examples.group)[1] % MEAN_FOLDS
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


def _take(table: Any, rows: Ints) -> Any:
    return table.iloc[rows].reset_index(drop=True) if hasattr(table, "iloc") else table[rows]


def _side_by_side(parts: list[Any]) -> Any:
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts, axis=1)
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(list(map(sparse.csr_matrix, parts)), format="csr")
    return np.hstack(parts)
