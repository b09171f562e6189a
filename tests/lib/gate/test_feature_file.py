"""A table of features by user, joined to the log."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError
from ope_lib.history.admission import claim, hand_over
from ope_lib.history.requests import requested
from tests.nights import finish, gate, night, run, trend, write_night, write_study

LOG = pd.DataFrame(
    {
        "user_id": ["ann", "bob", "ann", "cem"],
        "time": ["2026-03-01", "2026-03-02", "2026-03-03", "2026-03-04"],
        "action": ["A", "B", "B", "A"],
        "propensity": 0.5,
        "reward": [1, 2, 4, 8],
    },
    index=[7, 5, 3, 1],
)
USERS = pd.DataFrame({"user_id": ["cem", "bob", "ann", "zoe"], "age": [30, 20, 10, 99]})


def seen(table, log=LOG, column="age", **options):
    """The column as a candidate gets it, and the result."""
    got = []

    def candidate(rows):
        got.append(rows[column])
        return ["A"] * len(rows)

    result = ope_lib.evaluate(log, policies={"a": candidate}, feature_file=table, **options)
    return got[-1].astype(object).fillna(-1).tolist(), result


def test_each_row_gets_its_users_features():
    assert seen(USERS)[0] == [10, 20, 10, 30]
    assert seen(pd.concat([USERS, USERS]), unit="none")[0] == [10, 20, 10, 30]
    assert seen(USERS.rename(columns={"user_id": "id"}), feature_key="user_id=id")[0][3] == 30
    picks = USERS.assign(pick=["B", "B", "A", "A"])
    result = ope_lib.evaluate(LOG, policies={"p": "column:pick"}, feature_file=picks)
    assert result.policy().estimates["ips"].point == (1 + 2) / 0.5 / 4


@pytest.mark.parametrize("log_format", ["csv", "parquet"])
@pytest.mark.parametrize("table_format", ["csv", "parquet"])
def test_the_result_is_that_of_a_log_joined_by_hand(tmp_path, log_format, table_format):
    random = np.random.default_rng(0)
    log = night(0, 400).drop(columns="age").assign(user_id=random.integers(0, 150, 400))
    users = pd.DataFrame({"user_id": range(140), "x": random.random(140).round(4)})
    users["plan"] = random.choice(["free", "paid"], 140)
    files = {"log": (log, log_format), "users": (users[::-1], table_format)}
    files["both"] = log.merge(users, how="left"), log_format
    for name, (frame, format) in files.items():
        files[name] = tmp_path / f"{name}.{format}"
        getattr(frame, f"to_{format}")(files[name], index=False)
    study = {"features": ["x", "pl*"], "segment": "plan", "reward_model": "linear"}
    study["policies"] = {"rule": lambda rows: np.where(rows["x"] > 0.5, "A", "B")}
    joined = ope_lib.evaluate(files["log"], feature_file=files["users"], **study)
    assert joined.metrics == ope_lib.evaluate(files["both"], **study).metrics
    assert f"lacks the 'user_id' of {(log.user_id >= 140).sum()}." in joined.notes[0]


def test_a_table_of_many_parts_is_joined_to_a_log_of_many(monkeypatch):
    monkeypatch.setattr("ope_lib.log.table.PART_ROWS", 3)
    log = pd.concat([LOG] * 3, ignore_index=True).assign(user_id=np.arange(12) * 5 % 12)
    users = pd.DataFrame({"user_id": range(12), "pick": ["A"] * 4 + ["B"] * 8})
    scores = ope_lib.scores(log, policies={"p": "column:pick"}, feature_file=users)
    assert scores.weight.tolist() == (2.0 * ((log.user_id < 4) == (log.action == "A"))).tolist()


def test_a_decision_gets_the_latest_row_from_before_it():
    table = pd.DataFrame(
        [
            ("ann", "2026-03-03", 13),
            ("ann", "2026-02-01", 11),
            ("ann", "2026-03-02", 12),
            ("ann", "2026-01-01", 10),
            ("bob", "2026-03-02T01:00+02:00", 20),
            ("cem", "2026-03-05", 30),
        ],
        columns=["user_id", "time", "age"],
    )
    ages, result = seen(table, time="time")
    assert ages == [11, 20, 12, -1]
    assert "empty in 1 of the log's 4 rows: it has no earlier row for 1." in result.notes[0]
    named = table.rename(columns={"time": "since"})
    assert seen(named, time="time", feature_time="since")[0] == ages


def test_a_slate_gets_the_features_from_before_its_first_row():
    log = LOG.assign(user_id="ann", page=[1, 1, 2, 2], slot=[1, 2, 1, 2])
    table = pd.DataFrame({"user_id": "ann", "time": ["2026-02-01", "2026-03-01 12:00"]})
    options = {"time": "time", "slate": "page", "position": "slot"}
    assert seen(table.assign(age=[1, 2]), log, **options)[0] == [1, 1, 2, 2]


def test_columns_that_only_pandas_can_hold_become_text():
    assert seen(USERS.assign(age=pd.cut(USERS.age, [0, 15, 99])))[0][:2] == ["(0, 15]", "(15, 99]"]
    assert seen(USERS.assign(age=[1, "a", 2.5, None]))[0] == ["2.5", "a", "2.5", "1"]


def test_rows_with_no_user_match_nothing():
    log, table = LOG.replace({"user_id": {"bob": None}}), USERS.replace({"zoe": None})
    ages, result = seen(table, log)
    assert ages == [10, -1, 10, 30] and "lacks the 'user_id' of 1." in result.notes[0]


def test_the_table_keeps_its_own_decimal_mark_and_labels(tmp_path):
    (tmp_path / "users.csv").write_text(
        "user_id;age;off\nann;1,250;10%\nbob;0,5;5%\ncem;1.000;5%\n"
    )
    log = LOG.assign(action=["10%", "5%", "5%", "5%"])
    log.to_csv(tmp_path / "log.csv", index=False)
    for source in (LOG, tmp_path / "log.csv"):
        ages = []
        policies = {"a": lambda rows, ages=ages: ages.append(rows.age) or ["A"] * len(rows)}
        ope_lib.validate(source, policies=policies, feature_file=tmp_path / "users.csv")
        assert ages[-1].tolist() == [1.25, 0.5, 1.25, 1000]
    result = ope_lib.evaluate(
        log, policies={"p": "column:off"}, feature_file=tmp_path / "users.csv"
    )
    assert result.policy().estimates["ips"].point == (1 + 2 + 8) / 0.5 / 4


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (USERS.replace({"zoe": "ann"}), {}, "row 2 and row 3 have the same 'user_id' but other"),
        (USERS.replace({"ann": "ANN"}), {}, "2 of the log's 4 rows.*spells differently.*row 7"),
        (USERS.assign(user_id=range(4)), {}, "4 of the log's 4 rows"),
        (USERS.assign(Action="A"), {}, "'Action', which also names a column of the log"),
        (USERS.assign(sales=1), {"reward": "sales"}, "'sales', which also names"),
        (USERS.rename(columns={"user_id": "who"}), {}, "--feature-key"),
        (USERS[:0], {}, "has no rows"),
        (USERS.assign(at="2026-01-01"), {"feature_time": "at"}, "--time"),
        (USERS.assign(time="2027-01-01"), {"time": "time"}, "No row .* is dated before"),
        (USERS.assign(time=["2026-01-01"] * 3 + ["soon"]), {"time": "time"}, "row 3 has .soon"),
        (None, {"feature_key": "user_id"}, "no meaning without 'feature_file'"),
    ],
)
def test_what_cannot_be_joined_is_refused(table, options, cause):
    with pytest.raises(DataError, match=cause):
        seen(table, **options)


@pytest.fixture
def users(tmp_path):
    for day in range(2):
        write_night(tmp_path, night(day, 200).assign(user_id=range(200)))

    def write(pick):
        table = pd.DataFrame({"user_id": range(200), "pick": pick, "salary": 1})
        table.to_csv(tmp_path / "users.csv", index=False)

    write("B")
    return write


def test_a_served_run_evaluates_the_features_that_passed_its_gate(tmp_path, users):
    served = write_study(tmp_path, policies={"p": "column:pick"}, feature_file="users.csv")
    ticket = hand_over(gate(served, 0))
    users("A")
    log = night(0, 200)
    result = finish(claim(served, ticket))
    assert result.policy().estimates["ips"].point == log.reward[log.action == "B"].sum() / 100
    for candidates, metrics in (["x=column:salary"], []), ([], ["salary"]):
        with pytest.raises(DataError, match="allow_columns"):
            requested(served, candidates, metrics, None)


def test_a_function_stays_the_same_candidate_when_users_change(tmp_path, users):
    (tmp_path / "rule.py").write_text("def pick(rows):\n    return rows['pick']\n")
    served = write_study(tmp_path, policies={"p": "python:rule.py:pick"}, feature_file="users.csv")
    run(served, 0)
    users(["A", "B"] * 100)
    run(served, 1)
    assert [len(series.points) for series in trend(served).series] == [2]
