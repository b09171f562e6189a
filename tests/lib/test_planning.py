import json
import random
from runpy import run_path

import numpy as np
import pandas as pd
import pytest

import ope_lib
from benchmarks.planning import EVEN, POLICIES, draw, measure
from ope_lib import DataError, Result
from ope_lib.deployments.cli import main

SQUARE = (1.959964 + 0.841621) ** 2  # for 95% intervals and 80% power
PILOT = draw(20_000, EVEN, 0)
OPTIONS = {"policies": POLICIES, "baseline": "old", "detect": 0.03}


def test_from_a_rate_by_hand():
    plan = ope_lib.plan(rate=0.1, actions=4, detect="10%", daily_rows=1000)
    old, new = 0.1 * 0.9, 0.11 * 0.89
    assert plan.rows == pytest.approx(SQUARE * 4 * (old + new) / 0.01**2, rel=0.005)
    assert plan.days == plan.rows / 1000
    assert plan.ab_test.rows == pytest.approx(SQUARE * 2 * (old + new) / 0.01**2, abs=2)
    tenth = next(each for each in plan.uniform if each.share == 0.1)
    assert tenth.rows == pytest.approx(SQUARE * (old / 0.925 + new / 0.025) / 0.01**2, rel=0.03)
    assert (tenth.cost, tenth.most) == (None, pytest.approx(0.075 * 0.1))
    assert plan.recommended.share == pytest.approx(0.01, abs=2e-5)
    assert ope_lib.plan(rate=0.1, actions=4, detect="10%", max_cost=1e-15).recommended is None


def test_from_a_pilot_by_hand():
    """The two differ in a fifth of the rows, where they earn 0.3 and 0.45."""
    plan, noise = ope_lib.plan(PILOT, **OPTIONS), 0.2 * (0.3 * 0.7 + 0.45 * 0.55)
    assert plan.rows_range[0] < SQUARE * 8 * noise / 0.03**2 < plan.rows_range[1]
    assert plan.rows == pytest.approx(SQUARE * 8 * noise / 0.03**2, rel=0.1)
    assert plan.recommended.rows == pytest.approx(SQUARE * 2 * noise / 0.03**2, rel=0.15)
    assert plan.recommended.shares["new"] == pytest.approx(0.52, abs=0.03)
    assert plan.ab_test.rows == pytest.approx(SQUARE * 2 * (0.21 + 0.33 * 0.67) / 0.03**2, rel=0.05)
    assert plan.uniform[-1].rows == pytest.approx(plan.rows, rel=0.01)
    assert plan.uniform[-1].cost == pytest.approx(0.55 / 8, abs=0.015)


def test_the_planned_rows_have_the_planned_power():
    _, power, _ = measure(2, 40, logger="recommended")
    assert power == pytest.approx(0.8, abs=0.1)


def test_a_harmful_candidate_is_explored_within_the_cost_and_far_sooner_than_by_epsilon():
    plan = ope_lib.plan(draw(20_000, EVEN, 0, harmful=True), **OPTIONS, max_cost=0.002)
    assert plan.recommended.share * 0.02 < plan.recommended.most <= 0.002
    assert plan.recommended.most == pytest.approx(plan.epsilon_greedy.most, rel=0.02)
    assert plan.recommended.rows < plan.epsilon_greedy.rows / 10


def test_a_cost_is_planned_as_its_mirror_image():
    plan = ope_lib.plan(PILOT, **OPTIONS, max_cost=0.003)
    mirrored = PILOT.assign(reward=1 - PILOT.reward)
    cost = ope_lib.plan(mirrored, **OPTIONS, max_cost=0.003, lower_is_better="reward")
    assert (cost.rows, cost.ab_test.rows) == pytest.approx((plan.rows, plan.ab_test.rows), rel=0.01)
    assert cost.uniform[3].most == pytest.approx(plan.uniform[3].most, rel=0.01)


def test_repeating_each_users_rows_repeats_the_rows_needed():
    once = PILOT[:4000].assign(user=range(4000))
    plan, tripled = (ope_lib.plan(pd.concat([once] * n), **OPTIONS, unit="user") for n in (1, 3))
    assert tripled.units == pytest.approx(plan.rows, rel=0.05)
    assert tripled.recommended.units == pytest.approx(plan.recommended.rows, rel=0.05)
    assert tripled.ab_test.units == pytest.approx(plan.ab_test.rows, rel=0.05)


def test_exploration_keeps_to_the_eligible_actions():
    log = draw(20_000, {"old": 0.5, "new": 0.5}, 0)
    log["open"] = [f"{a}" if a == b else f"{a}|{b}" for a, b in zip(log.old, log.new, strict=True)]
    plan = ope_lib.plan(log, **OPTIONS, eligible="open")
    assert plan.uniform[-1].rows == pytest.approx(plan.rows, rel=0.01)
    assert plan.uniform[-1].cost == pytest.approx(-0.015, abs=0.008)
    blind = ope_lib.plan(log, **OPTIONS)  # it never tried the other actions
    assert (blind.uniform[-1].cost, blind.epsilon_greedy) == (None, None)


def test_a_margin_more_candidates_and_a_guardrail_each_ask_for_more_rows():
    rows = ope_lib.plan(PILOT, **OPTIONS).rows
    assert ope_lib.plan(PILOT, **OPTIONS, min_lift=0.015).rows == pytest.approx(4 * rows, rel=0.03)
    more = OPTIONS | {"policies": POLICIES | {"r": "column:rival{1,2}"}}
    assert 1.3 < ope_lib.plan(PILOT, **more).rows / rows < 1.5
    guarded = {"guardrails": {"kept": 0.003}, "higher_is_better": "kept"}
    found = ope_lib.plan(PILOT.assign(kept=PILOT.reward), **OPTIONS, **guarded)
    assert found.rows == pytest.approx(100 * rows, rel=0.04)


def test_a_ratio_is_planned_for_the_pilots_logger_alone():
    log = PILOT.assign(two=np.resize([1.99, 2.01], 20_000))
    plan = ope_lib.plan(log, **OPTIONS, metrics={"m": "2 * sum(reward) / sum(two)"})
    assert plan.rows == pytest.approx(ope_lib.plan(PILOT, **OPTIONS).rows, rel=0.1)
    assert (plan.uniform, plan.recommended) == ([], None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detect": None}, "Give the lift to detect"),
        ({"detect": "-5%"}, "above 0"),
        ({"detect": 5}, "cannot improve by 5"),
        ({"detect": 1e-12}, "No practical number"),
        ({"power": 80}, "less than 1"),
        ({"min_lift": 0.05}, "must exceed min_lift"),
        ({"rate": 0.1}, "no log"),
        ({"log": None}, "Give a pilot log"),
        ({"reward": ["reward", "rival1"]}, "one goal"),
        ({"policies": POLICIES | {"same": "column:old"}}, "does as 'old' does"),
        ({"log": PILOT.assign(propensity=0.05)}, "cannot judge"),
        ({"log": draw(2000, {"old": 1.0}, 0)}, "cannot judge"),
        ({"log": PILOT[:60]}, "cannot judge"),
        ({"log": PILOT.assign(reward=np.resize([1.0, -1], 20_000)), "detect": "5%"}, "could be 0"),
    ],
)
def test_what_cannot_be_planned_is_refused(changes, message):
    with pytest.raises(DataError, match=message):
        ope_lib.plan(**{"log": PILOT} | OPTIONS | changes)


def test_an_evaluation_holds_the_plan_or_says_why_not(tmp_path):
    result = ope_lib.evaluate(PILOT, **OPTIONS)
    result.save(tmp_path)
    assert Result.load(tmp_path).plan.rows == ope_lib.plan(PILOT, **OPTIONS).rows
    assert "The next log" in (tmp_path / "report.html").read_text()
    thin = ope_lib.evaluate(PILOT[:60], **OPTIONS)
    assert thin.plan is None and thin.notes[-1].startswith("There is no plan.")


def test_the_logger_that_is_written_out_makes_a_log_that_ope_takes(tmp_path, capsys):
    PILOT.to_parquet(tmp_path / "pilot.parquet")
    study = "log: pilot.parquet\nbaseline: old\ndetect: 10%\npolicies:\n"
    (tmp_path / "s.yaml").write_text(f"{study}  old: column:old\n  new: column:new\n")
    command = ["plan", str(tmp_path / "s.yaml"), "--out", str(tmp_path), "--json", "--no-track"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((tmp_path / "plan.json").read_text())
    logger, generator, log = run_path(str(tmp_path / "logger.py")), random.Random(0), PILOT[:2000]
    log[["action", "propensity"]] = [
        logger["choose"]({"old": old, "new": {new: 1.0}}, generator)
        for old, new in zip(log.old, log.new, strict=True)
    ]
    result = ope_lib.evaluate(log, POLICIES, baseline="old", loggers={"next": logger["SPEC"]})
    assert "loggers agree with the propensities" in {check.name for check in result.gate.checks}
    assert result.policy().verdict != "unreliable"
    assert main([*command, "--detect", "2"]) == 2
    assert not (tmp_path / "logger.py").exists()


@pytest.mark.parametrize("times", ["exact", "dates", "one stray"])
def test_days_follow_from_the_pilots_traffic(times):
    log = draw(4000, EVEN, 0, daily=2000)
    if times == "dates":
        log["time"] = log.time.dt.floor("D")
    if times == "one stray":
        log.loc[7, "time"] = pd.Timestamp("2025-01-01")
    plan = ope_lib.plan(log, **OPTIONS, time="time")
    assert plan.days == pytest.approx(plan.rows / 2000, rel=0.01)


def test_counts_are_planned_in_trials_however_many_a_piece_holds(monkeypatch):
    monkeypatch.setattr("ope_lib.log.trials.MOST_PIECES", 20_000)
    days = pd.date_range("2026-03-01", periods=10).repeat(2)
    counts = pd.DataFrame({"day": days, "action": ["old", "new"] * 10, "shown": 10**6})
    counts["clicks"] = [50_000, 50_100] * 10
    options = {"reward": "clicks", "trials": "shown", "propensity": 0.5, "baseline": "old"}
    options |= {"policies": {"old": "always:old", "new": "always:new"}, "unit": "none"}
    result = ope_lib.evaluate(counts, detect=0.005, **options)
    per_lift = SQUARE * 4 * 0.05 * 0.95
    assert result.plan.rows == pytest.approx(per_lift / 0.005**2, rel=0.06)
    assert result.plan.ab_test.rows == pytest.approx(per_lift / 0.005**2, rel=0.1)
    assert result.plan.units is None
    assert result.policy("new").rows_needed == pytest.approx(per_lift / 1e-4**2 - 2e7, rel=0.1)
    timed = ope_lib.plan(counts, detect=0.005, time="day", **options)
    assert timed.rows / timed.days == pytest.approx(2e6)
