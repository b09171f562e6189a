"""Lifts that vary between periods, and decisions that carry over."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib.history.accumulate import Sum
from ope_lib.history.records import Totals
from ope_lib.inference.shocks import Shocks

START = pd.Timestamp("2026-03-02")


def judged(log, **options):
    return ope_lib.evaluate(log, policies={"new": "always:1"}, **options).policy("new")


def test_shocks_give_students_interval_of_the_periods():
    lifts = np.array([1.0, 2, 3, 4, 5])
    found = Shocks.of(lifts, np.ones(5), np.full(5, 0.01), 0.002).around(3, 0.95)
    assert found.ends == pytest.approx((3 - 2.7764 * 0.5**0.5, 3 + 2.7764 * 0.5**0.5), abs=1e-3)
    assert Shocks.of(lifts, np.ones(5), np.full(5, 2.5), 0.5) is None


def shocked(rng, hours, lifts):
    period = np.repeat(np.arange(len(lifts)), 12_000 // len(lifts))
    action = rng.integers(2, size=len(period))
    reward = (2 * action - 1) * lifts[period] + rng.normal(size=len(period))
    time = START + pd.to_timedelta((period + rng.random(len(period))) * hours, "h")
    return pd.DataFrame({"action": action, "propensity": 0.5, "reward": reward, "time": time})


@pytest.mark.parametrize(
    ("hours", "count", "named"),
    [(1, 10, "10 hours"), (24, 2, "2 days"), (24, 6, "6 days"), (24 * 30, 12, "months")],
)
def test_a_lift_that_varies_widens_the_interval(hours, count, named):
    log = shocked(np.random.default_rng(0), hours, 0.06 + np.resize([0.4, -0.4], count))
    assert judged(log).verdict == "better"
    policy = judged(log, time="time")
    assert policy.verdict == "inconclusive"
    assert named in policy.reasons[policy.reason_kinds.index("periods")]
    assert all(each.lift.low is None or each.lift.low < 0 for each in policy.estimates.values())


def test_a_steady_lift_keeps_its_interval():
    log = shocked(np.random.default_rng(1), 24, np.full(10, 0.06))
    assert judged(log, time="time").lift == judged(log).lift


def night(seed, lift, **more):
    deviations = np.random.default_rng(seed).normal(size=256)
    same = {"least_variance": (0, 0), "excess_weight": [0] * 256, "at_stake": 1, "largest": 1}
    return Totals(size=256, lift=256 * lift, deviations=deviations, bets=None, **same, **more)


def sequence(nights):
    total = Sum(None)
    for each in nights:
        total.add(each)
    return total.lift(0.95)


def test_the_sequence_allows_for_new_nights():
    assert sequence(night(n, 0.1) for n in range(12)).low > 0
    assert sequence(night(n, 0.1 + 0.3 * (-1) ** n) for n in range(12)).low < 0


def test_hourly_windows_share_their_days_luck():
    lifts = [0.1 + 0.1 * (-1) ** (hour // 24) for hour in range(96)]
    assert sequence(night(n, lift) for n, lift in enumerate(lifts)).low > 0
    assert sequence(night(n, lift, day=n // 24) for n, lift in enumerate(lifts)).low < 0


def test_nights_with_different_units_add_their_errors():
    alike = sequence(night(n, 0) for n in range(2))
    mixed = sequence([night(0, 0), night(1, 0, unit="kunde")])
    assert mixed.high / alike.high == pytest.approx(2**0.5, rel=0.1)


def visits(rng, carries=0.0, memory=99, people=2_000, count=5, actions=2, logger="even"):
    """Action 1 adds 0.3 now, and `carries` to each of the next `memory` visits."""
    level, taste = rng.normal(0, 0.5, (2, people))
    taken, frames, favourite = [], [], rng.integers(actions, size=people)
    for visit in range(count):
        action, propensity = rng.integers(actions, size=people), 1 / actions
        if logger == "sticky":
            action = favourite
        if logger == "adaptive" and visit:
            action = np.where(rng.random(people) < 0.7, favourite, action)
            propensity = 0.7 * (action == favourite) + 0.3 / actions
        reward = level + (0.3 + taste) * (action == 1) + rng.normal(0, 0.7, people)
        reward += carries * sum(taken[-memory:])
        if logger == "adaptive":
            favourite = np.where(reward > -0.5, action, 1 - action)
        taken.append(action == 1)
        log = {"user_id": np.arange(people), "action": action, "propensity": propensity}
        frames.append(
            pd.DataFrame(log).assign(reward=reward, time=START + pd.Timedelta(days=visit))
        )
    return pd.concat(frames, ignore_index=True)


def slates(log):
    log = log.assign(view=np.arange(len(log)))
    other = log.assign(slot=2, action=1, propensity=1.0, reward=0.0)
    return pd.concat([log.assign(slot=1), other], ignore_index=True)


TIMED = {"time": "time"}
CARRIED = {
    "shuffled": (lambda r: visits(r, -0.15).sample(frac=1, random_state=0), TIMED),
    "in order": (lambda r: visits(r, -0.15), {}),
    "newest first": (lambda r: visits(r, -0.15)[::-1], {}),
    "next visit only": (lambda r: visits(r, -0.3, 1, people=200, count=40), TIMED),
    "eight actions": (lambda r: visits(r, -0.15, people=6_000, actions=8), TIMED),
    "adaptive logger": (lambda r: visits(r, -0.2, people=6_000, logger="adaptive"), TIMED),
    "sampled": (lambda r: visits(r, -0.15, people=60_000), TIMED),
    "slates": (lambda r: slates(visits(r, -0.15)), {"slate": "view", "position": "slot", **TIMED}),
}
NOT_CARRIED = {
    "users differ": (visits, TIMED),
    "adaptive logger": (lambda r: visits(r, people=20_000, logger="adaptive"), TIMED),
    "sticky draws": (lambda r: visits(r, 0.1, logger="sticky"), TIMED),
    "sorted by reward": (lambda r: visits(r, people=8_000).sort_values("reward"), {}),
    "sorted by action": (lambda r: visits(r, people=8_000).sort_values("action"), {}),
}


def carry_over(policy):
    return [check.status for check in policy.audit if check.name == "no carry-over"]


@pytest.mark.parametrize("form", CARRIED)
def test_carry_over_that_could_undo_the_lift_is_unreliable(form):
    make, options = CARRIED[form]
    policy = judged(make(np.random.default_rng(0)), **options)
    assert (policy.verdict, carry_over(policy)) == ("unreliable", ["fail"])
    assert "--episode" in policy.next_step


@pytest.mark.parametrize("form", NOT_CARRIED)
def test_other_dependence_is_not_carry_over(form):
    make, options = NOT_CARRIED[form]
    policy = judged(make(np.random.default_rng(0)), **options)
    assert policy.verdict == "better"
    assert set(carry_over(policy)) <= {"pass"}


def test_carry_over_that_adds_to_the_lift_only_warns():
    policy = judged(visits(np.random.default_rng(0), 0.2), **TIMED)
    assert (policy.verdict, carry_over(policy)) == ("better", ["warn"])
    # The candidate takes action 1 half a time more at each of, on average, two earlier visits.
    size = policy.audit[-1].message.partition("by about ")[2].split()[0]
    assert float(size) == pytest.approx(0.2, abs=0.05)
