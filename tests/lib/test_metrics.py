"""Metrics as expressions, and rows of counts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ope_lib
from benchmarks import metrics as benchmark
from ope_lib import DataError, GateError
from ope_lib.deployments.cli import main
from ope_lib.history.requests import requested
from ope_lib.log import trials
from ope_lib.study.expressions import parse
from tests import nights

LOG = pd.DataFrame(
    {
        "action": ["A", "A", "A", "B"],
        "propensity": [0.5, 0.25, 0.5, 0.5],
        "Order Value": [10, 40, 0, 30],
        "orders": [1, 2, 0, 1],
        "wait": [100, 400, 200, 900],
        "tip": [None, 2, None, 4],
        "user_id": ["ann", "ann", "bob", "cy"],
    }
)
COSTS = pd.DataFrame({"action": ["B", "A"], "cost": [5, 1]})


@pytest.mark.parametrize(
    ("text", "production", "candidate"),
    [
        ("`order value` - cost", 18, 21.5),
        ("wait > 300", 0.5, 0.5),
        ("coalesce(tip, 0) * (action == 'B')", 1, 0),
        ("tip if wait > 300 and not orders < 1 else -1", 1, 0.5),
        ("max(WAIT, 300) / 100", 4.75, 3.5),
        ("sum(`Order Value`) / sum(orders)", 20, 18),
        ("sum(orders) / users()", 4 / 3, 5 / 3),
        ("1 - sum(orders > 0) / count()", 0.25, 0.25),
        ("sqrt(mean(wait ** 2) - mean(wait) ** 2)", 95_000**0.5, 16_875**0.5),
        ("quantile(wait, 0.5)", 200, 200),
        ("quantile(wait, 0.6)", 400, 400),
        ("tail_mean(wait, 0.6)", (0.15 * 400 + 0.25 * 900) / 0.4, 400),
        ("tail_mean(wait, 0.4)", (0.25 * 100 + 0.15 * 200) / 0.4, 137.5),
        ("quantile(wait, 0.9) / mean(wait)", 900 / 400, 400 / 275),
    ],
)
def test_by_hand(text, production, candidate):
    """The candidate's weights are 2, 4, 2 and 0."""
    options = {"metrics": {"m": text}, "action_features": COSTS, "estimator": "snips"}
    result = ope_lib.evaluate(LOG, {"a": "always:A"}, **options)
    assert list(result.metrics) == ["m"]
    assert result.metrics["m"].baseline.point == pytest.approx(production)
    assert result.policy().estimates["snips"].point == pytest.approx(candidate)
    assert result.policy().estimates["snips"].lift.point == pytest.approx(candidate - production)
    assert ope_lib.Result.model_validate_json(result.to_json()).to_html()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("__import__('os').getcwd()", "Cannot read"),
        ("wait.real", "Cannot read"),
        ("[wait for wait in orders]", "Cannot read"),
        ("wait; DROP TABLE log", "Cannot read"),
        ("wait = 3", "Compare with =="),
        ("summ(wait)", "Did you mean 'sum'"),
        ("sum(wait) / orders", "orders is of one row"),
        ("sum(mean(wait))", "inside another"),
        ("quantile(wait, 95)", "between 0 and 1"),
        ("wait + 'x'", "Text can only"),
        ("3", "reads no column"),
        ("-" * 499 + "w", "Cannot read|no column 'w'"),
        ("wait" + " + 1" * 200, "500 characters"),
        ("wiat - 1", "Did you mean 'wait'"),
        ("tip + 1", "no number in the column tip"),
        ("wait / orders", r"sum\(a\) / sum\(b\)"),
        ("wait * 9 ** 9 ** 9", "finite"),
        ("coalesce(user_id, 0)", "no number in the column user_id"),
    ],
)
def test_what_cannot_be_a_metric_is_explained(text, words):
    with pytest.raises(DataError, match=words):
        ope_lib.evaluate(LOG, {"a": "always:A"}, metrics={"m": text})


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "`b c`", "`if`", "2", "0.5", "1e-30", "(a == 'it`s')"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({} - {})",
                "({} ** {})",
                "(-{} < {})",
                "min({}, {})",
                "({} if {} else a)",
                "(not {} or {})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


@given(EXPRESSIONS)
def test_an_expression_reads_back_as_it_is_written(text):
    expression = parse(f"a + {text}")
    assert parse(str(expression)) == expression


@pytest.mark.parametrize("name", benchmark.METRICS)
def test_intervals_hold_the_truth_for_returning_users(name):
    found = benchmark.found(seed=0)[name]
    assert found["covers value"] and found["covers lift"] and not found["unreliable"]


@pytest.mark.parametrize(
    ("guardrail", "verdict", "words"),
    [
        ("p90<=80", "better", "a gain"),
        ("p90 < 60", "inconclusive", "is past its limit of 60"),
        ("p90>=60", "better", "a gain"),
        ("p90<=73", "inconclusive", "could be past"),
    ],
)
def test_a_guardrail_may_have_a_limit(tmp_path, capsys, guardrail, verdict, words):
    nights.night(0, 3000).to_csv(tmp_path / "log.csv", index=False)
    flags = ["--metric", "p90=quantile(age, 0.9)", "--guardrail", guardrail, "--no-track"]
    main(["evaluate", str(tmp_path / "log.csv"), "--policy", "b=always:B", "--json", *flags])
    policy = ope_lib.Result.model_validate_json(capsys.readouterr().out).policy(metric="reward")
    assert policy.verdict == verdict and words in policy.reasons[0]


def test_a_served_study_adds_up_ratios_and_its_form_reaches_no_other_column(tmp_path):
    written = {"rate": "sum(reward) / count()", "old": "quantile(age, 0.9)"}
    served = nights.write_study(tmp_path, metrics=written, guardrails={"old": "<=90"})
    for day in range(3):
        nights.write_night(tmp_path, nights.night(day, 1500))
    nights.run(served, 0, 1, 2)
    rate, _ = nights.trend(served).series
    assert rate.verdict == "better" and rate.lift.low < 0.1 < rate.lift.high
    assert requested(served, [], ["net=reward - age"], None).metric_names == ["net", "old"]
    with pytest.raises(DataError, match="allow_columns"):
        requested(served, [], ["peek=mean(id == 'x')"], None)


COUNTS = pd.DataFrame({"action": ["A", "B"], "propensity": 0.5, "shown": 3000, "reward": [90, 30]})


def test_counts_give_the_result_of_the_rows_that_they_stand_for():
    rows = COUNTS.loc[COUNTS.index.repeat(3000)].assign(
        reward=lambda log: (np.tile(np.arange(3000), 2) < log.reward) * 1
    )
    counted = ope_lib.evaluate(COUNTS, {"a": np.array([["A"], ["A"]])[:, 0]}, trials="shown")
    spelled_out = ope_lib.evaluate(rows.reset_index(drop=True), {"a": "always:A"}, unit="none")
    assert (counted.rows.used, counted.policy().verdict) == (6000, "better")
    assert counted.policy().estimates["ips"].point == pytest.approx(0.03)
    assert dict(counted.policy().lift) == pytest.approx(dict(spelled_out.policy().lift), rel=0.02)


@pytest.mark.parametrize("most", [4000, 100_000])
def test_huge_and_unequal_counts_keep_their_precision(monkeypatch, most):
    monkeypatch.setattr(trials, "MOST_PIECES", most)
    shown = np.array([10**9, 10**9, 2000, 2000])
    log = pd.DataFrame({"action": list("ABAB"), "propensity": 0.5, "shown": shown})
    log["reward"] = shown * np.array([0.0201, 0.02, 0.3, 0.3])
    policy = ope_lib.evaluate(log.round({"reward": 0}), {"a": "always:A"}, trials="shown").policy()
    error = (0.02 * 0.98 / 2e9) ** 0.5
    assert policy.estimates["snips"].lift.point == pytest.approx(5e-5, rel=1e-3)
    assert 0.9 < (policy.lift.high - policy.lift.low) / (3.92 * error) < 1.3
    assert policy.verdict == "better"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reward": [0.03, 0.01]}, "not the rate"),
        ({"reward": 4000}, "at most"),
        ({"shown": 0.5}, "row-weight"),
        ({"shown": 0, "reward": 0}, "no rows"),
    ],
)
def test_counts_that_are_none_fail_the_gate(change, words):
    with pytest.raises(GateError, match=words):
        ope_lib.evaluate(COUNTS.assign(**change), {"a": "always:A"}, trials="shown")
