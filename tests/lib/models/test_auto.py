"""`auto` against known expected rewards. Errors are mean squares, on new contexts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from threadpoolctl import threadpool_limits

from ope_lib.models.additive.shrinkage import SMALLEST_PENALTY, Moments, Prior, solve
from ope_lib.models.examples import Features
from ope_lib.models.reward import fit_reward_model
from tests.lib.models.simulated import all_actions, examples_of, messy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TASTE = np.array([-1.0, 0.0, 0.5, 1.5])
NOISES = {
    "normal": lambda rng, mean: mean + rng.normal(size=len(mean)),
    "click": lambda rng, mean: rng.random(len(mean)) < mean,
    "spend": lambda rng, mean: (rng.random(len(mean)) < mean / 50) * rng.exponential(50, len(mean)),
    "scaled": lambda rng, mean: mean * rng.exponential(size=len(mean)),
}
WORLDS = {
    "lines": ("normal", lambda x: x[0] * TASTE + x[1]),
    "curves": ("normal", lambda x: 2 * np.sin(2 * x[0] + TASTE) + x[1] * x[2]),
    "steps": ("normal", lambda x: 3 * (x[0] > 0.3) * TASTE + 2 * (x[1] > 0) * (x[2] < 0.5)),
    "tree": ("normal", lambda x: 2 * np.where(x[0] > 0, (x[1] > 0.5) * TASTE, (x[2] > 0) * -TASTE)),
    "clicks": ("click", lambda x: expit(x[0] * TASTE + x[1] - 2)),
    "spend": ("spend", lambda x: 50 * expit(x[0] * TASTE + x[1] - 2)),
    "multiplying": ("scaled", lambda x: np.exp(0.4 * x[0] * TASTE + 0.5 * x[1])),
}


def unexplained(world, choice="auto", columns=5, shown=lambda x: x, rows=8000):
    """The error over the variance of the expected reward."""
    noise, mean_of = WORLDS[world]
    rng = np.random.default_rng(0)
    context, action = rng.normal(size=(rows + 1000, columns)), rng.integers(4, size=rows)
    mean = mean_of(context.T[::-1, :, None])
    reward = NOISES[noise](rng, mean[np.arange(rows), action])
    examples = examples_of(shown(context[:rows]), action, reward)
    model = fit_reward_model(choice, examples, 0)
    error = model.predict(shown(context[rows:]), all_actions(examples)) - mean[rows:]
    return (error**2).mean() / mean.var()


@pytest.mark.parametrize("world", WORLDS)
def test_auto_finds_nearly_all_the_signal(world):
    assert unexplained(world) < 0.05


def test_skewed_features_cost_little():
    assert unexplained("lines", shown=lambda x: np.exp(3 * x)) < 0.03


def test_the_last_two_of_two_thousand_features_are_found():
    assert unexplained("lines", columns=2000, rows=1500) < 0.1


def test_linear_lets_the_action_change_a_slope_but_fits_no_curve():
    assert unexplained("lines", "linear") < 0.005
    assert unexplained("curves", "linear") > 0.8


def test_pure_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    context = rng.normal(size=(2000, 20))
    examples = examples_of(context, rng.integers(10, size=2000), rng.normal(size=2000))
    predicted = fit_reward_model("auto", examples, 0).predict(context, all_actions(examples))
    assert (predicted**2).mean() < 0.02


def test_a_unit_is_not_recognised_by_its_features():
    rng = np.random.default_rng(0)
    user = np.arange(4000) // 100
    traits, mood = rng.normal(size=(40, 6)), rng.normal(size=40)
    reward = mood[user] + rng.normal(size=4000)
    examples = examples_of(traits[user], rng.integers(3, size=4000), reward, group=user)
    model = fit_reward_model("auto", examples, 0)
    assert (model.predict(rng.normal(size=(500, 6)), all_actions(examples)) ** 2).mean() < 0.15


def test_an_action_seen_once_is_shrunk_and_one_never_seen_is_average():
    rng = np.random.default_rng(0)
    action = np.append(np.arange(4000) % 8, 8)
    reward = np.append(np.linspace(-0.5, 0.5, 8)[action[:-1]] + rng.normal(size=4000), 3.0)
    examples = examples_of(np.empty((4001, 0)), action, reward, actions=10)
    predicted = fit_reward_model("auto", examples, 0).predict(
        np.empty((1, 0)), all_actions(examples)
    )
    # Actions vary by about 0.12 and rows by 1, so one row keeps about a ninth of its 3.
    assert predicted[0, 8] == pytest.approx(0.35, abs=0.2)
    assert predicted[0, 9] == pytest.approx(0.0, abs=0.1)


def test_action_features_carry_over_to_actions_never_logged():
    rng = np.random.default_rng(0)
    price, context = rng.normal(size=(300, 1)), rng.normal(size=(4000, 1))
    mean, action = context * price.T - price.T, rng.integers(200, size=4000)
    reward = mean[np.arange(4000), action] + rng.normal(size=4000)
    examples = examples_of(context, action, reward, actions=Features(price, (0,)))
    predicted = fit_reward_model("auto", examples, 0).predict(context, np.arange(200, 300)[None])
    assert ((predicted - mean[:, 200:]) ** 2).mean() < 0.05


def test_each_level_of_text_can_favour_its_own_action():
    rng = np.random.default_rng(0)
    level, action = rng.integers(5, size=4000), rng.integers(5, size=4000)
    reward = (level == action) + 0.3 * rng.normal(size=4000)
    examples = examples_of(level[:, None], action, reward, levels=(6,))
    model = fit_reward_model("auto", examples, 0)
    predicted = model.predict(np.arange(6.0)[:, None], all_actions(examples))
    np.testing.assert_allclose(predicted, np.vstack([np.eye(5), [0.2] * 5]), atol=0.1)


@given(
    seed=st.integers(0, 999),
    rows=st.integers(2, 300),
    actions=st.integers(1, 9),
    binary=st.booleans(),
)
def test_predictions_stay_in_range_however_the_actions_are_given(seed, rows, actions, binary):
    examples, context = messy(seed, rows, actions, binary)
    model = fit_reward_model("auto", examples, 0)
    full = model.predict(context, all_actions(examples))
    assert examples.reward.min() <= full.min() <= full.max() <= examples.reward.max()
    ragged = np.random.default_rng(seed).integers(actions, size=(len(context), 2))
    expected = np.take_along_axis(full, ragged, 1)
    np.testing.assert_allclose(model.predict(context, ragged), expected, atol=1e-9)


def test_the_number_of_threads_changes_nothing_but_rounding():
    examples, context = messy(0, 3000, 8, binary=False)
    found = []
    for threads in 1, 2:
        with threadpool_limits(threads):
            found.append(
                fit_reward_model("auto", examples, 0).predict(context, all_actions(examples))
            )
    np.testing.assert_allclose(*found, atol=1e-9)


def test_the_arrow_solver_matches_a_dense_ridge_regression():
    rng = np.random.default_rng(0)
    pooled, target = np.column_stack([np.ones(60), rng.normal(size=(60, 2))]), rng.normal(size=60)
    own = np.stack([pooled[:, :2] * (np.arange(60) % 3 == a)[:, None] for a in range(3)])
    flipped = own.transpose(0, 2, 1)
    moments = Moments(
        pooled.T @ pooled, target @ pooled, flipped @ own, flipped @ pooled, target @ own
    )
    entries, variance = np.arange(5), np.array([1, 0.5, 0.25, 0.2, 0.1])
    prior = Prior(entries % 3, entries >= 3, np.ones(5), entries, entries, variance, entries < 0)
    solution = solve(moments, prior, np.ones(5))

    design = np.hstack([pooled, *own])
    penalty = np.array([0, 2, 4, *[5, 10] * 3]) + 60 * SMALLEST_PENALTY
    hat = np.linalg.solve(design.T @ design + np.diag(penalty), design.T)
    np.testing.assert_allclose(np.append(solution.pooled, solution.own), hat @ target)
    assert solution.freedom.sum() == pytest.approx(np.trace(design @ hat))


def test_a_rare_extreme_of_a_feature_does_not_predict_a_sure_click():
    rng = np.random.default_rng(0)
    seldom = (np.arange(8000) < 12) * rng.uniform(1, 2, 8000)
    clicks = rng.random(8000) < 0.004
    clicks[:2] = True
    model = fit_reward_model("auto", examples_of(seldom[:, None], np.zeros(8000, int), clicks), 0)
    assert model.predict(np.array([[2.0]]), np.array([[0]])) < 0.05


def test_a_rare_and_heavy_spend_is_predicted_at_its_mean():
    rng = np.random.default_rng(0)
    action = rng.integers(3, size=60_000)
    bought = rng.random(len(action)) < np.array([0.004, 0.014, 0.009])[action]
    spend = bought * rng.lognormal(4.4, 0.8, len(action))
    examples = examples_of(rng.normal(size=(len(action), 3)), action, spend)
    predicted = fit_reward_model("auto", examples, 0).predict(
        examples.context.values, all_actions(examples)
    )
    means = np.bincount(action, spend) / np.bincount(action)
    assert predicted.mean(0) == pytest.approx(means, abs=0.06)


def test_features_of_actions_that_were_never_logged_are_not_copied_to_each_row():
    values = np.array([[1, 0, np.nan, 2], [1, 1, np.nan, np.nan], [0, 1, 5, 2]])
    examples = examples_of(np.ones((2, 1)), [0, 1], [0, 1], actions=Features(values, (0, 2, 0, 0)))
    kept = examples.without_idle_features().actions
    np.testing.assert_array_equal(kept.values, values[:, [1, 3]])
    assert kept.levels == (2, 0)
