"""A formula, or a table of counts, keeps every safeguard that a plain mean has."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError, GateError

ROWS = 3000


def halves(action, reward, **columns):
    return pd.DataFrame({"action": action, "propensity": 0.5, "reward": reward, **columns})


def judged(log, **options):
    return ope_lib.evaluate(log, {"new": "always:1"}, **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_counts_by_store_have_the_store_as_their_unit(rng):
    clicks, stores = rng.binomial(100, rng.beta(10, 40, 60)), [f"s{n}" for n in range(60)]
    log = halves(rng.permutation(60) % 2, clicks, shown=100, store=stores)
    result = judged(log, trials="shown", metrics={"rate": "sum(reward) / sum(shown)"})
    assert (result.unit, result.rows.units) == ("store", 60)
    assert result.metrics["rate"].baseline.point == pytest.approx(clicks.mean() / 100)
    assert result.policy().verdict == "inconclusive"


def test_users_are_counted_though_stores_are_the_unit(rng):
    user = rng.integers(1000, size=ROWS)
    store = rng.permutation(100)[user % 100]
    log = halves(rng.integers(2, size=100)[store], rng.gamma(2, 5, 100)[store], user_id=user)
    log["reward"] += rng.random(ROWS)
    log["store"] = [f"s{n}" for n in store]
    metrics = {"each": "sum(reward) / users()"}
    result = judged(log, metrics=metrics, unit="user_id")
    assert result.unit == "store"
    assert result.metrics["each"].baseline.point == pytest.approx(log.reward.sum() / len(set(user)))
    with pytest.raises(DataError, match="--unit"):
        judged(log.drop(columns="user_id"), metrics=metrics)


def test_the_sums_of_a_ratio_keep_the_same_rows(rng):
    orders = rng.poisson(0.5, ROWS)
    log = halves(rng.integers(2, size=ROWS), orders, spend=np.where(orders, 40.0 * orders, np.nan))
    options = {"metrics": {"value": "sum(spend) / sum(reward)"}, "drop_invalid": True}
    assert judged(log, **options).metrics["value"].baseline.point == pytest.approx(40)
    with pytest.raises(GateError, match="same rows in each of its sums"):
        judged(log, reward="reward", **options)


def test_a_denominator_that_may_be_zero_is_unreliable(rng):
    log = halves(rng.integers(2, size=ROWS), rng.random(ROWS), net=np.resize([1.001, -1.0], ROWS))
    policy = judged(log, metrics={"ratio": "sum(reward) / sum(net)"}).policy()
    assert policy.verdict == "unreliable" and "may be 0" in policy.reasons[0]


def test_a_median_that_varies_by_day_has_the_days_as_units(rng):
    day, action = rng.integers(10, size=ROWS), rng.integers(2, size=ROWS)
    reward = rng.normal(size=ROWS) + action * np.resize([1.6, -0.8], 10)[day]
    log = halves(action, reward, at=pd.Timestamp("2026-03-02") + pd.to_timedelta(day, "D"))
    median = {"metrics": {"median": "quantile(reward, 0.5)"}}
    assert judged(log.drop(columns="at"), **median).policy().verdict == "better"
    assert judged(log, time="at", **median).policy().verdict == "inconclusive"


def test_a_label_that_no_row_has_is_refused(rng):
    log = halves(rng.integers(2, size=ROWS), rng.random(ROWS), kind="sale")
    with pytest.raises(GateError, match="Did you mean 'sale'"):
        judged(log, metrics={"net": "reward * (kind == 'Sale')"})


def test_a_stray_third_action_does_not_hide_stale_propensities(rng):
    score, action = rng.random(6000), rng.integers(2, size=6000)
    log = halves(action, 1 * (rng.random(6000) < 0.1 + 0.8 * score))
    log["propensity"] = np.where(action, 0.4 + 0.2 * score, 0.6 - 0.2 * score)
    log.loc[0, "action"] = 2
    assert "a chance of about" in judged(log).policy().reasons[0]


@pytest.mark.parametrize(("count", "noise"), [(80, 0), (6, 1)])
def test_few_accounts_are_units_also_when_each_has_one_reward(rng, count, noise):
    account = rng.integers(count, size=ROWS)
    reward = rng.normal(size=count)[account] + noise * rng.normal(size=ROWS)
    assert judged(halves(account % 2, reward, firm=[f"f{n}" for n in account])).unit == "firm"


def test_a_switchback_is_found_in_dates_that_start_with_the_day(rng):
    minute = np.sort(rng.integers(168 * 60, size=ROWS))
    hour, at = minute // 60, pd.Timestamp("2026-01-08") + pd.to_timedelta(minute, "min")
    reward = rng.normal(size=168)[hour] + rng.normal(size=ROWS)
    log = halves(rng.permutation(168)[hour] % 2, reward, at=at.strftime("%d/%m/%Y %H:%M"))
    assert judged(log).unit == "hour of at"
