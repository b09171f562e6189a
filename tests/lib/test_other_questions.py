"""Numbers that would answer another question than the one asked."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError, GateError, Study
from ope_lib.estimators import ratio
from ope_lib.simulate.worlds import World
from tests.nights import night


def test_a_users_ratio_is_compared_with_the_same_ratio_of_production():
    def order_value(rows):
        return ratio(rows.weight * rows.reward, rows.weight * (rows.reward > 0))

    # A sells twice as often as B, for 40 against 52. Production's orders average 44.
    block = pd.DataFrame({"action": list("AAAABBBB"), "reward": [40, 40, 0, 0, 52, 0, 0, 0]})
    log = pd.concat([block] * 200, ignore_index=True).assign(propensity=0.5, shop="x")
    options = {"estimators": [order_value], "estimator": "order_value", "segment": "shop"}
    result = ope_lib.evaluate(log, {"new": "always:A"}, **options)
    policy = result.policy()
    assert result.metrics["reward"].baseline.point == pytest.approx(44)
    assert (policy.lift.point, policy.verdict) == (pytest.approx(-4), "worse")
    assert policy.segments["shop"][0].lift.point == pytest.approx(-4)
    assert policy.estimates["ips"].lift.point == pytest.approx(20 - 16.5)


@pytest.mark.parametrize("fitting", ["plain", "iw", "mrdr"])
def test_a_candidates_figures_do_not_depend_on_the_others(fitting):
    draw = World(rows=3000, actions=6).draw(1)
    policies = {"a": draw.candidate, "b": "always:2", "c": "uniform"}

    def run(*names):
        chosen = {name: policies[name] for name in names}
        return ope_lib.evaluate(draw.log, chosen, features="x*", fitting=fitting)

    forward, backward = run("a", "b", "c"), run("c", "b", "a")
    for name in policies:
        assert dict(forward.policy(name).lift) == pytest.approx(dict(backward.policy(name).lift))
        assert dict(forward.policy(name).value) == pytest.approx(dict(run(name).policy().value))


@pytest.mark.parametrize("options", [{}, {"train_rows": 8000}, {"propensity": "estimate"}])
def test_shuffling_a_log_with_ids_changes_nothing(options):
    log = World(rows=20_000, actions=4).draw(2).log.reset_index(names="id")
    one, other = (
        ope_lib.evaluate(rows, {"new": "always:1"}, id="id", features="x*", **options)
        for rows in (log, log.sample(frac=1, random_state=0))
    )
    assert dict(one.policy().lift) == pytest.approx(dict(other.policy().lift), rel=1e-9)
    assert one.provenance.fingerprint == other.provenance.fingerprint


def test_a_guardrail_with_no_direction_is_never_called_better():
    log = night(0, 4000).assign(refunds=lambda log: log.reward * 2.0)
    result = ope_lib.evaluate(log, {"b": "always:B"}, guardrails="refunds")
    assert [result.policy(metric=m).verdict for m in result.metrics] == ["inconclusive"] * 2
    assert result.policy().reason_kinds[0] == "guardrail" and not result.all_better


def test_replay_needs_a_uniform_logger():
    even, uneven = night(0), World(rows=600, actions=3).draw(0).log
    found = ope_lib.evaluate(even, {"b": "always:B"}, estimators="replay").policy().estimates
    assert found["replay"].point == pytest.approx(even.reward[even.action == "B"].mean())
    with pytest.raises(DataError, match="chose uniformly"):
        ope_lib.evaluate(uneven, {"b": "always:1"}, estimators="replay")
    every = ope_lib.evaluate(uneven, {"b": "always:1"}, estimators="all").policy().estimates
    assert "dros" in every and "replay" not in every
    table = ope_lib.backtest({"old": uneven, "new": uneven.copy()}, features="x*")
    assert "replay" not in set(table.estimator)


def test_options_that_the_user_gave_beat_the_formats():
    defaults = {"features": ["x"], "action": "item"}
    assert Study(features=[], action="action").with_defaults(defaults).features == []
    assert Study(action="action").with_defaults(defaults).action == "action"
    assert Study().with_defaults(defaults).action == "item"


@pytest.mark.parametrize("declared", [None, (0, 1)])
def test_headline_figures_are_possible_and_the_formulas_stay_unclipped(declared):
    log = pd.DataFrame({"action": np.arange(4000) % 2, "propensity": 0.5, "q_0": 0.1, "q_1": 0.1})
    log["reward"] = (np.arange(4000) % 40 == 0).astype(int)
    log.loc[1, "propensity"] = 0.0002
    policy = ope_lib.evaluate(
        log, {"new": "always:1"}, predictions="q_", reward_range=declared
    ).policy()
    assert policy.estimates["dr"].point == pytest.approx(-0.12495)
    assert (policy.value.point, policy.value.low) == (0, 0)
    assert policy.lift.point == pytest.approx(-0.025)
    assert policy.relative_lift.point == pytest.approx(-1) and policy.relative_lift.low == -1


def test_a_copy_of_production_has_a_lift_of_exactly_zero():
    draw = World(rows=3000, actions=7).draw(0)
    policy = ope_lib.evaluate(draw.log, {"same": draw.logger}, estimator="snips").policy()
    assert dict(policy.lift) == {"point": 0, "low": 0, "high": 0}


def test_a_candidate_that_rests_on_one_click_is_unreliable():
    action = np.arange(5000) % 50
    log = pd.DataFrame({"action": action, "propensity": 0.02, "reward": log_clicks(25)})
    (failure,) = (c for c in ope_lib.evaluate(log, {"a": "always:0"}).policy().audit if c.remedy)
    assert (failure.name, failure.status) == ("enough events", "fail")
    assert "about 1.0 rows" in failure.message
    # Where 20 were due, one click is evidence of a loss.
    common = log.assign(reward=np.where(action == 0, log.reward, np.arange(5000) % 5 == 1))
    assert ope_lib.evaluate(common, {"a": "always:0"}).policy().verdict == "worse"


def log_clicks(count):
    return (np.arange(5000) < count).astype(int)


def sales(ids, **options):
    log = pd.DataFrame({"id": [f"k{n}" for n in range(100)], "action": "A", "propensity": 1})
    log["time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(100), "h")
    rewards = pd.DataFrame({"id": ids, "reward": 1})
    options |= {"id": "id", "time": "time", "reward_file": rewards, "missing_reward": 0}
    return ope_lib.evaluate(log, {"a": "always:A"}, **options).policy().value.point


@pytest.mark.parametrize("window", [{}, {"end": "2026-03-03"}])
@pytest.mark.parametrize("spelling", ["K{}", "{{k{}}}", "order-k{}", "{}"])
def test_rewards_whose_ids_are_spelled_otherwise_fail_the_gate(spelling, window):
    ids = [(spelling if n % 4 == 0 else "k{}").format(n) for n in range(40)]
    with pytest.raises(GateError, match=r"10 of the 40 rows .* spell ids differently"):
        sales(ids, **window)


def test_ids_that_a_spreadsheet_rounded_fail_the_gate_in_a_window_too():
    log = night(0).assign(id=[str(10**17 + 7919**3 * n + 123) for n in range(600)])
    rewards = log[["id", "reward"]].assign(id=log.id.mask(log.index < 99, log.id.str[:15] + "000"))
    options = {"id": "id", "time": "time", "start": "2026-03-01", "missing_reward": 0}
    result = ope_lib.validate(log.drop(columns="reward"), reward_file=rewards, **options)
    assert result.gate.failures[0].rows == 99


def test_a_missing_reward_is_not_filled_into_a_guardrail():
    log = night(0).assign(wait=lambda log: np.where(log.action == "B", np.nan, 100))
    (failure,) = ope_lib.validate(log, guardrails="wait", missing_reward=0).gate.failures
    assert failure.column == "wait" and "--missing-reward" not in failure.remedy


def test_a_users_estimator_that_reads_only_the_model_cannot_decide():
    def mine(rows):
        return rows.q_target

    with pytest.raises(DataError, match="reads only the model"):
        ope_lib.evaluate(night(0), {"b": "always:B"}, estimators=[mine], estimator="mine")


def test_rewards_of_other_periods_are_normal_only_in_a_window():
    ids = [f"k{n}" for n in range(24, 200)]
    assert sales(ids, end="2026-03-03") == pytest.approx(24 / 48)
    assert sales(ids[:77]) == pytest.approx(76 / 100)
    with pytest.raises(GateError, match="take them out"):
        sales(ids)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: 1 / p, "inverse"),
        (lambda p: 100 * p, "divide by 100"),
        (np.log, "logarithms"),
        (lambda p: p.round(), "rounded."),
        (lambda p: p * 1e-20, "1e-15"),
        (lambda p: p.mask(p.index == 3), "empty"),
    ],
)
def test_the_values_choose_the_hint_for_bad_propensities(change, words):
    log = World(rows=500, actions=4).draw(0).log
    (failure,) = ope_lib.validate(log.assign(propensity=change(log.propensity))).gate.failures
    assert words in failure.remedy
    assert ("divide by 100" in failure.remedy) == (words == "divide by 100")


def test_the_limit_on_huge_rewards_is_named():
    assert "1e+60" in ope_lib.validate(night(0).assign(reward=1e99)).gate.failures[0].remedy


@pytest.mark.parametrize("text", ["3 Mar 2026", "March 3, 2026", "Tue, 3 March 2026", "2026/03/03"])
def test_a_start_may_be_written_in_words(text):
    assert Study.build(start=text).start == datetime(2026, 3, 3)


@pytest.mark.parametrize("text", ["03/04/2026", "Mar 2026", "3 Mar", "3 Mar 26", "soon"])
def test_a_start_that_leaves_something_open_is_refused(text):
    with pytest.raises(DataError, match="write it as 2026-03-02"):
        Study.build(start=text)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reward": pd.Series([0, 1, 1])}, "name of a column"),
        ({"features": pd.DataFrame({"age": [1]})}, "name of a column"),
        ({"policies": [np.zeros(600)]}, "a name"),
        ({"policies": ["uniform"]}, "a name"),
    ],
)
def test_data_given_in_place_of_names_is_explained(options, words):
    with pytest.raises(DataError, match=words):
        ope_lib.evaluate(night(0), **{"policies": {"b": "always:B"}} | options)


def test_a_backtest_needs_its_logs_by_name():
    with pytest.raises(DataError, match="logs of two policies"):
        ope_lib.backtest(["old.csv", "new.csv"])
