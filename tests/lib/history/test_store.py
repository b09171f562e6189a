import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from ope_lib import DataError, GateError
from ope_lib.history import arrears, snapshot
from ope_lib.history.admission import EmptyWindow, claim, hand_over, ticketed
from ope_lib.history.arrears import missed_before, refused_before, untold
from ope_lib.history.requests import requested
from ope_lib.history.served import Served
from ope_lib.history.visits import Visit, due_window
from ope_lib.history.windows import Window
from tests.nights import finish, gate, midnight, night, run, trend, write_night, write_study


@pytest.fixture
def shop(tmp_path):
    for day in range(8):
        write_night(tmp_path, night(day))
    return write_study(tmp_path, id="id")


def counted(served):
    return [(point.label, point.rows) for point in trend(served).series[0].points]


def test_only_the_partitions_near_a_window_are_read(shop, tmp_path):
    (tmp_path / "logs/date=2026-03-07/part.csv").write_bytes(b"PAR1 cut short")
    assert run(shop, 1).rows.used == 600


def test_running_a_window_again_replaces_its_result_and_keeps_the_old(shop, tmp_path):
    run(shop, 0, 1)
    write_night(tmp_path, night(0, rows=700))
    run(shop, 0)
    assert counted(shop) == [("2026-03-01", 700), ("2026-03-02", 600)]
    assert len(shop.store.records()) == 3


def test_a_late_evaluation_of_older_data_does_not_replace_newer(shop, tmp_path):
    slow = gate(shop, 0)
    write_night(tmp_path, night(0, rows=700))
    run(shop, 0)
    finish(slow)
    assert counted(shop) == [("2026-03-01", 700)]


def test_a_longer_window_replaces_those_that_it_overlaps(shop, tmp_path):
    run(shop, 0, 1, 2)
    weekly = write_study(tmp_path, id="id", window="week")
    run(weekly, 3)
    assert counted(weekly) == [("2026-03-01", 600), ("2026-03-02 to 2026-03-08", 4200)]


def test_an_empty_window_is_reported_and_erases_no_result(shop, tmp_path):
    run(shop, 0)
    (tmp_path / "logs/date=2026-03-01/part.csv").unlink()
    for day in (0, 20):
        with pytest.raises(EmptyWindow):
            gate(shop, day)
    assert [each.status for each in trend(shop).runs] == ["evaluated", "empty"]


def test_a_due_window_bad_rows_is_not_empty(tmp_path):
    write_night(tmp_path, night(0).assign(propensity=7))
    with pytest.raises(GateError) as failure:
        gate(write_study(tmp_path, drop_invalid=True), 0)
    assert not isinstance(failure.value, EmptyWindow)


def test_a_window_that_now_fails_no_longer_counts(shop, tmp_path):
    run(shop, 0, 1)
    write_night(tmp_path, night(0).assign(propensity=7))
    with pytest.raises(GateError):
        gate(shop, 0)
    assert counted(shop) == [("2026-03-02", 600)]


def test_trials_stay_out_of_the_history(shop):
    run(shop, 0)
    before = trend(shop)
    run(shop, 0, study=requested(shop, ["b=always:A"], [], None))
    run(shop, 0, study=shop.study.but(reward="age"))
    run(shop, 0, study=requested(shop, [], [], "linear"))
    result = run(shop, Window(start=midnight(0), end=midnight(3)))
    assert trend(shop) == before
    assert result.rows.used == 1800 and "no part of the study's history" in result.notes[-1]
    assert len(shop.store.trials.records()) == 4


def test_the_forms_own_defaults_are_no_trial(shop):
    run(shop, 0, study=requested(shop, ["b"], ["reward"], "auto"))
    assert counted(shop) == [("2026-03-01", 600)]


def test_a_window_that_is_still_open_is_a_trial(shop):
    assert Visit.of(shop, shop.study, shop.calendar.holding(datetime.now(UTC) + timedelta(1))).trial
    assert due_window(shop, datetime(2999, 1, 1, tzinfo=UTC)).end < (
        datetime.now(UTC) + timedelta(minutes=1)
    )


def repeat_ids(folder):
    log = night(1)
    log.loc[:9, "id"] = night(0).id[:10]
    write_night(folder, log)


def test_an_id_that_another_window_has_fails_the_gate(shop, tmp_path):
    repeat_ids(tmp_path)
    run(shop, 0)
    with pytest.raises(GateError, match=r"10 ids that another window has.*line 2"):
        gate(shop, 1)


@pytest.mark.parametrize("order", [(0, 1, 0, 1), (1, 0, 1)])
def test_a_dropped_repeat_counts_once_in_any_order(shop, tmp_path, order):
    repeat_ids(tmp_path)
    lenient = write_study(tmp_path, id="id", drop_invalid=True)
    run(lenient, *order)
    assert sum(rows for _, rows in counted(lenient)) == 1190


def test_two_gates_at_once_do_not_both_take_an_id(shop, tmp_path):
    repeat_ids(tmp_path)
    lenient = write_study(tmp_path, id="id", drop_invalid=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda day: run(lenient, day), [0, 1]))
    assert sum(rows for _, rows in counted(lenient)) == 1190


@pytest.mark.parametrize(
    "change",
    [
        {"version": "2"},
        {"version": {"b": "2"}},
        {"policies": {"b": "always:A"}},
        {"policies": {"b": "always:B", "a": "always:A"}, "baseline": "a"},
        {"estimator": "ips"},
    ],
)
def test_a_changed_candidate_starts_afresh(shop, tmp_path, change):
    run(shop, 0)
    changed = write_study(tmp_path, **change)
    assert trend(changed).series == []
    run(changed, 1)
    assert counted(changed) == [("2026-03-02", 600)]


def test_adding_a_candidate_or_changing_the_model_keeps_the_history(shop, tmp_path):
    run(shop, 0)
    policies = {"b": "always:B", "even": "uniform"}
    more = write_study(tmp_path, policies=policies, version={"even": "3"}, reward_model="linear")
    run(more, 1)
    assert [len(series.points) for series in trend(more).series] == [2, 1]


def test_moving_the_study_keeps_the_history(tmp_path):
    write_night(tmp_path / "here", night(0))
    night(0)[["id"]].assign(action="B").to_csv(tmp_path / "here/b.csv", index=False)
    run(write_study(tmp_path / "here", id="id", policies={"b": "file:b.csv"}), 0)
    (tmp_path / "here").rename(tmp_path / "there")
    assert counted(Served.load(tmp_path / "there/shop.yaml")) == [("2026-03-01", 600)]


def test_a_study_without_times_accumulates_nothing(shop, tmp_path):
    timeless = write_study(tmp_path, time=None, window=None, schedule="0 3 * * *")
    assert due_window(timeless, datetime.now(UTC)) is None
    result = run(timeless, None, None)
    (series,) = trend(timeless).series
    assert (series.method, len(series.points)) == ("latest", 2)
    assert series.lift == result.metrics["reward"].policies["b"].lift


def test_missed_windows_are_those_since_the_history_began(shop):
    latest = shop.calendar.holding(midnight(6))
    assert missed_before(shop, latest) == []
    run(shop, 1, 3)
    gate(shop, 4)  # its evaluation is on its way
    abandoned = gate(shop, 5).record
    (shop.store.folder(abandoned) / "record.json").write_text(
        abandoned.model_copy(update={"gated": midnight(6)}).model_dump_json()
    )
    assert [window.start for window in missed_before(shop, latest)] == [midnight(2), midnight(5)]


def test_the_ticket_claims_exactly_the_data_that_passed(shop, tmp_path):
    expected = run(shop, 0)
    ticket = hand_over(gate(shop, 0))
    write_night(tmp_path, night(0, seed=1).assign(propensity=7))
    write_night(tmp_path, night(0, seed=2), "late.csv")
    assert finish(claim(shop, ticket)).metrics == expected.metrics


def test_parquet_that_changes_after_the_gate_is_evaluated_as_it_was(tmp_path, monkeypatch):
    path = write_night(tmp_path, night(0), "part.parquet")
    served = write_study(tmp_path)
    expected, copied = run(served, 0), hand_over(gate(served, 0))
    monkeypatch.setattr(snapshot, "MOST_COPIED", 0)
    monkeypatch.setattr("ope_lib.log.formats.parquet._SMALL_ROWS", 0)  # or reading copies it
    too_large = hand_over(gate(served, 0))
    pd.read_parquet(path).assign(propensity=7.0).to_parquet(path)
    assert finish(claim(served, copied)).metrics == expected.metrics
    with pytest.raises(DataError, match="changed"):
        finish(claim(served, too_large))


@pytest.mark.parametrize("name", ["part.csv", "part.parquet"])
def test_other_windows_may_have_other_columns(tmp_path, name):
    write_night(tmp_path, night(0).assign(old=1), name)
    write_night(tmp_path, night(1).assign(pick="B"), name)
    (tmp_path / "rule.py").write_text("pick = lambda rows: rows.pick")
    result = run(write_study(tmp_path, policies={"b": "python:rule.py:pick"}), 1)
    assert (result.rows.used, result.rows.left_out) == (600, {"outside the window": 600})


def test_an_unreadable_time_fails_its_own_window_only(tmp_path):
    log = pd.concat([night(day) for day in (0, 1, 12)], ignore_index=True)
    log["time"] = log["time"].dt.strftime("%d/%m/%Y %H:%M").mask(log.index == 5)
    log.to_csv(tmp_path / "log.csv", index=False)
    served = write_study(tmp_path, log="log.csv")
    with pytest.raises(GateError, match="line 7"):
        gate(served, 0)
    assert run(served, 1).rows.used == 600


def test_windows_that_were_refused_get_another_chance(shop, tmp_path):
    write_night(tmp_path, night(1).assign(propensity=7))
    (tmp_path / "logs/date=2026-03-03/part.csv").unlink()
    run(shop, 0)
    for day in (1, 2):
        with pytest.raises(GateError):
            gate(shop, day)
    for today, days in [(5, [1, 2]), (9, [2])]:
        refused = refused_before(shop, shop.calendar.holding(midnight(today)))
        assert [window.start for window in refused] == [midnight(day) for day in days]


def test_a_mended_window_whose_evaluation_died_is_caught_up(shop, tmp_path, monkeypatch):
    write_night(tmp_path, night(1).assign(propensity=7))
    with pytest.raises(GateError):
        gate(shop, 1)
    write_night(tmp_path, night(1))
    abandoned = gate(shop, 1)
    monkeypatch.setattr(arrears, "PATIENCE", timedelta(0))
    assert missed_before(shop, shop.calendar.holding(midnight(2))) == [abandoned.visit.window]


def test_a_window_that_awaits_its_evaluation_shows(shop):
    admitted = gate(shop, 0)
    assert [each.label for each in trend(shop).waiting] == ["2026-03-01"]
    finish(admitted)
    assert trend(shop).waiting == []


def test_an_even_choice_does_not_add_up_over_windows_with_other_actions(shop, tmp_path):
    write_night(tmp_path, night(0).replace({"action": {"A": "C"}}))
    even = write_study(tmp_path, policies={"even": "uniform"})
    run(even, 0, 1, 2)
    (series,) = trend(even).series
    assert series.verdict == "unreliable" and "lacks 'C'" in series.reasons[0]


def test_a_ticket_cannot_name_a_path(shop, tmp_path):
    admitted = gate(shop, 0)
    ticket = hand_over(admitted)
    for text in (f"../waiting/{ticket}", str(admitted.gated.scratch), "0" * 16):
        assert claim(shop, text) is None
        with pytest.raises(DataError, match="no such ticket"):
            ticketed(shop, text)
    assert ticketed(shop, ticket) == admitted.visit.window


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="modes are POSIX")
def test_data_in_a_folder_that_others_may_write_is_not_claimed(shop):
    admitted = gate(shop, 0)
    ticket = hand_over(admitted)
    admitted.gated.scratch.parent.chmod(0o777)
    with pytest.raises(DataError, match="yours alone"):
        claim(shop, ticket)


def test_a_change_of_verdict_is_told_once_and_only_counts_as_told_on_success(shop):
    run(shop, 0)
    waiting = gate(shop, 1)
    with untold(shop) as (_, changes):
        assert changes == []
    finish(waiting)
    with pytest.raises(OSError), untold(shop):
        raise OSError
    with untold(shop) as (_, changes):
        assert [(series.verdict, before) for series, before in changes] == [("better", None)]
    run(shop, 2)
    with untold(shop) as (_, changes):
        assert changes == []


def test_a_record_of_a_later_format_or_a_damaged_one_is_named(shop):
    run(shop, 0)
    (path,) = shop.store.root.rglob("record.json")
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(DataError, match="Upgrade ope"):
        trend(shop)
    path.write_text("{")
    with pytest.raises(DataError, match="cannot be read"):
        trend(shop)
