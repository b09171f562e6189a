import json
from pathlib import Path

import pytest

from ope_lib import Result
from ope_lib.result_fields import Diagnostics, Gate, Interval, MetricResult, PolicyResult
from tests.lib.report import results

LIFTS = {
    "better": (1, 2, 3),
    "worse": (-3, -2, -1),
    "inconclusive": (-3, 0.5, 4),
    "unreliable": (1, 2, 3),
}


def outcome(verdict, rows_needed=None, **terms):
    low, point, high = LIFTS[verdict]
    policy = PolicyResult(
        estimator="dr",
        value=Interval(point=10 + point, low=10 + low, high=10 + high),
        lift=Interval(point=point, low=low, high=high),
        verdict=verdict,
        reasons=["Why."],
        rows_needed=rows_needed,
        estimates={},
        diagnostics=Diagnostics(),
    )
    return MetricResult(baseline=Interval(point=10), policies={"new": policy}, **terms)


def guardrail(verdict, **terms):
    return outcome(verdict, guardrail=True, **terms)


@pytest.mark.parametrize(
    ("first", "second", "kind", "said"),
    [
        ("better", outcome("better"), "test", "gains on 'a' (+2.0) and 'b' (+2.0)"),
        ("better", outcome("inconclusive"), "test", "'b', which could get worse by as much as 3."),
        ("better", outcome("worse"), "trade_off", "It loses on 'b' (-2.0)."),
        ("better", outcome("unreliable"), "mend", "Why."),
        ("worse", outcome("unreliable"), "reject", "It loses on 'a'"),
        ("inconclusive", outcome("worse"), "reject", "It loses on 'b'"),
        (
            "inconclusive",
            outcome("inconclusive", 900),
            "log_more",
            "900 more rows would decide 'b'",
        ),
        ("inconclusive", outcome("inconclusive"), "leave", "No practical number of rows"),
        ("better", guardrail("worse", margin=5), "test", "It gains on 'a'"),
        ("better", guardrail("worse", margin=2), "hold", "as much as 3, and only 2 is allowed"),
        ("inconclusive", guardrail("worse"), "reject", "'b' gets worse by 2."),
        ("better", guardrail("better", either_way=True), "hold", "--higher-is-better"),
        ("better", guardrail("worse", limit=9.5), "reject", "is past its limit of 9.5"),
        ("better", guardrail("unreliable"), "mend", "Why."),
    ],
)
def test_the_step_weighs_every_metric(first, second, kind, said):
    result = Result(gate=Gate(passed=True, checks=[]), metrics={"a": outcome(first), "b": second})
    step = result.next_steps["new"]
    assert step.kind == kind and said in f"{step.action} {step.reason}"


def test_a_candidate_that_loses_revenue_has_one_step_and_does_not_lead():
    result = results.mixed()
    assert result.policy("cheap").lift.low > result.policy("good").lift.high
    stored = json.loads(result.to_json())["next_steps"]
    kinds = [(name, step["kind"]) for name, step in stored.items()]
    assert kinds == [
        ("good", "test"),
        ("cheap", "trade_off"),
        ("slow", "reject"),
        ("plain", "reject"),
    ]
    assert {result.policy("cheap", m).next_step for m in result.metrics} == {
        stored["cheap"]["action"]
    }


def test_a_result_of_the_first_release_has_its_step():
    path = min((Path(__file__).parents[1] / "fixtures" / "format-1").rglob("result.json"))
    assert "next_steps" not in json.loads(path.read_bytes())
    result = Result.load(path)
    assert result.policy().verdict == "better"
    assert [step.kind for step in result.next_steps.values()] == ["test"]
    assert "Take it to an A/B test." in result.to_html()


def test_a_veto_of_the_first_release_shows_as_held_back():
    stored = results.mixed().to_dict()
    for metric in stored["metrics"].values():
        del metric["policies"]["slow"]["reason_kinds"]  # which it did not store
    opened = Result.model_validate(stored)
    assert opened.policy("slow").held_back and opened.next_steps == results.mixed().next_steps
