import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ope_lib.inference import intervals
from ope_lib.inference.betting import bounded_value, log_wealth
from ope_lib.inference.score import mean, ratio


def test_a_symmetric_sample_gets_students_interval():
    sample = np.array([1.0, 2, 3, 4, 5])
    found = intervals.analytic(mean(sample), 0.95)
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 4, 3, stats.sem(sample)))


def test_a_ratios_influence_by_hand():
    # The ratio is 3/4, and a row moves it by (top − ratio × bottom) / Σ bottom.
    assert ratio(np.array([0.0, 3]), np.array([1.0, 3])).influence() == pytest.approx(
        [-3 / 16, 3 / 16]
    )


@given(st.integers(0, 1000))
def test_influence_is_the_effect_of_weighting_a_row(seed):
    a, b, c = np.random.default_rng(seed).uniform(1, 2, (3, 6))

    def score(weight):
        return ratio(a * weight, b * weight) * ratio(c * weight, weight) - ratio(
            b * weight, c * weight
        )

    nudged = [(score(1 + 1e-6 * row).value - score(np.ones(6)).value) / 1e-6 for row in np.eye(6)]
    assert score(np.ones(6)).influence() == pytest.approx(nudged, abs=1e-5)


@pytest.mark.parametrize(
    "method", [intervals.analytic, lambda score, level: intervals.bootstrap(score, level, 0)]
)
def test_coverage_of_a_skewed_mean(method):
    samples = np.random.default_rng(0).lognormal(size=(400, 200))
    found = [method(mean(sample), 0.95) for sample in samples]
    assert 0.92 <= np.mean([each.low <= np.exp(0.5) <= each.high for each in found]) <= 0.98
    assert all(each.high - each.point > each.point - each.low for each in found)


def test_fieller_agrees_with_the_sign_of_the_lift_and_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        base = rng.normal(2, 2, 100)
        top, bottom = mean(0.1 * base + rng.normal(size=100)), mean(base)
        lift = intervals.analytic(top, 0.95)
        share = intervals.fieller(top, bottom, lift, 0.95)
        assert (share.low > 0, share.high < 0) == (lift.low > 0, lift.high < 0)
        covered.append(share.low <= 0.1 <= share.high)
    assert np.mean(covered) > 0.935


def test_a_fair_bet_is_fair():
    outcomes = [np.array([a, b]) for a in (0.0, 2.0) for b in (0.0, 2.0)]
    assert np.mean(
        [np.exp(log_wealth(totals, np.ones(2), 1)) for totals in outcomes]
    ) == pytest.approx(1)


def test_the_bound_holds_when_the_heavy_rows_are_usually_absent():
    rng = np.random.default_rng(0)
    for _ in range(50):
        rare = rng.random(200) < 0.001  # half of the candidate's traffic, and all of its reward
        weight = np.where(rare, 500, 0.5 / 0.999)
        found = bounded_value(weight * rare, weight, np.ones(200), (0, 1), 0.95)
        assert found.low <= 0.5 <= found.high


@pytest.mark.parametrize("events", [3, 10, 40])
def test_a_confirmed_skew_gives_nearly_the_exact_limits_for_a_count(events):
    rows = 100_000
    score = mean(1.0 * (np.arange(rows) < events))
    found = intervals.analytic(score, 0.95, third=events / rows**3)
    exact = stats.gamma.ppf([0.025, 0.975], events + 0.5)  # Jeffreys's
    assert np.multiply(found.ends, rows) == pytest.approx(exact, abs=0.35)
    opposed = intervals.analytic(score, 0.95, third=-events / rows**3)
    assert opposed == intervals.analytic(score, 0.95)


def test_one_heavy_row_does_not_get_three_events():
    expected, size = 0.01, 0.02
    floors, third = (0, expected * size**2), expected * size**3
    found = intervals.analytic(mean(np.zeros(100)), 0.95, floors, third)
    assert 15 * expected * size <= found.high < size / 4


def test_no_failure_in_a_hundred_rows_gets_the_rule_of_three():
    expected = 0.2  # failures, by the model
    floors, third = (expected / 100**2, 0), -expected / 100**3
    found = intervals.analytic(mean(np.ones(100)), 0.95, floors, third)
    assert found.ends == pytest.approx((0.97, 1), abs=1e-4)
