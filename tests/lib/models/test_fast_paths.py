from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from ope_lib.models import sklearn_adapter
from ope_lib.models.composite import Rescaled
from ope_lib.models.examples import Features
from ope_lib.models.fast_prediction.linear import FastLinear
from ope_lib.models.fast_prediction.trees import FastTrees
from ope_lib.models.sklearn_adapter import PlainModel, fit_estimator
from tests.lib.models.simulated import all_actions, messy

TREES = [
    ensemble.HistGradientBoostingClassifier(max_iter=8),
    ensemble.HistGradientBoostingRegressor(max_iter=8),
    ensemble.RandomForestClassifier(4),
    ensemble.RandomForestRegressor(4),
    ensemble.ExtraTreesClassifier(4),
    ensemble.ExtraTreesRegressor(4),
    ensemble.GradientBoostingClassifier(n_estimators=8),
    ensemble.GradientBoostingRegressor(n_estimators=8),
    LGBMClassifier(n_estimators=8, verbose=-1),
    LGBMRegressor(n_estimators=8, verbose=-1),
    XGBClassifier(n_estimators=8),
    XGBRegressor(n_estimators=8),
]
LINEAR = [
    linear_model.LogisticRegression(),
    linear_model.Ridge(),
    linear_model.BayesianRidge(),
    make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
    make_pipeline(MinMaxScaler(), linear_model.Ridge()),
]
logs = given(seed=st.integers(0, 999), actions=st.sampled_from([300, 1, 3, 40]))


@pytest.fixture(autouse=True)
def compile_for_any_size(monkeypatch):
    monkeypatch.setattr(sklearn_adapter, "CELLS_WORTH_COMPILING", 0)


def fitted(choice, examples):
    model = fit_estimator(choice, examples, 0)
    return model.model if isinstance(model, Rescaled) else model


def name(choice):
    return type(choice).__name__


@pytest.mark.parametrize("choice", TREES, ids=name)
@settings(max_examples=6)
@logs
def test_trees_are_scored_fast_and_as_by_their_own_predict(choice, seed, actions):
    examples, context = messy(seed, 1200, actions, is_classifier(choice))
    model = fitted(choice, examples)
    assert isinstance(model, FastTrees)
    context = np.vstack([context, examples.context.values[:250]])
    some = np.random.default_rng(seed).permutation(actions)[None, :90]
    tolerance = 1e-5 if name(choice).startswith("XGB") else 1e-12
    for count, shared in (40, all_actions(examples)), (len(context), some):
        expected = model.plain.predict(context[:count], shared)
        np.testing.assert_allclose(model.predict(context[:count], shared), expected, atol=tolerance)


@pytest.mark.parametrize("choice", LINEAR, ids=name)
@settings(max_examples=6)
@logs
def test_linear_models_are_scored_fast_and_as_by_their_own_predict(choice, seed, actions):
    examples, context = messy(seed, 1200, actions, is_classifier(choice))
    model = fitted(choice, examples)
    assert isinstance(model, FastLinear)
    plain = PlainModel(model.estimator, model.layout, model.columns)
    ragged = np.random.default_rng(seed).integers(actions, size=(len(context), 5))
    for scored in all_actions(examples), ragged:
        expected = plain.predict(context, scored)
        np.testing.assert_allclose(model.predict(context, scored), expected, atol=1e-10)


def test_ragged_actions_pick_from_the_full_matrix():
    examples, context = messy(0, 800, 7, binary=False)
    model = fitted(TREES[1], examples)
    ragged = np.random.default_rng(0).integers(7, size=(len(context), 3))
    expected = np.take_along_axis(model.predict(context, all_actions(examples)), ragged, 1)
    np.testing.assert_allclose(model.predict(context, ragged), expected, atol=1e-12)


@pytest.mark.parametrize(
    "choice",
    [
        linear_model.PoissonRegressor(alpha=0.01),
        make_pipeline(PolynomialFeatures(), linear_model.Ridge()),
        DecisionTreeRegressor(),
        ensemble.GradientBoostingRegressor(n_estimators=3, init=DecisionTreeRegressor()),
        LGBMRegressor(n_estimators=5, linear_tree=True, verbose=-1),
        LGBMRegressor(n_estimators=5, reg_sqrt=True, verbose=-1),
    ],
    ids=name,
)
def test_a_model_that_only_looks_suitable_is_scored_plainly(choice):
    examples, _ = messy(0, 600, 5, binary=False)
    assert isinstance(fitted(choice, replace(examples, reward=examples.reward**2)), PlainModel)


@pytest.mark.parametrize(
    "choice",
    [
        XGBRegressor(n_estimators=8, missing=0),
        XGBRegressor(n_estimators=8, missing=-1),
        LGBMRegressor(n_estimators=8, zero_as_missing=True, verbose=-1),
        LGBMRegressor(n_estimators=8, use_missing=False, verbose=-1),
    ],
    ids=name,
)
def test_a_rare_value_that_the_library_takes_for_a_gap(choice):
    examples, _ = messy(0, 1200, 5, binary=False)
    x = np.random.default_rng(0).normal(size=(1200, 1))
    x[601:631], x[631:661] = 0, -1
    reward = x[:, 0] + 9 * np.isin(x[:, 0], [0, -1])
    model = fitted(choice, replace(examples, context=Features(x, (0,)), reward=reward))
    rows, actions = np.array([[0], [-1], [np.nan], [0.5]]), all_actions(examples)
    expected = getattr(model, "plain", model).predict(rows, actions)
    np.testing.assert_allclose(model.predict(rows, actions), expected, atol=1e-4)


def test_a_split_that_is_misread_only_at_its_threshold_is_noticed(monkeypatch):
    monkeypatch.setattr("ope_lib.models.fast_prediction.trees.LESS_THAN", -1)
    examples, _ = messy(0, 1200, 1, binary=False)
    x = np.random.default_rng(0).normal(size=(1200, 1))
    examples = replace(examples, context=Features(x, (0,)), reward=x[:, 0])
    assert isinstance(fitted(XGBRegressor(n_estimators=2, max_depth=2), examples), PlainModel)
