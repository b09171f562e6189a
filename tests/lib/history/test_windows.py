import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope_lib import DataError, Study
from ope_lib.history.windows import Calendar


def calendar(**options):
    return Calendar.of(Study(**options))


def due(moment, **options):
    window = calendar(**options).due(datetime.fromisoformat(moment))
    return window.label(options.get("timezone", "UTC"))


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"schedule": "0 3 * * *"}, "2026-03-10"),
        ({"schedule": "0 3 * * *", "delay": "3h"}, "2026-03-10"),
        ({"schedule": "0 3 * * *", "delay": "4 hours"}, "2026-03-09"),
        ({"schedule": "0 3 * * 1-5", "delay": "2d"}, "2026-03-08"),
        ({"schedule": "0 3 * * *", "timezone": "America/New_York"}, "2026-03-09"),
        ({"schedule": "0 * * * *"}, "2026-03-11 02:00 to 03:00"),
        ({"schedule": "0 */6 * * *"}, "2026-03-10 18:00 to 00:00"),
        ({"schedule": "0 3 * * 3"}, "2026-03-02 to 2026-03-08"),
        ({"schedule": "0 3 11 * *"}, "2026-02-01 to 2026-02-28"),
        ({"schedule": "0 * * * *", "window": "day"}, "2026-03-10"),
    ],
)
def test_the_window_follows_from_the_scheduled_time(options, label):
    assert due("2026-03-11T03:00Z", **options) == label


def test_a_day_with_a_change_of_clocks_has_its_true_length():
    berlin = calendar(timezone="Europe/Berlin")
    assert berlin.holding(datetime(2026, 3, 29, 12)).seconds == 23 * 3600
    assert berlin.holding(datetime(2026, 10, 25, 12)).seconds == 25 * 3600


@given(
    st.sampled_from(["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
    st.sampled_from(["30m", "hour", "6h", "day", "week", "month"]),
    st.sampled_from([(3, 28), (4, 3), (9, 5), (10, 3), (10, 24), (12, 30)]),
)
def test_windows_tile_time(zone, window, day):
    start = datetime(2026, *day, tzinfo=UTC)
    tiles = calendar(timezone=zone, window=window)
    windows = list(tiles.between(start, start + timedelta(3)))
    assert windows[0].start <= start and windows[-1].end >= start + timedelta(3)
    assert [w.end for w in windows[:-1]] == [w.start for w in windows[1:]]
    assert [tiles.before(w.end) for w in windows] == windows


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"schedule": "nightly"}, "no cron expression"),
        ({"schedule": "0 0 3 * * *"}, "no cron expression"),
        ({"schedule": "0 3 LW * *"}, "no cron expression"),
        ({"schedule": "0 3 15W * *"}, "no cron expression"),
        ({"window": "7h"}, "does not divide a day"),
        ({"window": "0"}, "does not divide a day"),
        ({"delay": "6"}, "no length of time"),
    ],
)
def test_a_slip_is_named(options, words):
    with pytest.raises(DataError, match=words):
        calendar(**options)


@pytest.mark.parametrize(
    ("schedule", "days"), [("0 3 */2 * 1", 1), ("@daily", 1), ("@weekly", 7), ("0 3 L * *", 28)]
)
def test_a_schedule_is_read_as_prefect_runs_it(schedule, days):
    from prefect.server.schemas.schedules import CronSchedule

    runs = asyncio.run(CronSchedule(cron=schedule).get_dates(60, datetime(2026, 1, 1, tzinfo=UTC)))
    assert min(later - earlier for earlier, later in pairwise(runs)) == timedelta(days)
    assert calendar(schedule=schedule).length == timedelta(days)
