import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from scipy.stats import studentized_range

import ope_lib
from ope_lib import DataError, Result, Study
from ope_lib.deployments.cli import main
from ope_lib.history.requests import requested
from ope_lib.history.served import Served
from ope_lib.inference.joint import joint_level
from ope_lib.study.file import make_study
from tests.nights import night, run, trend, write_night, write_study

NOISE = np.random.default_rng(0).normal(size=(10, 20_000))


def log_of(rates, rows=3000, seed=0):
    random = np.random.default_rng(seed)
    action = random.integers(len(rates), size=rows)
    reward = random.random(rows) < np.array(rates)[action]
    return pd.DataFrame({"action": action, "reward": reward * 1.0, "propensity": 1 / len(rates)})


def test_a_list_in_a_spec_is_a_candidate_for_each_value():
    study = Study.build(policies={"s": "softmax:{0.1, 1}:s_", "one": "always:{a}"})
    expanded = {"s[0.1]": "softmax:0.1:s_", "s[1]": "softmax:1:s_", "one": "always:{a}"}
    assert study.policies == study.but(seed=1).policies == expanded


def test_a_study_file_locates_each_file_of_a_list(tmp_path):
    (tmp_path / "s.yaml").write_text("policies:\n  m: file:{a.csv,/data/b.csv}\n")
    assert make_study(tmp_path / "s.yaml").policies == {
        "m[a.csv]": f"file:{tmp_path / 'a.csv'}",
        "m[/data/b.csv]": "file:/data/b.csv",
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("softmax:{1,2}:{a_,b_}", "one list"),
        ("always:{{a,b},c}", "one list"),
        ("always:{a,}", "no gaps"),
        ("always:{a,a}", "given twice"),
        (f"always:{{{','.join(map(str, range(101)))}}}", "at most 100"),
    ],
)
def test_a_doubtful_list_is_refused(spec, message):
    with pytest.raises(DataError, match=message):
        Study.build(policies={"s": spec})


def test_a_form_names_a_sweep_and_each_value_of_its_own_is_checked(tmp_path):
    text = "log: log.csv\nallow_columns: ['*']\npolicies:\n  s: always:{0,1}\n  u: uniform\n"
    (tmp_path / "s.yaml").write_text(text)
    served = Served.load(tmp_path / "s.yaml")
    found = requested(served, ["s", "e=softmax:{1,2}:s_"], [], None)
    assert list(found.policies) == ["s[0]", "s[1]", "e[1]", "e[2]"]
    with pytest.raises(DataError, match="would load code"):
        requested(served, ["e=greedy:{s_,python:mine.py:scores}"], [], None)


@pytest.mark.parametrize("level", [0.9, 0.999])
def test_the_joint_level_where_it_is_known(level):
    assert joint_level(NOISE[:1] * [[1], [2], [-1e9]], level) == pytest.approx(level)
    assert 1 - joint_level(NOISE, level) == pytest.approx(1 - level**0.1, rel=0.01)
    tukey = studentized_range.ppf(level, 10, 1e6) / np.sqrt(2)
    assert ndtri((1 + joint_level(NOISE, level, pairs=True)) / 2) == pytest.approx(tukey, abs=0.01)


def test_the_joint_level_is_dunnetts_for_a_shared_control_in_any_order():
    level = joint_level(NOISE[1:] - NOISE[0], 0.95)
    assert ndtri((1 + level) / 2) == pytest.approx(2.69, abs=0.01)
    assert joint_level(NOISE[:0:-1] - NOISE[0], 0.95) == level


def test_copies_of_a_candidate_do_not_widen_its_interval():
    log = log_of([0.2, 0.3])
    alone = ope_lib.evaluate(log, {"a": "always:1"}).policy()
    copied = ope_lib.evaluate(log, dict.fromkeys("abcdef", "always:1")).policy()
    assert copied.lift.ends == pytest.approx(alone.lift.ends)


def test_a_clear_winner_keeps_its_value(tmp_path):
    result = ope_lib.evaluate(log_of([0.2, 0.5, 0.2]), {"a": "always:{0,1,2}"}, select=True)
    assert (result.selected, result.selection.not_ruled_out) == ("a[1]", [])
    assert result.policy("selected").value.point == pytest.approx(result.policy("a[1]").value.point)
    assert result.all_better
    result.save(tmp_path)
    assert Result.load(tmp_path) == result
    assert result.to_dict()["selected"] == "a[1]"
    assert "along &#x27;a&#x27;" in result.to_html()


def test_the_best_of_placebos_has_no_lift():
    results = [
        ope_lib.evaluate(
            log_of([0.3] * 5, 600, seed), {"a": "always:{0,1,2,3,4}"}, select=True, folds=2
        )
        for seed in range(40)
    ]
    assert np.mean([each.policy(each.selected).lift.point for each in results]) > 0.04
    assert abs(np.mean([each.policy("selected").lift.point for each in results])) < 0.015


def test_lower_is_better_picks_the_lowest_and_keeps_its_equal():
    log, policies = log_of([0.2, 0.5, 0.2]), {"a": "always:{0,1,2}"}
    result = ope_lib.evaluate(log, policies, select=True, lower_is_better="reward")
    assert {result.selected, *result.selection.not_ruled_out} == {"a[0]", "a[2]"}
    assert result.policy("selected").lift.point > result.policy(result.selected).lift.point


@pytest.mark.parametrize("guardrail", ["wait=0.5", "wait<=1", "wait"])
def test_the_vetoed_and_the_unreliable_are_passed_over(guardrail):
    log = log_of([0.1, 0.6, 0.4])
    log["wait"] = 3.0 * (log.action == 1) + NOISE[0, :3000] / 10
    options = {"guardrails": guardrail, "lower_is_better": "wait", "select": True}
    result = ope_lib.evaluate(log, {"a": "always:{0,1,2,9}"}, **options)
    assert (result.selected, set(result.selection.barred)) == ("a[2]", {"a[1]", "a[9]"})
    assert result.policy("selected").value.point == pytest.approx(0.4, abs=0.04)
    assert result.policy("selected", "wait").value.point == pytest.approx(0, abs=0.02)
    none = ope_lib.evaluate(log, {"a": "always:{1,9}"}, **options)
    assert none.selected is None and not none.all_better
    with pytest.raises(DataError, match="None was selected"):
        none.policy("selected")


@pytest.mark.parametrize("metric", ["sum(spend) / sum(reward)", "quantile(spend, 0.9)"])
def test_the_goal_may_be_an_expression(metric):
    log = log_of([0.5, 0.5])
    log["spend"] = log.reward * (1 + log.action) * (5 + NOISE[0, :3000])
    result = ope_lib.evaluate(log, {"a": "always:{0,1}"}, metrics={"m": metric}, select=True)
    assert result.policy("selected").lift.point == pytest.approx(result.policy("a[1]").lift.point)


def test_the_command_names_the_pick(tmp_path, capsys):
    log_of([0.2, 0.5]).to_csv(path := tmp_path / "log.csv", index=False)
    flags = ["--policy", "a=always:{0,1}", "--select", "--require", "better", "--no-track"]
    assert main(["evaluate", str(path), *flags]) == 0
    assert "Selected: 'a[1]', better" in capsys.readouterr().out


def test_a_mix_is_worth_its_parts():
    policies = {"a": "always:{0,1}", "u": "uniform", "m": "mix:a[0]=0.2,a[1]=0.5,u=0.3"}
    found = ope_lib.evaluate(log_of([0.2, 0.5, 0.3]), policies, estimator="ips")
    parts = [found.policy(name).value.point for name in ("a[0]", "a[1]", "u")]
    assert found.policy("m").value.point == pytest.approx(np.dot(parts, [0.2, 0.5, 0.3]))


@pytest.mark.parametrize(
    ("spec", "message"),
    [("mix:u=0.9", "sum to 1"), ("mix:u", "sum to 1"), ("mix:u=0.5,m=0.5", "no mix itself")],
)
def test_a_mix_needs_whole_shares_of_other_candidates(spec, message):
    with pytest.raises(DataError, match=message):
        ope_lib.evaluate(log_of([0.2, 0.5]), {"u": "uniform", "m": spec})


def test_no_one_of_many_gets_within_a_limit_by_luck():
    """Each waits 1 on average; by luck, the first action's rows show 2.3 standard errors less."""
    log = log_of([0.3] * 10).assign(wait=NOISE[0, :3000])
    waits = log.groupby("action").wait
    log["wait"] = 1 + (log.wait - waits.transform("mean")) / waits.transform("std")
    log.loc[log.action == 0, "wait"] -= 2.3 / np.sqrt((log.action == 0).sum())
    options = {"guardrails": "wait<=1", "select": True}
    assert ope_lib.evaluate(log, {"a": "always:0"}, **options).selected == "a"
    assert ope_lib.evaluate(log, {"a": "always:{0,1,2,3,4,5,6,7,8,9}"}, **options).selected is None


def test_a_served_sweep_has_a_history_for_each_value_and_a_pick_and_a_plan_each_night(tmp_path):
    for day in range(2):
        write_night(tmp_path, night(day))
    policies = {"s": "always:{A,B}"}
    run(write_study(tmp_path, policies=policies), 0)
    served = write_study(tmp_path, policies=policies, select=True, detect="10%")
    result = run(served, 1)
    assert result.selected == "s[B]"
    assert result.plan.days == pytest.approx(result.plan.rows / 600, rel=0.02)
    assert [len(series.points) for series in trend(served).series] == [2, 2]
