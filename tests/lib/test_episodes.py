"""Decisions in sequence: the formulas, the gate, the audit and fitted Q."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import ope_lib
from benchmarks import episodes as worlds
from ope_lib import DataError
from ope_lib.log import groups, table
from ope_lib.simulate.examples import journeys
from tests import nights

STEPS = {"episode": "episode", "step": "step"}
JOURNEYS = {"episode": "customer", "step": "visit", "reward": "order"}


def by_hand():
    """The weights are 2, 1/2 and 2 in the first episode, and 1/2 in the second. V is 2."""
    columns = ["episode", "step", "action", "propensity", "reward", "plan"]
    rows = [
        ("ann", 1, "A", 0.25, 1, "free"),
        ("ann", 2, "B", 1.0, 2, "paid"),
        ("ann", 3, "A", 0.25, 4, "paid"),
        ("bob", 1, "B", 1.0, 3, "free"),
    ]
    return pd.DataFrame(rows, columns=columns).assign(q_A=3.0, q_B=1.0)


def run(log, **options):
    options = {"policies": {"new": "uniform"}, "predictions": "q_"} | STEPS | options
    return ope_lib.evaluate(log, **options)


def failures(policy):
    return {check.name for check in policy.audit if check.status == "fail"}


def on_disk(patch):
    patch.setattr(groups, "MEMORY_CELLS", 0)
    patch.setattr(groups, "PART_ROWS", 101)
    patch.setattr(table, "PART_ROWS", 300)


@pytest.mark.parametrize("order", ["from 1", "from 0", "by time"])
def test_the_estimates_by_hand(order):
    log = by_hand().iloc[[2, 3, 0, 1]]
    log = log.assign(at=pd.Timestamp("2026-03-01") + pd.to_timedelta(log.step**2, "ms"))
    log["step"] -= order == "from 0"
    result = run(log, discount=0.5, **({"step": None, "time": "at"} if order == "by time" else {}))
    policy = result.policy()
    # The products are 2, 1, 2 and 1/2, so with Bob's kept they sum to 2.5, 1.5 and 2.5 by step.
    # The errors r + V'/2 − Q are −1, 2, 1 and 2.
    assert {name: found.point for name, found in policy.estimates.items()} == pytest.approx(
        {
            "fqe": 2,
            "pdis": (2 + 2 / 2 + 8 / 4 + 1.5) / 2,
            "wpdis": 3.5 / 2.5 + 2 / 1.5 / 2 + 8 / 2.5 / 4,
            "dr": 2 + (-2 + 2 / 2 + 2 / 4 + 1) / 2,
            "wdr": 2 - 1 / 2.5 + 2 / 1.5 / 2 + 2 / 2.5 / 4,
        }
    )
    assert (policy.estimator, policy.lift.point) == ("dr", pytest.approx(2.25 - 3))
    assert policy.estimates["fqe"].low is None and policy.verdict == "unreliable"
    steps = [(s.step, s.episodes, s.ess, s.mean_weight) for s in policy.diagnostics.steps]
    assert steps == [(1, 2, pytest.approx(6.25 / 4.25), 1.25), (2, 1, 1, 0.75), (3, 1, 1, 1.25)]


def test_scores_add_up_to_each_episodes_own():
    scores = ope_lib.scores(by_hand(), {"new": "uniform"}, predictions="q_", discount=0.5, **STEPS)
    assert scores.groupby("episode").score.sum().to_dict() == {"ann": 1.5, "bob": 3}
    assert scores.weight.tolist() == [2, 1, 2, 0.5]


@pytest.mark.parametrize("case", json.loads(worlds.FIXTURE.read_text()))
def test_it_agrees_with_scope_rl(case):
    options = {"policies": {"new": np.array(case["candidate"])}, "predictions": np.array(case["q"])}
    found = run(pd.DataFrame(case["log"]), discount=case["discount"], **options).policy().estimates
    assert {name: e.point for name, e in found.items()} == pytest.approx(case["points"], abs=1e-6)


def test_the_normalised_estimators_have_the_jackknifes_error():
    options, q = worlds.study("churn, rare events", 0, 400)
    log = options["log"].assign(reward=lambda rows: rows.reward + 5 + rows.step)
    own = options["policies"]["new"][np.arange(len(log)), log.action] / log.propensity
    wide = log.assign(own=own).pivot(index="episode", columns="step")
    weight = wide["own"].fillna(1).cumprod(axis=1).to_numpy()
    weighted = weight * wide["reward"].fillna(0).to_numpy() * 0.9 ** np.arange(weight.shape[1])
    without = ((weighted.sum(0) - weighted) / (weight.sum(0) - weight)).sum(1)
    changes = {"log": log, "discount": 0.9, "predictions": q, "interval": "bootstrap"}
    found = ope_lib.evaluate(**options | changes).policy().estimates["wpdis"]
    assert found.high - found.low == pytest.approx(2 * 1.96 * without.std() * 399**0.5, rel=0.05)


def test_segments_go_by_the_first_row_and_units_hold_episodes():
    copies = [by_hand().assign(episode=lambda rows, n=n: rows.episode + str(n)) for n in range(20)]
    log = pd.concat(copies, keys=range(20), names=["user_id"]).reset_index("user_id")
    log.loc[log.episode.str.startswith("bob"), "plan"] = "trial"
    result = run(log.reset_index(drop=True), discount=0.5, segment="plan")
    lifts = {each.label: each.lift.point for each in result.policy().segments["plan"]}
    assert lifts == pytest.approx({"free": 1.5 - 3, "trial": 0}) and result.rows.units == 20


@pytest.mark.parametrize("validator", [None, ope_lib.pipeline.great_expectations])
@pytest.mark.parametrize(
    ("steps", "rule", "example"),
    [
        ([1, 2, 2, 1], "no step repeated", "'2' in the episode 'ann'"),
        ([1, 2, 4, 1], "no step missing", "'4' in the episode 'ann'"),
        ([1, 2, 3, 2], "no step missing", "'2' in the episode 'bob'"),
        ([0, 1, 2, 1], "no step missing", "'1' in the episode 'bob'"),
        ([1, 2, None, 1], "steps counted", "an empty cell in the episode 'ann'"),
    ],
)
def test_the_gate_names_a_bad_step(steps, rule, example, validator, monkeypatch):
    if validator:
        monkeypatch.setattr(ope_lib.pipeline.Runner, "validator", lambda _, study: validator(study))
    (failure,) = ope_lib.validate(by_hand().assign(step=steps), **STEPS).gate.failures
    assert (failure.name, failure.rows) == (rule, 1) and failure.example.endswith(example)


def test_equal_times_leave_the_order_open():
    log = by_hand().assign(at=["2026-03-01", "2026-03-02", "2026-03-02", "2026-03-02"])
    (failure,) = ope_lib.validate(log, episode="episode", time="at").gate.failures
    assert failure.rows == 1 and "order of the steps open" in failure.remedy


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"step": None}, "Name --step, or --time"),
        ({"episode": None}, "no meaning without 'episode'"),
        ({"estimator": "fqe"}, "fqe cannot decide"),
        ({"estimator": "snips"}, "snips is not for episodes"),
        ({"drop_invalid": True, "step": None, "time": "step"}, "needs --step"),
        ({"metrics": {"slow": "quantile(reward, 0.9)"}, "predictions": None}, "not for episodes"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(DataError, match=words):
        run(by_hand(), **options)


def test_a_coupon_that_helps_now_and_hurts_later():
    simulation, generous = journeys(30_000, 0), {"generous": "probs:p_"}
    options = {"features": ["coupons_had", "keenness"], "reward": "order", "folds": 2}
    alone = ope_lib.evaluate(simulation.log, generous, unit="customer", **options).policy()
    assert alone.lift.low > 0 and "--episode" in alone.next_step
    policy = ope_lib.evaluate(simulation.log, generous, **options | JOURNEYS).policy()
    assert policy.verdict == "worse" and {check.status for check in policy.audit} == {"pass"}
    assert policy.value.low < simulation.expected["generous"] < policy.value.high
    assert policy.estimates["fqe"].point == pytest.approx(simulation.expected["generous"], abs=0.08)


@pytest.mark.parametrize("name", ["new tables at each step", "churn"])
def test_fitted_q_is_nearly_as_good_as_the_true_one(name):
    options, q = worlds.study(name, 0)
    fitted, best = (
        ope_lib.scores(**options, **more).groupby("episode").score.sum()
        for more in ({"folds": 2}, {"predictions": q})
    )
    assert (fitted - best).var() < 0.2 * best.var()


def test_neither_the_order_nor_the_size_of_a_log_changes_the_method(monkeypatch):
    log = journeys(1200, 0).log.assign(cost=lambda rows: rows.action == "coupon")
    options = {"features": "coupons_had", "guardrails": {"cost": "<=1"}, "folds": 2} | JOURNEYS
    options |= {"policies": {"a": "probs:p_", "A": "always:none"}, "segment": "keenness"}
    options |= {"reward_model": LogisticRegression(), "train_rows": 800}
    whole = ope_lib.evaluate(log, **options)
    on_disk(monkeypatch)
    shuffled = ope_lib.evaluate(log.sample(frac=1, random_state=0), **options)
    pd.testing.assert_frame_equal(whole.to_frame(), shuffled.to_frame())
    assert whole.policy("A", "cost").value.point == pytest.approx(0, abs=0.05)


def coin_tosses(episodes, steps):
    rng = np.random.default_rng(0)
    episode, step = np.indices((episodes, steps)).reshape(2, -1)
    log = pd.DataFrame(
        {"episode": episode, "step": step, "action": rng.integers(2, size=len(step))}
    )
    return log.assign(propensity=0.5, reward=rng.normal(1 + log.action), q_0=0.0, q_1=0.0)


@pytest.mark.parametrize(("shapes", "trained"), [([(3000, 2), (1, 150)], 500), ([(80, 50)], 2000)])
def test_the_sample_has_the_rows_asked_for_or_else_forty_episodes(shapes, trained):
    logs = (
        coin_tosses(*shape).eval(f"episode = 2 * episode + {n}") for n, shape in enumerate(shapes)
    )
    result = run(pd.concat(logs, ignore_index=True), predictions=None, train_rows=500, folds=2)
    assert result.rows.trained == pytest.approx(trained, rel=0.25)


def test_the_log_judges_only_as_far_as_its_weights_last():
    log, always = coin_tosses(1000, 20), {"new": "always:1"}
    followed = log.action.to_numpy().reshape(1000, 20).cumprod(1).sum(0)
    policy = run(log, policies=always).policy()
    assert [step.ess for step in policy.diagnostics.steps] == pytest.approx(followed)
    assert policy.diagnostics.horizon == (followed >= 25).sum() == 5
    assert policy.verdict == "unreliable" and "can judge 5 of its 20 steps" in policy.reasons[0]
    assert run(log, policies=always, discount=0.4).policy().verdict == "better"


def test_wrong_propensities_are_caught_at_the_step_and_across_steps():
    log, leaning = coin_tosses(2000, 3), {"new": np.tile([0.2, 0.8], (6000, 1))}
    assert not failures(run(log, policies=leaning).policy())
    assert "mean weight" in failures(run(log.assign(propensity=0.4), policies=leaning).policy())
    kept = log.assign(action=log.groupby("episode").action.transform("first"))
    assert "draws afresh" in failures(run(kept, policies=leaning).policy())
    after = {"features": "after", "predictions": None, "policies": leaning, "folds": 2}
    assert "features balanced" in failures(run(log.assign(after=log.reward), **after).policy())


def test_a_window_takes_the_episodes_that_start_in_it(tmp_path):
    log = coin_tosses(48, 3).drop(columns=["q_0", "q_1"]).assign(reward=10.0, propensity=1.0)
    hours = pd.to_timedelta(log.episode + log.pop("step"), "h")
    log = log.assign(action="A", time=pd.Timestamp("2026-03-01") + hours)
    for _, rows in log.groupby(log.time.dt.date):
        nights.write_night(tmp_path, rows, "part.parquet")
    options = {"policies": {"a": "always:A"}, "episode": "episode"}
    window = {"time": "time", "start": "2026-03-01 23:00", "end": "2026-03-02"}
    result = ope_lib.evaluate(tmp_path / "logs", **options, **window)
    assert (result.policy().value.point, result.rows.used) == (30, 3)
    result = nights.run(nights.write_study(tmp_path, **options), 0)
    assert (result.policy().value.point, result.rows.used) == (pytest.approx(30), 72)


def test_steps_follow_the_time_and_stay_with_one_unit():
    log = by_hand().assign(at=["2026-03-02", "2026-03-02", "2026-03-01", "2026-02-01"])
    (failure,) = ope_lib.validate(log, time="at", **STEPS).gate.failures
    assert (failure.name, failure.rows) == ("steps in time order", 1)
    log["at"], timed = pd.date_range("2026-03-01", periods=4), {"episode": "episode", "time": "at"}
    assert ope_lib.validate(log.assign(user_id=[None, "a", "a", "b"]), **timed).gate.passed
    (failure,) = ope_lib.validate(log.assign(user_id=[None, "a", "b", "b"]), **timed).gate.failures
    assert (failure.name, failure.rows) == ("one unit to an episode", 1)


def test_a_shared_q_gives_no_fqe_and_leaves_dr_as_it_was():
    found = run(by_hand(), discount=0.5, policies={"new": "uniform", "b": "always:B"}).policy("new")
    assert "fqe" not in found.estimates and found.value.point == pytest.approx(2.25)


def debts(episodes):
    """Action 1 gains 1 now and costs 1.5 ten days on, so always taking it has a lift of −0.25."""
    log = coin_tosses(episodes, 2).assign(q_0=0.0, q_1=0.0)
    log["reward"] = np.where(log.step, -1.5 * log.action.shift(), log.action)
    days = log.episode / episodes * 20 + log.step * 10
    return log.assign(time=pd.Timestamp("2026-03-01") + pd.to_timedelta(days, "D"))


@pytest.mark.parametrize("disk", [False, True])
def test_episodes_that_the_logs_end_cut_off_give_no_verdict(disk, monkeypatch):
    if disk:
        on_disk(monkeypatch)
    log, options = debts(4000), {"policies": {"new": "always:1"}, "time": "time"}
    whole = run(log, **options).policy()
    assert whole.verdict == "worse" and all(check.status == "pass" for check in whole.audit)
    log = log[log.time < "2026-03-21"]
    cut = run(log, **options).policy()
    assert cut.lift.point > 0 and failures(cut) == {"episodes finished"}
    share = int(re.search(r"(\d+)% of the steps", cut.reasons[0])[1])
    assert share == pytest.approx(25, abs=2)  # durations are binned to 4%
    early = run(log, end="2026-03-11", **options).policy()
    assert early.verdict == "worse" and early.lift.low < -0.25 < early.lift.high


def test_a_bad_row_drops_its_whole_episode():
    log = coin_tosses(300, 3).assign(cost=1.0)
    options = {"reward": ["reward", "cost"], "predictions": {"reward": "q_", "cost": "q_"}}
    clean = run(log[log.episode > 3], **options)
    log.loc[2, "cost"], log.loc[4, "propensity"] = np.nan, 0
    result = run(pd.concat([log.drop(7), log.loc[[10]]]), drop_invalid=True, **options)
    for metric in options["reward"]:
        assert result.policy("new", metric).value.point == pytest.approx(
            clean.policy("new", metric).value.point
        )
    assert result.rows.used == 888 and result.rows.left_out["failed: episodes whole"] == 8
    assert any("4 episodes with a bad row" in check.message for check in result.gate.checks)


def test_dropping_that_follows_the_action_or_the_length_is_found():
    log, options = coin_tosses(3000, 2), {"policies": {"new": "always:1"}, "drop_invalid": True}
    lost = (log.action == 1) & (log.reward < 0.2)
    found = run(log.assign(reward=log.reward.mask(lost)), **options).policy()
    assert "rows lost at random" in failures(found)
    log = coin_tosses(1000, 10).query("step == 0 or episode % 2").reset_index(drop=True)
    lost = np.random.default_rng(1).random(len(log)) < 0.15
    found = run(log.assign(reward=log.reward.mask(lost)), drop_invalid=True).policy()
    assert failures(found) == {"long episodes kept"}


@pytest.mark.parametrize(("column", "how"), [("step", "max"), ("reward", "sum"), ("reward", "max")])
def test_a_summary_of_the_whole_episode_is_no_feature(column, how):
    log = coin_tosses(200, 4).query("step <= episode % 4").eval("reward = reward > 2")
    log["summary"] = log.groupby("episode")[column].transform(how)
    options = {"features": "summary", "predictions": None, "reward_model": "linear", "folds": 2}
    assert failures(run(log, **options).policy()) == {"no outcome among the features"}
    assert not failures(run(log, known_before="summary", **options).policy())


def test_the_quintiles_of_a_segment_are_those_of_the_first_rows():
    log = coin_tosses(500, 5).eval("spent = episode + 1000 * step")
    assert [each.rows for each in run(log, segment="spent").policy().segments["spent"]] == [500] * 5


@pytest.mark.parametrize("disk", [False, True])
def test_an_episode_that_leaves_its_found_unit_stays_in_it(disk, monkeypatch):
    if disk:
        on_disk(monkeypatch)
    log, rng = coin_tosses(2000, 2), np.random.default_rng(1)
    home, draws = log.episode % 100, rng.integers(2, size=(100, 2))
    log["action"] = draws[home, log.step]
    log["reward"] += rng.normal(size=100)[home]
    names = np.array([f"s{name}" for name in rng.permutation(101)])
    log["store"] = names[np.where((log.episode < 40) & (log.step == 1), 100, home)]
    result = run(log, policies={"new": "always:1"})
    assert (result.unit, result.rows.units) == ("store", 100)


def test_production_as_its_own_candidate_has_no_lift_among_many_actions():
    log = coin_tosses(300, 4).drop(columns=["q_0", "q_1"])
    log = log.assign(action=np.random.default_rng(1).integers(20, size=1200), propensity=1 / 20)
    policy = run(log, predictions=np.full((1200, 20), 0.3)).policy()
    assert (policy.verdict, policy.lift.point) == ("inconclusive", pytest.approx(0, abs=1e-9))
    log["reward"] += log.action  # which adds 9.5 to each step, under an even choice
    fitted = run(log, predictions=None, folds=2).policy().estimates["fqe"]
    assert fitted.point == pytest.approx(4 * (1.5 + 9.5), abs=0.4)


def test_the_first_fold_in_time_is_centred_on_its_own_rewards_to_come():
    log = coin_tosses(40, 3).assign(reward=lambda rows: 2.0**rows.step)
    log["time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(log.episode, "D")
    options = {"time": "time", "split": "time", "discount": 0.5, "folds": 2} | STEPS
    scores = ope_lib.scores(log, {"new": "always:1"}, **options)
    assert scores.groupby("episode").score.sum().tolist() == pytest.approx([3] * 40)


def test_a_step_takes_the_features_that_were_known_at_its_own_time():
    log = by_hand().assign(at=pd.date_range("2026-03-01", periods=4))
    picks = log[["episode", "action"]].set_axis(["episode", "pick"], axis=1)
    joined = {"feature_file": picks.assign(at=log["at"] - pd.Timedelta("1h")), "time": "at"}
    result = run(log, policies={"new": "column:pick"}, feature_key="episode", **joined)
    assert result.policy().estimates["pdis"].point == (4 * 1 + 4 * 2 + 16 * 4 + 3) / 2


def test_a_stored_result_keeps_its_steps():
    stored = ope_lib.Result.model_validate_json(
        (worlds.FIXTURE.parent / "episodes-1.json").read_text()
    )
    figures = stored.policy().diagnostics
    assert (figures.horizon, [step.mean_weight for step in figures.steps]) == (
        0,
        [1.25, 0.75, 1.25],
    )
