from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from ope_lib import DataError, best_tree
from ope_lib.learning.trees import Grid


def value(tree, x, scores, weights=1):
    return (scores[np.arange(len(scores)), tree.predict(x)] * weights).sum()


def every_split(column):
    values = sorted(column.dropna().unique())
    if column.dtype.kind == "f":
        sides = [values[:count] for count in range(len(values) + 1)]
    else:
        sides = [side for count in range(len(values) + 1) for side in combinations(values, count)]
    for side in sides:
        yield frozenset(np.flatnonzero(column.isin(side)))
        yield frozenset(np.flatnonzero(column.isin(side) | column.isna()))


def brute_force(x, scores, depth, min_leaf):
    """The greatest sum, and minus the fewest leaves that reach it."""
    splits = {side for name in x for side in every_split(x[name])}

    @cache
    def best(rows, depth):
        found = [(scores[list(rows)].sum(0).max(), -1)]
        for left in {rows & side for side in splits} if depth else ():
            if min_leaf <= len(left) <= len(rows) - min_leaf:
                one, other = best(left, depth - 1), best(rows - left, depth - 1)
                found.append((one[0] + other[0], one[1] + other[1]))
        return max(found)

    return best(frozenset(range(len(x))), depth)


@pytest.mark.parametrize("seed", range(60))
def test_equals_brute_force_with_the_fewest_leaves(seed):
    rng = np.random.default_rng(seed)
    rows, depth, min_leaf = rng.integers(2, 36), 1 + seed % 3, rng.choice([1, 1, 2, 5])
    x = pd.DataFrame(
        {
            "few": rng.integers(3, size=rows) * 1.0,
            "real": rng.normal(size=8)[rng.integers(8, size=rows)],
            "label": rng.choice(list("abcd"), rows),
        }
    ).mask(rng.random((rows, 3)) < rng.choice([0, 0.2], 3))
    scores = rng.integers(-5, 6, (rows, rng.integers(2, 5)))
    weights = rng.integers(4, size=rows) + (np.arange(rows) == 0)
    tree = best_tree(x, scores / 10, depth, weights=weights, min_leaf=min_leaf)
    found = value(tree, x, scores, weights), -len(tree.leaves)
    assert found == brute_force(x, scores * weights[:, None], depth, min_leaf)
    assert tree.exact
    assert min(leaf.rows for _, leaf in tree.leaves) >= min(min_leaf, rows)


def test_a_last_split_of_many_labels_is_exact():
    rng = np.random.default_rng(0)
    x, scores = pd.DataFrame({"shop": rng.integers(40, size=900)}), rng.normal(size=(900, 5))
    sums = pd.DataFrame(scores).groupby(x.shop).sum()
    best = max(sums[list(pair)].max(axis=1).sum() for pair in combinations(range(5), 2))
    x = x.astype("category")
    tree = best_tree(x, scores, 1)
    assert tree.exact
    assert value(tree, x, scores) == pytest.approx(best)
    assert best_tree(x, scores, 2).shortcuts == ["'shop' has too many labels to try every subset."]


def planted(rows, features, actions):
    x = np.random.default_rng(0).integers(100, size=(rows, features))
    best = np.where(x[:, 3] < 37, np.where(x[:, 1] < 61, 0, 1), np.where(x[:, 2] < 53, 2, 3))
    return x, np.eye(actions)[actions - 1 - best], actions - 1 - best


@pytest.mark.parametrize("depth", [2, 3, 5])
@pytest.mark.parametrize(
    ("features", "actions", "said"), [(4, 4, "bins"), (60, 4, "features"), (4, 300, "actions")]
)
def test_a_narrowed_search_says_so_and_finds_a_planted_tree(depth, features, actions, said):
    x, scores, best = planted(2000, features, actions)
    tree = best_tree(x, scores, depth, effort=2e6)
    assert not tree.exact
    assert said in " ".join(tree.shortcuts)
    assert (tree.predict(x) == best).all()


def test_screening_keeps_features_that_matter_only_together():
    x = np.random.default_rng(0).integers(2, size=(2000, 40))
    best = x[:, 17] ^ x[:, 31]
    tree = best_tree(x, np.eye(2)[best], 3, effort=2e7)
    assert (tree.exact, sorted(tree.columns)) == (False, ["x17", "x31"])


def test_a_deep_tree_goes_on_past_its_look_ahead():
    x = np.arange(16)[:, None]
    assert len(best_tree(x, np.eye(16), 3).leaves) == 8
    deep = best_tree(x, np.eye(16), 6)
    assert (deep.predict(x) == x[:, 0]).all()
    assert deep.shortcuts == ["Each split looked only 3 levels ahead."]


def test_a_grid_serves_many_searches():
    x, scores, _ = planted(500, 4, 4)
    grid = Grid.of(x)
    assert best_tree(grid, scores) == best_tree(x, scores)
    assert (
        best_tree(grid.take(np.arange(99)), scores[:99]).predict(x[:99]) == scores[:99].argmax(1)
    ).all()


def test_a_common_value_leaves_the_other_bins_to_the_rest():
    x = np.append(np.zeros(9000), np.arange(1, 1001))
    assert Grid.of(x, 32).features[0].size > 28


def test_predictions_keep_to_eligible_actions():
    x = np.array([0, 0, 0, 1, 1, 1])
    scores = np.array([[5, 0, 1], [5, 0, 1], [np.nan, 0, 1], [0, 3, 2], [0, 3, 2], [np.nan] * 3])
    tree = best_tree(x, scores, 1)
    assert tree.predict(x).tolist() == [0, 0, 0, 1, 1, 1]
    assert tree.predict(x, ~np.isnan(scores)).tolist() == [0, 0, 2, 1, 1, -1]
    assert not tree.exact


def test_a_huge_penalty_does_not_drown_small_differences():
    scores = np.array([[1e-3, 0, -1e30], [0, 1e-3, -1e30]])
    assert best_tree([0, 1], scores).predict([0, 1]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"scores": [1, 2]}, "shape"),
        ({"scores": [[np.inf, 0], [0, 0]]}, "infinity"),
        ({"scores": [["a", "b"]] * 2}, "numbers"),
        ({"weights": [1, -1]}, "negative"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"depth": 1.5}, "whole number"),
        ({"min_leaf": 0}, "at least 1"),
        ({"bins": 1}, "from 2"),
        ({"x": np.empty((0, 2))}, "no rows"),
        ({"x": np.zeros((2, 2, 2))}, "rows × features"),
        ({"x": pd.DataFrame({"a": [[1], [2]]})}, "lists"),
        ({"x": pd.Series([0, 1], [1, 0]), "scores": pd.DataFrame(np.eye(2))}, "indexes"),
    ],
)
def test_bad_input_is_named(change, said):
    with pytest.raises(DataError, match=said):
        best_tree(**{"x": [0, 1], "scores": np.eye(2), **change})
