"""Assumptions that the log can test: right propensities, random losses and balance."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from benchmarks import messes
from ope_lib import DataError
from tests.nights import night

CAUSES = {
    "treatments-chance": "--propensity-of call",
    "uneven-logger": "times as often as the stated propensity",
    "ramped-split": "in the period from",
    "wrong-split": "'holdout' was taken",
    "lost-rewards": "Dropping follows the action",
    "lost-propensities": "Dropping follows the action",
    "checkered-logger": "a combination of the features",
}


@pytest.mark.parametrize(("name", "cause"), CAUSES.items())
def test_a_broken_log_gets_its_cause_and_its_twin_a_verdict(name, cause):
    for seed in range(2):
        broken = messes.outcome(name, False, seed)
        assert broken.verdict == "unreliable" and cause in broken.reasons[0]
        assert messes.outcome(name, True, seed).verdict == "better"


def failures(log, candidate="always:1", **options):
    audit = ope_lib.evaluate(log, {"new": candidate}, **options).policy().audit
    return [check.name for check in audit if check.status == "fail"]


@pytest.mark.parametrize(
    "written",
    [
        lambda p: p,
        lambda p: p.astype("float32"),
        lambda p: p.round(2),
        lambda p: np.floor(p * 100 + 1e-9) / 100,
        lambda p: p.round(3),
    ],
)
@pytest.mark.parametrize("chances", [[0.3], [1 / 3], [0.375, 0.525], np.linspace(0.3, 0.9, 999)])
def test_rounding_is_no_miscalibration(chances, written):
    rng = np.random.default_rng(0)
    chance = rng.choice(chances, 100_000)
    action = (rng.random(len(chance)) < chance) * 1
    log = messes.table(
        action, written(np.where(action, chance, 1 - chance)), rng.random(len(chance))
    )
    assert "propensities calibrated" not in failures(log)


def test_the_chance_of_treatment_shows_in_a_narrow_range_too():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.45, 0.55, 10_000)
    log = messes.table((rng.random(10_000) < chance) * 1, chance, rng.random(10_000))
    assert failures(log) == ["propensities calibrated"]
    assert not failures(log, propensity_of=1)


def test_a_logger_may_withhold_an_action_that_the_candidate_does_not_take():
    rng = np.random.default_rng(0)
    count = rng.choice([2, 4], 8000)
    log = messes.table(rng.integers(count), 1 / count, rng.random(8000))
    assert not failures(log)
    too_small = log.assign(propensity=log.propensity.mask(log.action == 0, log.propensity / 1.3))
    assert failures(too_small) == ["actions as often as logged"]


def test_a_logger_of_very_many_actions_is_tested_as_a_whole():
    rng = np.random.default_rng(0)
    shares = rng.gamma(3, size=1000)
    for action, found in (
        (rng.integers(1000, size=9000), []),
        (rng.choice(1000, 9000, p=shares / shares.sum()), ["actions as often as logged"]),
    ):
        log = messes.table(action, 0, rng.random(9000))
        assert failures(log, "uniform", propensity="uniform", actions=range(1000))[:1] == found


BY_HAND = pd.DataFrame({"action": ["mail", "none"], "propensity": [0.8, 0.75], "reward": [4, 1]})


@pytest.mark.parametrize(
    ("options", "ips"),
    [
        ({"propensity_of": "mail"}, 2),
        ({"propensity": "mail=0.9, none=0.1"}, 5),
        ({"propensity": "mail=80%,none=1/5"}, 2.5),
        ({"propensity": {"mail": 0.5, "none": 0.5}}, 1),
    ],
)
def test_declared_propensities_by_hand(options, ips):
    found = ope_lib.evaluate(BY_HAND, {"none": "always:none"}, **options).policy().estimates
    assert found["ips"].point == pytest.approx(ips)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"propensity": "mail=0.9,none=0.9"}, "add up to 1"),
        ({"propensity": "mail=0.9,holdout=0.1"}, "must name one of 'mail', 'holdout'"),
        ({"propensity_of": "sms"}, "needs 'sms' and one other"),
        ({"propensity_of": "mail", "propensity": 0.5}, "for a column"),
    ],
)
def test_declarations_that_do_not_fit_are_refused(options, words):
    with pytest.raises(DataError, match=words):
        ope_lib.evaluate(BY_HAND, {"none": "always:none"}, **options)


def test_a_reward_that_one_metric_lacks_leaves_the_row_to_the_others():
    log = night(0, 2000)
    log["rating"] = (log.reward * 2.0 + log.age / 50).mask(log.index % 3 == 0)
    options = {"policies": {"b": "always:B"}, "drop_invalid": True, "features": "age", "id": "id"}
    both = ope_lib.evaluate(log, reward=["reward", "rating"], **options)
    assert both.rows.used == 2000 and "667 rows had no usable 'rating'" in " ".join(both.notes)
    assert both.policy(metric="reward").lift == ope_lib.evaluate(log, **options).policy().lift
    rated, found = log.dropna(), both.policy(metric="rating")
    assert both.metrics["rating"].baseline.point == pytest.approx(rated.rating.mean())
    assert found.estimates["snips"].point == pytest.approx(rated.rating[rated.action == "B"].mean())
    assert found.verdict == "better"
    assert len(ope_lib.scores(log, reward=["reward", "rating"], **options)) == 2000 + 1333


def test_gaps_in_a_guardrail_that_follow_the_action_hold_the_verdict_back():
    log = night(0, 4000)
    log["wait"] = log.age.mask((log.action == "B") & (log.age > 60))
    options = {"guardrails": "wait", "lower_is_better": "wait", "drop_invalid": True}
    result = ope_lib.evaluate(log, {"b": "always:B"}, **options)
    assert [result.policy(metric=m).verdict for m in result.metrics] == [
        "inconclusive",
        "unreliable",
    ]


def test_a_hidden_cause_is_set_beside_the_strongest_known_one():
    rng = np.random.default_rng(0)
    member, noise = rng.random((2, 6000))
    action = (rng.random(6000) < np.where(member < 0.5, 0.8, 0.2)) * 1
    log = messes.table(action, 0, action + rng.normal(size=6000), noise=noise, member=member < 0.5)
    options = {"propensity": "estimate", "features": ["noise", "member"]}
    policy = ope_lib.evaluate(log, {"new": "always:1"}, **options).policy()
    ((feature, odds),) = policy.known_confounding.items()
    assert feature == "member" and 3.5 < odds < 9  # 0.8 against 0.5 is 4
    assert "strongest known one, 'member'" in policy.reasons[-1]


def test_a_stray_date_does_not_turn_days_into_years():
    log = pd.concat([night(day, 200) for day in range(14)], ignore_index=True)
    log.loc[[0, 1], "time"] = pd.Timestamp(0), pd.Timestamp("2099-12-31")
    periods = ope_lib.evaluate(log, {"b": "always:B"}, time="time").policy().periods
    assert [part.label for part in periods] == [f"2026-03-{day:02}" for day in range(1, 15)]
