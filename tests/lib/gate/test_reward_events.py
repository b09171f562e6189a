"""Rewards as events, summed within a horizon."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError, GateError
from ope_lib.history.arrears import changed_before
from ope_lib.history.visits import Visit
from tests.nights import gate, midnight, night, run, write_night, write_study

YOUNG = "younger than the horizon"
LOG = pd.DataFrame(
    {
        "id": ["a", "b", "c", "d", "e"],
        "time": [f"2026-03-{day:02} 12:00" for day in (1, 2, 3, 4, 9)],
        "action": ["A", "B", "A", "B", "A"],
        "propensity": 0.5,
    }
)
EVENTS = pd.DataFrame(
    [
        ("a", "2026-03-01 12:00", 1),
        ("a", "2026-03-08 12:00", 2),
        ("a", "2026-03-08 12:01", 4),
        ("b", "2026-03-05 00:00", 8),
        ("d", "2026-03-05 00:00", 16),
        ("e", "2026-03-11 12:00", 32),
    ],
    columns=["id", "paid_at", "reward"],
)
STUDY = {"policies": {"a": "always:A"}, "id": "id", "time": "time", "horizon": "7d"}


def evaluate(events=EVENTS, log=LOG, **options):
    return ope_lib.evaluate(log, reward_file=events, **STUDY | options)


def mean(*given, **options):
    return next(iter(evaluate(*given, **options).metrics.values())).baseline.point


def spoil(column, value, row=3):
    return EVENTS.assign(**{column: EVENTS[column].astype(object).mask(EVENTS.index == row, value)})


@pytest.mark.parametrize("cells", [8_000_000, 1])
def test_events_within_the_horizon_are_summed(monkeypatch, cells):
    monkeypatch.setattr("ope_lib.log.groups.MEMORY_CELLS", cells)
    result = evaluate()
    assert result.metrics["reward"].baseline.point == (3 + 8 + 0 + 16) / 4
    assert result.policy().estimates["ips"].point == 3 / 0.5 / 4
    assert (result.rows.used, result.rows.left_out) == (4, {YOUNG: 1})
    assert result.notes[0].startswith(
        "Of 6 events, 4 came within 7d of a decision by 'paid_at' and were summed, 1 came later, "
        "and 1 had no"
    )


def test_the_horizon_and_the_end_are_the_users_to_state():
    assert mean(horizon=timedelta(days=1)) == (1 + 16) / 5
    assert mean(horizon="1w", as_of="2026-03-09 12:00") == (3 + 8) / 2
    assert mean(as_of="2026-04-01") == (3 + 8 + 16 + 32) / 5
    assert mean(EVENTS[3:], horizon="1h") == 0


def test_a_window_picks_decisions_and_not_events():
    result = evaluate(spoil("paid_at", "never", row=0), start="2026-03-02", end="2026-03-10")
    assert result.metrics["reward"].baseline.point == (8 + 16) / 3
    assert result.rows.left_out == {"outside the window": 1, YOUNG: 1}
    with pytest.raises(GateError, match="is empty"):
        evaluate(start="2027-01-01")


def test_events_are_counted_where_there_is_no_amount():
    assert mean(reward="events") == mean(EVENTS[["id", "paid_at"]], reward="clicks") == 1
    with pytest.raises(DataError, match="Did you mean 'reward'"):
        evaluate(reward="rewards")


def test_a_metric_reads_each_decisions_sums():
    assert mean(metrics={"converted": "events > 0"}) == 3 / 4
    assert mean(metrics={"order": "sum(reward) / sum(events)"}) == pytest.approx(27 / 4)


def test_only_the_user_says_what_an_empty_amount_is():
    with pytest.raises(GateError, match="--missing-reward 0"):
        evaluate(spoil("reward", None, row=0))
    assert mean(spoil("reward", None, row=0), missing_reward=-1) == (2 + 8 - 1 + 16) / 4
    with pytest.raises(GateError, match=r"row 0 has .lots"):
        evaluate(spoil("reward", "lots", row=0), missing_reward=0)


def test_each_file_keeps_its_own_zone_and_format():
    utc = pd.to_datetime(EVENTS.paid_at).dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC")
    log = LOG.assign(time=pd.to_datetime(LOG.time).dt.strftime("%y%m%d %H"))
    for times in utc, utc.astype(str), utc.map(pd.Timestamp.timestamp):
        events = EVENTS.assign(paid_at=times)
        assert mean(events, log, timezone="Asia/Tokyo", time_format="%y%m%d %H") == 27 / 4


def test_a_slate_is_kept_or_left_out_whole():
    log = LOG.assign(page=[1, 1, 2, 2, 2], slot=[1, 2, 1, 2, 3])
    slates = {"slate": "page", "position": "slot"}
    assert mean(EVENTS, log, **slates) == (3 + 8 + 16) / 2  # e's comes 8 days after its slate
    assert evaluate(EVENTS, log, as_of="2026-03-09", **slates).rows.left_out == {YOUNG: 3}


@pytest.mark.parametrize(
    ("events", "options", "cause"),
    [
        (spoil("paid_at", "2026-03-02 11:59"), {}, "must follow their decisions.*row 3"),
        (spoil("paid_at", "soon"), {}, "must have a time.*row 3"),
        (pd.concat([EVENTS, EVENTS[3:4]], ignore_index=True), {}, "each other.*row 6"),
        (spoil("id", "B"), {}, "spell ids differently"),
        (EVENTS, {"horizon": "30d"}, "up to 2026-03-11 12:00 UTC, so no decision has had"),
        (EVENTS.assign(time="2026-03-01"), {}, "'paid_at', 'time'.*--reward-time"),
        (EVENTS.assign(paid_at="?"), {}, "holds no times"),
        (EVENTS, {"horizon": 7}, "no length of time"),
        (EVENTS, {"horizon": "0d"}, "longer than 0"),
        (EVENTS, {"time": None}, "--time"),
        (EVENTS.assign(items=2), {"metrics": {"m": "reward * items"}}, "column by column"),
        (EVENTS.assign(kind="sale"), {"metrics": {"m": "kind == 'sale'"}}, "only its numbers"),
        (None, {}, "no meaning without 'reward_file'"),
    ],
)
def test_faults_are_refused_even_where_rows_may_be_dropped(events, options, cause):
    with pytest.raises(DataError, match=f"(?s){cause}"):
        evaluate(events, drop_invalid=True, **options)


def test_equal_events_count_if_their_ids_differ():
    assert mean(pd.concat([EVENTS, EVENTS]).assign(order=np.arange(12) + 2**60)) == 27 / 2


def slow_and_fast(seed, rows=4000):
    """Both actions convert 30% over two weeks of log: A within hours, and B within six days."""
    random, start = np.random.default_rng(seed), pd.Timestamp("2026-03-01")
    day, slow = random.uniform(0, 14, rows), random.random(rows) < 0.5
    paid = day + np.where(slow, random.uniform(2, 6, rows), random.uniform(0, 0.2, rows))
    log = pd.DataFrame({"id": range(rows), "time": start + pd.to_timedelta(day, "D")})
    events = log.assign(time=start + pd.to_timedelta(paid, "D"), reward=1)
    events = events[(random.random(rows) < 0.3) & (paid < 14)]
    return events, log.assign(action=np.where(slow, "B", "A"), propensity=0.5)


def test_a_slow_action_is_no_worse_for_it():
    slow = {"policies": {"slow": "always:B"}}
    logs = [slow_and_fast(seed) for seed in range(6)]
    lifts = [evaluate(*each, **slow).policy().lift for each in logs]
    assert sum(lift.low < 0 < lift.high for lift in lifts) >= 5
    assert abs(np.mean([lift.point for lift in lifts])) < 0.012
    assert evaluate(*logs[0], **slow, horizon=None, missing_reward=0).policy().verdict == "worse"


def test_a_stray_time_does_not_move_the_end():
    events, log = slow_and_fast(0)
    stray = pd.concat([events, events[:1].assign(time=pd.Timestamp("2099-01-01"))])
    assert evaluate(stray, log).metrics == evaluate(events, log).metrics


@pytest.mark.parametrize("first", ["2026-03-10", "2026-03-06", "2026-03-03"])
def test_events_that_have_expired_are_missed(first):
    events, log = slow_and_fast(0)
    with pytest.raises(GateError, match=rf"begins at {first}.*seem to be lost"):
        evaluate(events[events.time > first], log)


def test_so_are_those_of_a_week_in_the_middle():
    events, log = slow_and_fast(0)
    with pytest.raises(GateError, match=r"has none from 2026-03-0[34].* to 2026-03-10"):
        evaluate(events[~events.time.between("2026-03-04", "2026-03-10")], log)


def test_what_leaves_the_horizon_in_doubt_is_refused():
    events, log = slow_and_fast(0)
    events = events[["id", "time", "reward"]]
    with pytest.raises(GateError, match="dates alone"):
        evaluate(events, log.assign(time=log.time.dt.strftime("%F")), horizon="1d")
    with pytest.raises(DataError, match="months or minutes"):
        evaluate(events, log, horizon="1M")
    with pytest.raises(DataError, match="--reward-time"):
        evaluate(events.assign(purchased=events.time.dt.strftime("%F %T")), log)


def test_events_that_wait_for_the_shop_to_open_are_not():
    events, log = slow_and_fast(0)
    opening = events.time.dt.floor("D") + pd.Timedelta(hours=12)
    assert evaluate(events.assign(time=events.time.clip(lower=opening)), log).rows.used > 0


def test_a_served_window_waits_for_its_horizon_and_sees_late_events(tmp_path):
    logs = pd.concat([night(day, 200) for day in range(4)])
    write_night(tmp_path, logs.drop(columns="reward"))
    events = logs.loc[logs.reward > 0, ["id", "time"]]
    events["time"] += pd.Timedelta(hours=20)
    served = write_study(tmp_path, id="id", reward_file="paid.csv", horizon="2d", delay="1h")

    def due_again(*frames):
        pd.concat(frames).to_csv(tmp_path / "paid.csv", index=False)
        return changed_before(served, served.calendar.holding(midnight(1)))

    assert served.calendar.due(midnight(3) + timedelta(hours=1)).start == midnight(0)
    assert served.calendar.due(midnight(3)).start == midnight(-1)
    assert Visit.of(served, served.study, served.calendar.before(datetime.now(UTC))).trial
    due_again(events[events.time < "2026-03-03 12:00"])
    with pytest.raises(GateError, match="of the window's decisions have not had the horizon"):
        gate(served, 0)
    due_again(events)
    assert run(served, 0).metrics["reward"].baseline.point == logs.reward[:200].mean()
    assert not due_again(events[::-1])
    assert not due_again(events, events[:1].assign(time=pd.Timestamp("2026-03-04")))
    late = events[:1].assign(time=pd.Timestamp("2026-03-02 12:00"))
    assert [window.start for window in due_again(events, late)] == [midnight(0)]
    assert not due_again(events[events.time > "2026-03-02"])  # expiring
