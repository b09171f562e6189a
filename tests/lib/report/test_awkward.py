"""Figures that are true, and would mislead where they stand."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib.report.findings import caveats
from ope_lib.words import formatting

POLICIES = {"a": "always:a", "b": "always:b"}


@pytest.fixture(scope="module")
def log():
    """Production's profit is 0, and b adds 1 to it and 15 to the wait of 115."""
    is_b, noise = np.arange(2000) % 2, np.random.default_rng(0).normal(size=2000)
    columns = {"profit": 2 * is_b - 1 + noise, "wait": 100 + 30 * is_b + noise}
    return pd.DataFrame({"action": np.where(is_b, "b", "a"), "propensity": 0.5, **columns})


@pytest.fixture(scope="module")
def held(log):
    return ope_lib.evaluate(log, POLICIES, reward="profit", guardrails={"wait": "<=120"})


def test_a_lift_is_no_share_of_a_baseline_that_could_be_0(held):
    share = formatting.percent(held.policy("b").relative_lift.point, signed=True)
    assert share not in str(held) + held.to_html()
    assert "It gains on 'profit' (+1.0" in held.next_steps["b"].reason


def test_the_terminal_says_that_a_sure_gain_is_held_back(held):
    assert str(held).splitlines()[2].split()[:3] == ["held", "back", "b"]


def test_the_value_stands_beside_a_limit(held):
    value = held.policy("b", "wait").value
    assert value.point == pytest.approx(130, abs=0.2)
    assert f"value {formatting.with_span(value)}" in held.to_html()


def test_a_shared_caveat_names_only_the_metrics_of_each(held):
    result = held.model_copy(deep=True)
    for name, metric in (("a", "profit"), ("b", "wait")):
        result.policy(name, metric).reasons.append("Mind it.")
        result.policy(name, metric).reason_kinds.append("warning")
    assert caveats(result) == ["'b' on 'wait'; 'a' on 'profit': Mind it."]


def test_a_baseline_that_the_log_never_tried_is_given_no_value(log):
    options = {"reward": "wait", "actions": ["a", "b", "c"], "baseline": "c"}
    result = ope_lib.evaluate(log, POLICIES | {"c": "always:c"}, **options)
    assert str(result).startswith("On 'wait', 'c' is at n/a")


def test_the_terminal_shows_the_pick_without_its_luck():
    random = np.random.default_rng(11)
    log = pd.DataFrame({"action": random.integers(0, 8, 4000), "propensity": 1 / 8})
    log["reward"] = random.normal(1 + 0.12 * (log.action > 4))
    result = ope_lib.evaluate(log, {"p": "always:{5,6,7}"}, select=True)
    honest, lucky = (result.policy(name).lift for name in ("selected", result.selected))
    shown = str(result).splitlines()[2].split()[3]
    assert shown == formatting.point(honest, True) != formatting.point(lucky, True)
