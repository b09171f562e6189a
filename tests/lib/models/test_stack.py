"""The kernel stack, and each candidate's refinement of it."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from benchmarks import tables


@pytest.fixture(scope="module")
def knowing():
    """A log of a ring and its centre, and a candidate that knows more than the features tell."""
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(900, 4)), rng.integers(3, size=900)
    right = np.digitize(
        np.abs(x[:, 0] * x[:, 1] * x[:, 2]) + 0.1 * rng.normal(size=900), [0.1, 0.4]
    )
    log = pd.DataFrame(x).add_prefix("x").assign(action=action, reward=1 * (action == right))
    guess = np.where(rng.random(900) < 0.8, right, rng.integers(3, size=900))
    return log.assign(propensity=1 / 3, user=np.arange(900) // 3), 0.1 + 0.7 * np.eye(3)[guess]


@pytest.mark.parametrize("table", ["wine", "breast_cancer"])
def test_doubly_robust_does_not_lose_to_snips_on_a_real_table(table):
    found = [tables.measure(*each, 4) for each in tables.problems(*tables.bundled(table)).values()]
    assert np.mean([each["paired"] for each in found]) < 1
    assert np.mean([each["coverage"] for each in found]) >= 0.75


def test_kernels_find_classes_that_the_additive_model_cannot():
    x, rewards, *_ = tables.problems(*tables.bundled("digits"))["uniform"]
    action = np.random.default_rng(0).integers(10, size=len(x))
    rows, reward = pd.DataFrame(x).add_prefix("x"), rewards[np.arange(len(x)), action]
    model = ope_lib.RewardRegressor().fit(rows.assign(action=action), reward)
    best = np.argmax([model.predict(rows.assign(action=each)) for each in range(10)], 0)
    assert rewards[np.arange(len(x)), best].mean() > 0.8


def test_a_refined_estimate_is_narrower_and_owes_nothing_to_other_candidates(knowing):
    log, candidate = knowing
    alone = ope_lib.evaluate(log, policies={"new": candidate}, features=["x*"]).policy("new")
    policies = {"other": candidate[:, ::-1], "new": candidate, "first": "always:0"}
    beside = ope_lib.evaluate(log, policies=policies, features=["x*"]).policy("new")
    assert beside.value.ends == pytest.approx(alone.value.ends, rel=1e-12)
    assert np.ptp(alone.value.ends) < 0.8 * np.ptp(alone.estimates["snips"].ends)
    scores = ope_lib.scores(log, policies={"new": candidate}, features=["x*"])
    assert scores["score"].mean() == pytest.approx(alone.estimates["dr"].point)
    assert scores["q_target"].mean() == pytest.approx(alone.estimates["dm"].point)


def test_nothing_that_scores_a_fold_has_seen_its_rewards(knowing):
    log, candidate = knowing
    options = {"policies": {"new": candidate}, "features": ["x*"], "unit": "user", "folds": 3}
    before = ope_lib.scores(log, **options)
    own = before["fold"] == 0
    after = ope_lib.scores(log.assign(reward=log["reward"] ^ own), **options)
    predictions = ["q_logged", "q_target"]
    pd.testing.assert_frame_equal(after.loc[own, predictions], before.loc[own, predictions])
    assert not np.allclose(after.loc[~own, predictions], before.loc[~own, predictions])


def test_a_log_sampled_by_reward_gets_the_interval_of_its_weighted_rows():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=30_000)
    log = pd.DataFrame({"action": action, "reward": 1 * (rng.random(30_000) < 0.04)})
    log = log.assign(kept=10 - 9 * log["reward"])[(log["reward"] == 1) | (rng.random(30_000) < 0.1)]
    result = ope_lib.evaluate(log, policies={"b": "always:1"}, propensity=0.5, row_weight="kept")
    variance = 0.04 * 0.96 * (0.96 + 10 * 0.04) / 30_000  # the weight less 1 is 1 or −1
    assert np.ptp(result.policy("b").lift.ends) == pytest.approx(3.92 * variance**0.5, rel=0.1)


def test_folds_in_time_follow_the_rows_and_the_first_is_centred():
    rng = np.random.default_rng(0)
    time = pd.date_range("2026-03-01", periods=1599, freq="min").insert(0, pd.Timestamp(0))
    log = pd.DataFrame({"time": time, "action": [0, 1] * 800, "reward": rng.normal(100, 1, 1600)})
    options = {"propensity": 0.5, "time": "time", "split": "time"}
    scores = ope_lib.scores(log, policies={"b": "always:1"}, **options)
    assert np.bincount(scores["fold"]).tolist() == [100, 100, 200, 400, 800]
    assert scores["score"].std() == pytest.approx(2**0.5, rel=0.1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_candidate_that_matches_no_weighted_row_has_nothing_to_refine():
    log = pd.DataFrame({"action": [0, 1] * 20, "propensity": 0.5, "reward": range(40), "kept": 2})
    result = ope_lib.evaluate(log, {"new": "always:2"}, row_weight="kept")
    assert result.policy().estimates["ips"].point == 0
