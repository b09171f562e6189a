"""Logs on which a careless estimate is confident and wrong."""

import numpy as np
import pandas as pd
import pytest

import ope_lib

ROWS = 8_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def clicks(rng, logger, rates):
    logger, rates = (
        np.broadcast_to(table, (ROWS, np.shape(table)[-1])) for table in (logger, rates)
    )
    action = (logger.cumsum(1) < rng.random((ROWS, 1))).sum(1)
    taken = np.arange(ROWS), action
    reward = (rng.random(ROWS) < rates[taken]) * 1.0
    columns = {"action": action, "propensity": logger[taken], "reward": reward}
    return pd.DataFrame(columns).assign(x=rng.normal(size=ROWS))


def outcome(log, candidate, **options):
    return ope_lib.evaluate(log, {"new": candidate}, reward_model="linear", **options).policy()


def failed(found):
    return [check.name for check in found.audit if check.status == "fail"]


def test_loggers_that_ran_one_after_the_other_are_not_mixed(rng):
    early = np.arange(ROWS)[:, None] < ROWS / 2
    log = clicks(
        rng, np.where(early, [0.8, 0.2], [0.2, 0.8]), np.where(early, [0.29, 0.31], [0.09, 0.11])
    )
    loggers = {"old": np.tile([0.8, 0.2], (ROWS, 1)), "next": np.tile([0.2, 0.8], (ROWS, 1))}
    log["by"] = np.where(early[:, 0], "old", "next")
    lift = outcome(log, "always:0", logger="by", loggers=loggers).lift
    assert lift.low < -0.01 < lift.high


def test_a_step_towards_the_reward_is_no_feature(rng):
    log = clicks(rng, [0.5, 0.5], [0.07, 0.08]).rename(columns={"reward": "cart"})
    log["reward"] = log["cart"] * (rng.random(ROWS) < 0.6) * rng.gamma(4, 5, ROWS)
    assert "no outcome among the features" in failed(outcome(log, "always:0", features="cart"))
    assert not failed(outcome(log, "always:0", features="x"))


def test_rows_that_a_rule_decided_cannot_speak_for_another_action(rng):
    ruled = rng.random((ROWS, 1)) < 0.04
    log = clicks(rng, np.where(ruled, [1, 0], [0.8, 0.2]), np.where(ruled, [0.9, 0], [0.3, 0.35]))
    assert failed(outcome(log, "always:1"))[0] == "rows without exploration"
    assert not failed(outcome(log, np.where(ruled[:, 0], 0, 1)))


def test_wrong_propensities_that_leave_every_weight_at_one(rng):
    x = rng.normal(size=(ROWS, 1))
    log = clicks(
        rng, np.where(x > 0, [0.9, 0.1], [0.1, 0.9]), np.where(x > 0, [0.4, 0.2], [0.2, 0.4])
    )
    found = outcome(log.assign(propensity=0.5, x=x > 0), "uniform", features="x")
    assert failed(found) == ["predictions balanced"]


def test_one_heavy_row_does_not_excuse_weights_that_fall_far_short(rng):
    log = clicks(rng, [0.5, 0.5], [0.3, 0.4]).assign(propensity=0.68)
    log.loc[log["action"].idxmax(), "propensity"] = 1 / 320
    assert "mean weight" in failed(outcome(log, "always:1", estimator="ips"))


def test_estimated_propensities_allow_for_what_was_eligible(rng):
    wide = rng.random((ROWS, 1)) < 0.5
    logger = np.where(wide, [0.2, 0.3, 0.5], [0.6, 0.4, 0])
    log = clicks(rng, logger, np.where(wide, [0.1] * 3, 0.5))
    log["open"] = np.where(wide[:, 0], "0|1|2", "0|1")
    found = outcome(log, "always:0", propensity="estimate", features="x", eligible="open")
    assert found.verdict == "inconclusive" and abs(found.lift.point) < 0.02


def test_estimated_propensities_allow_for_a_log_sampled_by_outcome(rng):
    log = clicks(rng, [0.5, 0.5], [0.05, 0.25])
    log = log[(log["reward"] > 0) | (rng.random(ROWS) < 0.2)]
    options = {"propensity": "estimate", "features": "x", "row_weight": "w"}
    found = outcome(log.assign(w=5 - 4 * log["reward"]), "always:1", **options)
    assert found.diagnostics.mean_weight == pytest.approx(1, abs=0.02)


def test_a_copy_of_the_baseline_has_no_lift_by_any_estimator(rng):
    policies = {"new": "always:1", "old": "always:1"}
    result = ope_lib.evaluate(clicks(rng, [0.5, 0.5], [0.3, 0.4]), policies, baseline="old")
    assert {estimate.lift.point for estimate in result.policy().estimates.values()} == {0}


def test_kernel_dr_corrects_the_models_error_at_the_candidates_amount(rng):
    options = {"continuous": True, "propensity": 0.1, "estimator": "kernel-dr"}
    covered = 0
    for price in rng.uniform(0, 10, (20, 2000)):
        reward = price * (price <= 6) + rng.normal(size=len(price))
        value = outcome(
            pd.DataFrame({"action": price, "reward": reward}), "always:3", **options
        ).value
        covered += value.low < 3 < value.high
    assert covered >= 17
