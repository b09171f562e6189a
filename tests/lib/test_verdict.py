from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ope_lib
from benchmarks import accuracy, robustness
from ope_lib.conclude.sensitivity import overturning_odds
from ope_lib.simulate.worlds import WORLDS


def experiment(rows=4000, seed=0, lift=0.1):
    """A gains `lift` in clicks over B, and loses 1 in margin."""
    rng = np.random.default_rng(seed)
    is_a = rng.random(rows) < 0.5
    return pd.DataFrame(
        {
            "action": np.where(is_a, "A", "B"),
            "propensity": 0.5,
            "reward": (rng.random(rows) < 0.3 + lift * is_a).astype(int),
            "margin": rng.normal(10 - is_a),
            "steady": rng.normal(size=rows),
            "group": rng.choice(list("pqrs"), rows),
        }
    ).assign(refunds=lambda log: 20 - log["margin"])


def judge(log=None, candidate="always:A", **options):
    return ope_lib.evaluate(
        experiment() if log is None else log, {"new": candidate}, **options
    ).policy()


def failed(policy):
    return {check.name for check in policy.audit if check.status == "fail"}


@pytest.mark.parametrize(
    ("options", "verdict", "words"),
    [
        ({}, "better", "a gain"),
        ({"interval": "bootstrap"}, "better", "a gain"),
        ({"candidate": "always:B"}, "worse", "a loss"),
        ({"candidate": "uniform"}, "inconclusive", "includes 0"),
        ({"lower_is_better": "reward"}, "worse", "a loss"),
        ({"min_lift": 0.01}, "better", "more than 0.01"),
        ({"min_lift": 0.05}, "inconclusive", "may be below the 0.05"),
        ({"min_lift": {"reward": 0.2}}, "inconclusive", "below the 0.2"),
        ({"guardrails": ["margin"]}, "inconclusive", "'margin' falls by 0.476"),
        ({"guardrails": "margin", "higher_is_better": "margin"}, "inconclusive", "gets worse"),
        ({"guardrails": "refunds"}, "inconclusive", "'refunds' rises by 0.476"),
        ({"guardrails": {"refunds": 0.3}}, "inconclusive", "--higher-is-better"),
        ({"guardrails": {"refunds": 0.6}}, "better", "a gain"),
        ({"guardrails": "refunds", "higher_is_better": "refunds"}, "better", "a gain"),
        ({"guardrails": ["margin"], "lower_is_better": "margin"}, "better", "a gain"),
        ({"guardrails": {"margin": 1}}, "better", "a gain"),
        ({"guardrails": ["steady"]}, "better", "a gain"),
        ({"guardrails": {"steady": 0.001}}, "inconclusive", "by as much as"),
    ],
)
def test_verdicts(options, verdict, words):
    policy = judge(**options)
    assert policy.verdict == verdict
    assert words in " ".join(policy.reasons)


def test_the_bound_is_wider_and_still_decides():
    log = experiment(40_000)
    plain, bound = judge(log, estimator="ips"), judge(log, interval="bound", reward_range=(0, 1))
    assert bound.lift.low < plain.lift.low < plain.lift.high < bound.lift.high
    assert (bound.verdict, bound.estimator) == ("better", "ips")


def test_several_candidates_share_the_risk_and_are_compared():
    log, candidates = experiment(), {"a": "always:A", "b": "always:B", "same": "always:A"}
    several = ope_lib.evaluate(log, candidates)
    assert several.policy("a").lift.low < judge(log).lift.low
    assert several.policy("a").value == judge(log).value
    assert dict(several.policy("a").versus["same"]) == pytest.approx(
        dict.fromkeys(["point", "low", "high"], 0), abs=1e-9
    )
    assert not several.all_better
    against = ope_lib.evaluate(log, candidates, baseline="b")
    assert against.policy("a").lift.point == pytest.approx(several.policy("a").versus["b"].point)
    assert against.metrics["reward"].baseline == several.policy("b").value
    assert against.all_better


def test_an_unreliable_baseline_makes_the_comparison_unreliable():
    result = ope_lib.evaluate(experiment(), {"a": "always:A", "z": "always:Z"}, baseline="z")
    assert result.policy().verdict == "unreliable"
    assert "baseline 'z'" in result.policy().reasons[0]


def test_the_rows_asked_for_decide_four_times_in_five():
    first = next(
        p
        for seed in range(99)
        if abs((p := judge(experiment(1000, seed, 0.04))).lift.point - 0.02) < 0.001
    )
    assert first.verdict == "inconclusive"
    again = [judge(experiment(1000 + first.rows_needed, seed, 0.04)).verdict for seed in range(40)]
    assert 0.65 <= again.count("better") / 40 <= 0.95


@pytest.mark.parametrize("fault", accuracy.FAULTS)
def test_broken_logs_are_unreliable(fault):
    assert all(accuracy.caught(fault, world_seed, 0) for world_seed in range(2))


def test_wrong_propensities_that_average_out_are_caught_by_action():
    log = experiment()
    log = log[(log["action"] == "A") | (log.index % 2 == 0)]
    policy = judge(log, "uniform")
    assert policy.diagnostics.mean_weight == 1
    assert "weight by action" in failed(policy)


def test_an_action_with_little_of_the_traffic_cannot_veto():
    log = experiment(20_000)
    log.loc[:99, ["action", "propensity"]] = "rare", 0.5
    policy = judge(log, pd.DataFrame({"A": 0.99, "B": 0.0, "rare": 0.01}, log.index))
    assert policy.verdict == "better"
    assert "'rare'" in policy.reasons[1]


def test_rounded_propensities_pass_but_cannot_make_a_winner():
    log = experiment(30_000).assign(action=np.arange(30_000) % 3, propensity=0.33)
    assert judge(log, "uniform").verdict == "inconclusive"
    assert judge(log, "uniform", estimator="ips").verdict == "unreliable"


def test_few_units_or_few_events_are_unreliable():
    assert "effective units" in failed(judge(unit="group"))
    assert failed(judge(experiment().assign(reward=np.arange(4000) < 5))) == {"enough events"}


def test_no_clicks_on_a_candidates_few_rows_is_no_proof_of_a_loss():
    action = np.arange(5000) % 50
    log = pd.DataFrame(
        {"action": action, "propensity": 0.02, "reward": np.isin(np.arange(5000), range(1, 26))}
    )
    policy = judge(log, "always:0")
    assert policy.lift.high > 0 and failed(policy) == {"enough events"}


@pytest.mark.parametrize("blur", [0, 1.5])
def test_an_outcome_among_the_features_is_named(blur):
    log = experiment(20_000, lift=0.2)
    log["dwell"] = log["reward"] * 5 + blur * log["steady"]
    policy = judge(log, features=["group", "dwell"])
    assert policy.verdict == "unreliable"
    assert "'dwell'" in policy.reasons[0] and "outcome" in policy.reasons[0]


def test_a_strong_honest_feature_can_be_vouched_for():
    log = experiment()
    log["reward"] += 10 * log["steady"]
    assert judge(log, features="steady").verdict == "unreliable"
    assert judge(log, features="steady", known_before="steady").verdict == "better"


def test_segments_show_a_real_difference_and_no_noise():
    log = experiment(20_000, lift=0)
    log["reward"] = log["steady"] + (log["action"] == "A") * (log["group"] == "q")
    log["noise"] = np.arange(20_000) % 20
    log["day"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(20_000) % 5, "D")
    policy = judge(log, segment=["group", "noise"], time="day")
    groups = {part.label: part for part in policy.segments["group"]}
    assert groups["q"].differs and groups["q"].lift.low < 0.5 < groups["q"].lift.high
    assert groups["p"].lift.low < 0 < groups["p"].lift.high
    assert not any(part.differs for part in policy.segments["noise"] + policy.periods)
    assert [part.label for part in policy.periods] == [f"2026-03-0{day}" for day in range(1, 6)]
    assert sum(part.rows * part.lift.point for part in policy.periods) / 20_000 == pytest.approx(
        policy.lift.point
    )


def test_the_clipping_curve_is_the_clipped_estimator():
    draw = WORLDS["clicks"].draw(0)
    policy = judge(draw.log, draw.candidate, estimators=["clipped-dr:4"])
    curve = {step.cap: step.value.point for step in policy.clipping}
    assert curve[4] == pytest.approx(policy.estimates["clipped-dr:4"].point)
    assert curve[max(curve)] == pytest.approx(policy.value.point)


def test_estimated_propensities_are_labelled_and_stress_tested():
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    treated = rng.random(6000) < 1 / (1 + np.exp(-x))
    log = pd.DataFrame(
        {"x": x, "action": treated * 1, "reward": x + 0.5 * treated + rng.normal(size=6000)}
    )
    result = ope_lib.evaluate(log, {"new": "always:1"}, propensity="estimate", features="x")
    policy, (balance,) = result.policy(), result.policy().diagnostics.balance
    assert (result.propensity, policy.verdict) == ("estimated", "better")
    assert policy.value.low < 0.5 < policy.value.high
    assert abs(balance.after) < 0.05 and balance.before > 0.3
    assert 1.2 < policy.confounding < 3


def test_overturning_odds_by_hand():
    # At Γ = 2, the worst bias is (2 − 1) × 0.2 + (1 − 1/2) × 0.4.
    assert overturning_odds(0.4, (0.2, 0.4)) == pytest.approx(2)


@pytest.mark.parametrize(
    ("case", "broken"), [("propensity model wrong", "ips"), ("reward model wrong", "dm")]
)
def test_dr_survives_one_wrong_model(case, broken):
    found = robustness.score(case, logs=3, jobs=1)
    assert abs(found["dr bias"]) < 0.06 < 0.15 < abs(found[f"{broken} bias"])


@pytest.mark.parametrize("name", ["small", "repeat-users", "revenue"])
def test_error_and_coverage_against_the_truth(name):
    world = replace(WORLDS[name], rows=min(WORLDS[name].rows, 3000))
    found = accuracy.score(world, logs=30, jobs=1)
    assert found["error"] < 1.4 and found["width"] < 1.35
    assert min(found["covers value"], found["covers lift"]) >= 26 / 30
    assert found["unreliable"] == 0


def test_more_exploration_is_forecast_to_help_as_it_does():
    draw = WORLDS["clicks"].draw(3)
    policy = judge(draw.log, draw.candidate)
    forecasts = [option.ess for option in policy.exploration]
    assert policy.diagnostics.ess < forecasts[0] < forecasts[1] < forecasts[2]
    mixed = 0.8 * draw.logger + 0.2 * draw.candidate
    assert forecasts[2] == pytest.approx(5000 / (draw.candidate**2 / mixed).sum(1).mean(), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_production_does_not_beat_itself(seed):
    """These predictions suit the draws by luck, so DR's own interval leaves 0 out."""
    log = experiment(seed=seed)
    lucky = pd.DataFrame({name: np.where(log.action == name, 0.3, 0.4) for name in "AB"})
    policy = judge(log, "uniform", predictions=lucky)
    assert policy.lift.low == 0
    assert policy.verdict in ("inconclusive", "unreliable")


def test_many_empty_times_saved_as_1970_leave_the_periods_as_days():
    times = pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(4000) % 14, "D")
    log = experiment().assign(time=times.where(np.arange(4000) > 400, pd.Timestamp(0)))
    assert len(judge(log, time="time").periods) in (14, 15)


def test_a_limit_allows_for_a_lift_that_varies_by_day():
    log = experiment(8000).assign(day=np.arange(8000) % 8)
    swing = np.array([-4, 4, -3, 3, -2, 2, -1, 1])[log.day]
    log["margin"] += np.where(log.action == "A", swing, 0)
    log["time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(log.pop("day"), "D")
    result = ope_lib.evaluate(log, {"new": "always:A"}, time="time", guardrails="margin<=9.5")
    assert result.policy("new", "margin").value.high > 10
    assert result.policy("new", "reward").verdict != "better"


def test_a_placeholder_in_the_year_9999_is_a_stray_in_any_zone():
    log = experiment(600).assign(time=["9999-12-31 23:59:59", *["2026-03-01 12:00:00"] * 599])
    result = ope_lib.evaluate(log, {"new": "always:A"}, time="time", timezone="America/New_York")
    assert result.time.strays == 1
