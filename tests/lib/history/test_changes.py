"""What may add up across windows, when candidates, rewards and options change under a study."""

import shutil

import pandas as pd
import pytest

from ope_lib import Study
from ope_lib.history.arrears import changed_before
from ope_lib.history.series import series_id
from ope_lib.history.served import Served
from tests.lib.history.test_format_1 import FIXTURE
from tests.nights import finish, gate, midnight, night, run, trend, write_night, write_study


@pytest.fixture
def folder(tmp_path):
    for day in range(4):
        write_night(tmp_path, night(day))
    return tmp_path


def days(served):
    return [int(point.label[-2:]) - 1 for each in trend(served).series for point in each.points]


def write_table(folder, nights, action="B"):
    ids = pd.concat([night(day)[["id"]] for day in nights])
    ids.assign(action=action).sample(frac=1, random_state=0).to_csv(folder / "b.csv", index=False)


def test_a_table_that_gains_new_rows_and_sheds_old_ones_is_the_same_policy(folder):
    served = write_study(folder, id="id", policies={"b": "file:b.csv"})
    for day in range(3):
        write_table(folder, range(max(0, day - 1), day + 1))
        run(served, day)
        write_night(folder, night(day).iloc[5:])  # the window that it is asked about has changed
    assert days(served) == [0, 1, 2]


@pytest.mark.parametrize("nights", [range(4), [2, 3]])
def test_a_replaced_table_starts_afresh(folder, nights):
    served = write_study(folder, id="id", policies={"b": "file:b.csv"})
    write_table(folder, [0, 1])
    run(served, 0, 1)
    write_table(folder, nights, "A")
    run(served, 2, 3)
    assert days(served) == [2, 3] and trend(served).series[0].verdict == "worse"


def test_one_changed_row_of_a_baseline_is_noticed(folder):
    policies = {"a": "always:A", "b": "file:b.csv"}
    served = write_study(folder, id="id", policies=policies, baseline="b")
    write_table(folder, [0, 1])
    run(served, 0)
    write_table(folder, [0, 1], ["A"] + ["B"] * 1199)
    run(served, 1)
    assert days(served) == [1]


def test_code_is_judged_by_its_answers_and_not_by_its_text(folder):
    code = f"pick = lambda rows: [open({str(folder / 'model')!r}).read()] * len(rows)"
    served = write_study(folder, policies={"b": "python:rule.py:pick"})
    for day, (comment, model) in enumerate([("", "B"), ("  # tidied", "B"), ("  # tidied", "A")]):
        assert days(served) == list(range(day))
        (folder / "rule.py").write_text(code + comment)
        (folder / "model").write_text(model)
        run(served, day)
    assert days(served) == [2]


def test_code_that_draws_at_random_is_judged_by_its_text(folder):
    code = "import random\npick = lambda rows: random.choices('AB', [1, {}], k=len(rows))"
    served = write_study(folder, policies={"b": "python:rule.py:pick"})
    (folder / "rule.py").write_text(code.format(2))
    run(served, 0, 1)
    assert days(served) == [0, 1]
    (folder / "rule.py").write_text(code.format(3))
    run(served, 2)
    assert days(served) == [2]


def test_a_column_that_turns_round_is_not_outvoted_by_its_past(tmp_path):
    served = write_study(tmp_path, policies={"b": "column:pick"})
    for day, pick in enumerate("BBBA"):
        write_night(tmp_path, night(day, 2000).assign(pick=pick))
        run(served, day)
    (series,) = trend(served).series
    assert series.points[-2].so_far.low > 0 and series.verdict == "unreliable"
    assert "2026-03-04 is clearly the opposite" in series.reasons[0]


def due(served, today):
    changed = changed_before(served, served.calendar.holding(midnight(today)))
    return [(window.start - midnight(0)).days for window in changed]


def test_late_rewards_make_a_window_due_again_and_it_counts_once(tmp_path):
    """There is no lift, but A's clicks of the last eight hours are missing on each night."""
    logs = [night(day, 4000, lift=0) for day in range(3)]
    served = write_study(tmp_path, id="id", reward_file="clicks.csv", missing_reward=0)
    for today, log in enumerate(logs):
        write_night(tmp_path, log.drop(columns="reward"))
        late = (log.action == "A") & (log.time.dt.hour >= 16)
        clicks = pd.concat([*logs[:today], log[~late]]).query("reward > 0")
        clicks[["id", "reward"]].to_csv(tmp_path / "clicks.csv", index=False)
        assert due(served, today) == [today - 1][:today]
        again = [gate(served, day) for day in due(served, today)]
        assert run(served, today).policy().verdict == "better"
        assert trend(served).series[0].verdict != "better" and due(served, today) == []
        list(map(finish, again))
    (series,) = trend(served).series
    assert series.verdict == "inconclusive" and [p.rows for p in series.points] == [4000] * 3
    pd.DataFrame({"id": logs[2].id, "reward": logs[2].reward}).to_csv(tmp_path / "clicks.csv")
    assert due(served, 3) == [2]  # the rewards of the others have expired


def test_only_a_change_in_what_the_study_reads_is_due(folder):
    served = write_study(folder)
    run(served, 0, 1, 2, 3)
    write_night(folder, night(0).iloc[300:])  # expiring
    (folder / "logs/date=2026-03-02/part.csv").unlink()
    write_night(folder, night(1).iloc[::-1].assign(exported="today"), "again.csv")
    write_night(folder, night(2).assign(reward=lambda log: log.reward.to_numpy()[::-1]))
    write_night(folder, night(3, seed=1).tail(1), "late.csv")
    assert due(served, 4) == [2, 3]


def test_a_change_in_a_list_of_eligible_actions_is_due(tmp_path):
    served = write_study(tmp_path, eligible="open")
    write_night(tmp_path, night(0).assign(open=[["A", "B"]] * 600), "part.parquet")
    run(served, 0)
    assert due(served, 1) == []
    write_night(tmp_path, night(0).assign(open=[["A", "B", "C"]] * 600), "part.parquet")
    assert due(served, 1) == [0]


def test_changes_are_followed_back_beyond_a_week(tmp_path):
    served = write_study(tmp_path)
    for day in (0, 9):
        write_night(tmp_path, night(day), "part.parquet")
        run(served, day)
    assert due(served, 10) == []
    for day in (0, 9):
        write_night(tmp_path, night(day, seed=1), "part.parquet")
    assert due(served, 10) == [0, 9]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"embedding": "kind"}),
        ({}, {"kernel": "cosine"}),
        ({}, {"log": "other"}),
        ({"query": "SELECT * FROM t WHERE a = 'x'"}, {"query": "SELECT * FROM t WHERE a = 'y'"}),
        ({"propensity": "estimate"}, {"propensity": "estimate", "features": "age"}),
    ],
)
def test_an_option_that_changes_the_estimate_parts_the_series(tmp_path, one, other):
    assert len({series_id(write_study(tmp_path, **o), "b", "reward") for o in (one, other)}) == 2


def test_a_future_option_parts_the_series(tmp_path, monkeypatch):
    class Later(Study):
        patience: float = 1

    monkeypatch.setattr("ope_lib.history.series.Study", Later)
    served = write_study(tmp_path)
    later = [
        Served(Later(**dict(served.study), patience=d), served.path, None, None) for d in (1, 0.9)
    ]
    assert [
        series_id(each, "b", "reward") == series_id(served, "b", "reward") for each in later
    ] == [
        True,
        False,
    ]


def test_format_1_windows_are_parted_by_such_an_option_too(tmp_path):
    path = shutil.copytree(FIXTURE, tmp_path / "kept") / "shop.yaml"
    path.write_text(path.read_text() + "kernel: cosine")
    assert trend(Served.load(path)).series == []
