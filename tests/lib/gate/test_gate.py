import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError, GateError
from ope_lib.gate import profile, schema
from ope_lib.log import groups, join, table

LOG = pd.DataFrame(
    {
        "id": ["e1", "e2", "e3", "e4"],
        "action": list("ABAB"),
        "propensity": [0.5, 0.25, 0.5, 0.5],
        "reward": [1, 2, 0, 4],
        "p_A": 0.5,
        "p_B": 0.5,
    }
)


@pytest.fixture(params=["in memory", "on disk"])
def anywhere(request, monkeypatch):
    monkeypatch.setattr(table, "PART_ROWS", 2)
    if request.param == "on disk":
        monkeypatch.setattr(groups, "MEMORY_CELLS", 0)
        monkeypatch.setattr(groups, "PART_ROWS", 2)
        monkeypatch.setattr(join, "MEMORY_CELLS", 0)
        monkeypatch.setattr(schema, "MEMORY_CELLS", 0)


def spoil(column, value, row=2):
    log = LOG.astype({column: object})
    log.loc[row, column] = value
    return log


@pytest.mark.parametrize(
    ("column", "value", "rule", "example"),
    [
        ("propensity", 0, "propensities in (0, 1]", "'0'"),
        ("propensity", 35, "propensities in (0, 1]", "'35'"),
        ("propensity", None, "propensities in (0, 1]", "an empty cell"),
        ("reward", np.inf, "reward 'reward' finite", "'inf'"),
        ("reward", "lots", "reward 'reward' finite", "'lots'"),
        ("action", " ", "actions present", "an empty cell"),
        ("id", "e1", "ids unique", "'e1'"),
        ("id", None, "ids present", "an empty cell"),
        ("p_A", 0.9, "candidate 'new' probabilities sum to 1", "a sum of 1.4"),
        ("p_A", None, "candidate 'new' probabilities valid", "no number for 'A'"),
    ],
)
def test_a_bad_row_stops_the_run_or_is_dropped_and_counted(anywhere, column, value, rule, example):
    study = {"log": spoil(column, value), "policies": {"new": "probs:p_"}, "id": "id"}
    with pytest.raises(GateError) as failure:
        ope_lib.evaluate(**study)
    (check,) = failure.value.result.gate.failures
    assert (check.name, check.rows, check.example) == (rule, 1, f"row 2: {example}")
    assert check.remedy and check.remedy in str(failure.value)

    result = ope_lib.evaluate(**study, drop_invalid=True)
    assert (result.rows.read, result.rows.used, result.rows.left_out) == (
        4,
        3,
        {f"failed: {rule}": 1},
    )
    assert result.policy().estimates["ips"].point == pytest.approx((1 + 4 + 4) / 3)


def test_a_negative_probability_fails_although_the_row_sums_to_one():
    result = ope_lib.validate(LOG.assign(p_A=-0.5, p_B=1.5), {"new": "probs:p_"})
    assert [(check.rows, check.example) for check in result.gate.failures] == [
        (4, "row 0: -0.5 for 'A'")
    ]


def test_missing_columns_are_all_named_with_the_nearest():
    result = ope_lib.validate(LOG.rename(columns={"reward": "rewards", "propensity": "zzz"}))
    reward, propensity = result.gate.failures
    assert "Did you mean 'rewards'" in reward.remedy
    assert "never assumed" in propensity.remedy and "estimate" in propensity.remedy


@pytest.mark.parametrize(
    "options", [{"log": LOG[:0]}, {"log": LOG.assign(propensity=0), "drop_invalid": True}]
)
def test_no_rows_fail(options):
    assert [check.name for check in ope_lib.validate(**options).gate.failures] == ["rows present"]


def test_a_declared_range_is_enforced():
    assert ope_lib.validate(LOG, reward_range=(0, 1)).gate.failures[0].rows == 2


def test_rewards_are_joined_by_id(anywhere):
    rewards = pd.DataFrame({"id": ["e4", "gone", " e1"], "reward": [3, 9, 1]})
    study = {"log": LOG.drop(columns="reward"), "policies": {"new": "uniform"}, "id": "id"}
    with pytest.raises(GateError, match="no reward for the id 'e2'"):
        ope_lib.evaluate(**study, reward_file=rewards)
    result = ope_lib.evaluate(**study, reward_file=rewards, missing_reward=-1)
    assert result.metrics["reward"].baseline.point == (1 - 1 - 1 + 3) / 4
    assert "2 rows had no 'reward', which counts as -1." in result.notes
    with pytest.raises(GateError, match="at most one row"):
        ope_lib.evaluate(**study, reward_file=pd.concat([rewards] * 2), missing_reward=0)
    with pytest.raises(GateError, match="3 of the 3 rows"):
        ope_lib.evaluate(**study, reward_file=rewards.assign(id=[1, 2, 3]), missing_reward=0)


def test_only_an_empty_reward_is_filled():
    assert ope_lib.validate(spoil("reward", ""), missing_reward=0).gate.passed
    assert not ope_lib.validate(spoil("reward", "error"), missing_reward=0).gate.passed


@pytest.mark.parametrize(
    "candidate",
    [
        pd.DataFrame(
            {"id": ["e4", "e3", "e2", "e1"], "B": [1, 0.5, 0.75, 0.1], "A": [0, 0.5, 0.25, 0.9]}
        ),
        pd.DataFrame(
            [
                ("e2", "B", 0.75),
                ("e1", "B", 0.1),
                ("e3", "B", 1),
                ("e1", "A", 0.9),
                ("e2", "A", 0.25),
                ("e4", "B", 1),
            ],
            columns=["id", "action", "probability"],
        ),
    ],
)
def test_a_candidate_is_joined_by_id(anywhere, candidate):
    result = ope_lib.evaluate(LOG, {"new": candidate}, id="id")
    assert result.policy().estimates["ips"].point == pytest.approx((1.8 + 6 + 0 + 8) / 4)
    with pytest.raises(GateError, match="nothing for id 'e2'"):
        ope_lib.evaluate(LOG, {"new": candidate.query("id != 'e2'")}, id="id")
    with pytest.raises(GateError, match="repeated entries for id 'e1'"):
        ope_lib.evaluate(LOG, {"new": pd.concat([candidate] * 2)}, id="id")


def test_eligibility_binds_the_log_and_the_candidate():
    log = LOG.assign(open=["A|B", "B", "A", "A|B"])
    failures = ope_lib.validate(log, {"new": "always:A"}, eligible="open").gate.failures
    assert [check.example for check in failures] == ["row 1: 1 for 'A'"]
    failures = ope_lib.validate(log.assign(open="A|C"), eligible="open").gate.failures
    assert [check.example for check in failures] == ["row 1: 'A|C' lacks 'B'"]


def test_too_many_actions_are_refused(monkeypatch):
    monkeypatch.setattr(profile, "MAX_ACTIONS", 3)
    with pytest.raises(DataError, match="more than 3 different actions"):
        ope_lib.validate(LOG, action="id")


@pytest.mark.parametrize(
    ("time", "zone"),
    [(-9e10, "Asia/Tokyo"), ("0001-01-01T00:00Z", "America/Lima"), ("9999-12-31T23:00Z", "Japan")],
)
def test_a_log_dated_beyond_the_calendar_is_refused(time, zone):
    with pytest.raises(DataError, match="'at' has times outside the years 1 to 9999"):
        ope_lib.validate(LOG.assign(at=time), time="at", timezone=zone)
