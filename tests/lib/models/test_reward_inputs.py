"""Every kind of reward model, on every kind of awkward input."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import ope_lib
from ope_lib.errors import DataError
from ope_lib.models.reward import check_choice, fit_reward_model
from tests.lib.models.simulated import all_actions, examples_of, messy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CHOICES = {
    "auto": "auto",
    "linear": "linear",
    "boosting": "boosting",
    "logistic": LogisticRegression(),
    "trees": HistGradientBoostingClassifier(max_iter=10, learning_rate=0.3),
    "forest": RandomForestRegressor(5, min_samples_leaf=5),
    "pipeline": make_pipeline(StandardScaler(), Ridge()),
}
every_choice = pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)


def scores(choice, examples, context=None):
    context = examples.context.values if context is None else context
    return fit_reward_model(choice, examples, 0).predict(context, all_actions(examples))


@every_choice
def test_without_examples_the_prediction_is_zero(choice):
    examples = examples_of(np.empty((0, 2)), [], [], actions=3)
    assert scores(choice, examples, np.ones((2, 2))).tolist() == [[0, 0, 0]] * 2


@every_choice
@pytest.mark.parametrize("rows", [1, 50])
def test_a_constant_reward_is_predicted(choice, rows):
    examples = examples_of(np.arange(rows)[:, None], np.arange(rows) % 2, [7] * rows, actions=3)
    assert (scores(choice, examples) == 7).all()


@pytest.mark.parametrize("choice", [*CHOICES.values(), KNeighborsRegressor()])
def test_two_examples_give_a_prediction_between_them(choice):
    predicted = scores(choice, examples_of([[0.0], [1.0]], [0, 1], [2, 4], actions=3))
    assert ((predicted >= 2) & (predicted <= 4)).all()


@every_choice
def test_a_single_click_gives_a_low_rate(choice):
    rng = np.random.default_rng(0)
    rows = 12_000  # enough for scikit-learn's boosting to want a stratified split
    examples = examples_of(rng.normal(size=(rows, 2)), np.arange(rows) % 3, np.arange(rows) == 5)
    assert scores(choice, examples).mean() == pytest.approx(0, abs=0.002)


@every_choice
def test_useless_and_wild_columns_do_not_hide_the_useful_one(choice):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1000, 6))
    context = noise * [1e6, 0, np.nan, 1e-12, 1, 1] + [1.7e9, 3, 0, 0, 0, 0]
    context[:3, 4] = 1e300, -np.inf, np.nan
    context[1:, 5] = np.nan
    reward = np.where(noise[:, 0] > 0, 5e6, -2e6)
    examples = examples_of(context, np.arange(1000) % 2, reward, actions=3)
    model = fit_reward_model(choice, examples, 0)
    assert ((model.predict(context, np.array([[0]]))[:, 0] > 1.5e6) == (reward > 0)).mean() > 0.93
    wild = np.array([[value] * 6 for value in (np.nan, np.inf, -1e308)])
    assert np.isfinite(model.predict(wild, all_actions(examples))).all()


@every_choice
def test_a_text_column_that_is_always_missing_is_harmless(choice):
    action = np.arange(600) % 2
    examples = examples_of(np.full((600, 1), np.nan), action, action, levels=(4,))
    predicted = scores(choice, examples, np.array([[np.nan], [3.0]]))
    assert (predicted[:, 1] - predicted[:, 0] > 0.5).all()


@every_choice
def test_without_features_each_action_gets_its_mean(choice):
    action = np.arange(3000) % 3
    reward = np.random.default_rng(0).random(3000) < np.array([0.2, 0.5, 0.8])[action]
    predicted = scores(choice, examples_of(np.empty((3000, 0)), action, reward))
    np.testing.assert_allclose(predicted[0], [0.2, 0.5, 0.8], atol=0.08)


@every_choice
def test_a_row_by_action_feature_is_used(choice):
    rng = np.random.default_rng(0)
    pair = rng.normal(size=(800, 1))
    examples = examples_of(np.empty((800, 0)), np.arange(800) % 2, pair[:, 0] > 0, pair=pair)
    model = fit_reward_model(choice, examples, 0)
    cells = np.array([[[-1.5], [1.5]], [[1.5], [-1.5]]])
    predicted = model.predict(np.empty((2, 0)), all_actions(examples), cells)
    assert (predicted > 0.5).tolist() == [[False, True], [True, False]]


@every_choice
def test_weights_move_the_mean_and_a_zero_weight_removes_the_row(choice):
    reward = np.tile([0.0, 1.0, 99.0], 1000)
    weight = np.tile([1e-6, 3e-6, 0.0], 1000)
    examples = examples_of(np.empty((3000, 0)), np.zeros(3000), reward, weight=weight)
    assert scores(choice, examples)[0, 0] == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("choice", ["auto", "boosting", Ridge(), CHOICES["forest"]], ids=str)
def test_ten_thousand_actions_are_told_apart(choice):
    rng = np.random.default_rng(0)
    appeal, action = rng.normal(size=10_000), rng.integers(10_000, size=40_000)
    context = rng.normal(size=(40_000, 1))
    examples = examples_of(
        context, action, appeal[action] + rng.normal(size=40_000), actions=10_000
    )
    ragged = rng.integers(10_000, size=(500, 5))
    predicted = fit_reward_model(choice, examples, 0).predict(context[:500], ragged)
    assert np.corrcoef(predicted.ravel(), appeal[ragged].ravel())[0, 1] > 0.7


@every_choice
def test_fits_repeat_exactly_in_threads_and_survive_pickling(choice):
    examples, context = messy(0, 700, 5, binary=True)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fit_reward_model(choice, examples, 3), range(2))
    copy = pickle.loads(pickle.dumps(second))
    shared = all_actions(examples)
    np.testing.assert_array_equal(first.predict(context, shared), copy.predict(context, shared))
    assert first.predict(context[:0], shared).shape == (0, 5)


def test_a_forest_may_have_any_criterion():
    examples = examples_of(np.zeros((90, 1)), np.arange(90) % 3, np.arange(90) % 3, levels=(2,))
    forest = RandomForestRegressor(3, criterion="absolute_error")
    assert scores(forest, examples)[0].tolist() == [0, 1, 2]


def test_the_estimator_given_is_left_as_it_was():
    forest = RandomForestRegressor(2)
    scores(forest, messy(0, 100, 3, binary=False)[0])
    assert forest.random_state is None
    assert not hasattr(forest, "estimators_")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("bosting", "Did you mean 'boosting'"),
        (3, "of type int"),
        (StandardScaler(), "of type StandardScaler"),
        (Ridge, r"Give an instance: Ridge\(\)"),
        (LinearSVC(), "gives no probabilities"),
    ],
)
def test_a_choice_that_cannot_work_is_refused_at_once(choice, message):
    with pytest.raises(DataError, match=message):
        check_choice(choice, "reward model")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (LogisticRegression(), "more than two values"),
        (make_pipeline(StandardScaler(), KNeighborsRegressor()), "takes no sample_weight"),
        (Ridge(alpha=-1), "Ridge failed.*alpha"),
    ],
)
def test_an_estimator_that_does_not_suit_the_log_is_refused(choice, message):
    examples, _ = messy(0, 100, 3, binary=False)
    with pytest.raises(DataError, match=message):
        fit_reward_model(choice, replace(examples, weight=np.arange(1.0, 101)), 0)


def test_auto_imports_no_heavy_library_for_a_smooth_reward():
    script = """
import sys
from ope_lib.models.reward import fit_reward_model
from tests.lib.models.simulated import examples_of, np
x = np.random.default_rng(0).normal(size=(5000, 3))
fit_reward_model("auto", examples_of(x[:, :2], np.arange(5000) % 4, x[:, 0] + x[:, 2]), 0)
print(sorted({"sklearn", "treelite"} & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "[]"


@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_an_effect_that_an_action_and_its_feature_share_is_kept(noise):
    rng = np.random.default_rng(0)
    x, mailed = rng.random(3000), rng.random(3000) < 0.5
    log = pd.DataFrame({"x": x, "action": np.where(mailed, "mail", "none"), "propensity": 0.5})
    result = ope_lib.evaluate(
        log.assign(reward=mailed * (2 * x - 1.4) + noise * rng.normal(size=3000)),
        {"all": "always:mail"},
        features=["x"],
        action_features=pd.DataFrame({"action": ["mail", "none"], "price": [0.8, 0]}),
        reward_model="linear",
    )
    assert result.policy().estimates["dm"].point == pytest.approx(-0.4, abs=0.03)
