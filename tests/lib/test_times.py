from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from ope_lib import DataError
from ope_lib.log.table import PART_ROWS, Table
from ope_lib.log.times import time_format, to_times
from ope_lib.study import Study

MIDNIGHT = datetime(2026, 3, 13, tzinfo=UTC).timestamp()
HOUR = 3600


def hours(values, zone="UTC", **options):
    """Since the midnight, in UTC, that starts 13 March 2026."""
    frame = pd.DataFrame({"time": values})
    spelling = time_format(Table.from_frame(frame), "time", Study(**options))
    return pytest.approx((to_times(frame["time"], spelling, zone) - MIDNIGHT) / HOUR, nan_ok=True)


ABSOLUTE = [
    "2026-03-13T14:00:00Z",
    "2026-03-13T14:00:00.0000000Z",
    "2026-03-13 15:00:00+01",
    "2026-03-13T19:30+0530",
    "2026-03-13 14:00:00 UTC",
    "2026-03-13 06:00:00 -0800 PST",
    "20260313T140000Z",
    "Fri, 13 Mar 2026 14:00:00 GMT",
    "Fri Mar 13 2026 15:00:00 GMT+0100 (Central European Time)",
    "13/Mar/2026:14:00:00 +0000",
    *(f"{MIDNIGHT + 14 * HOUR:.0f}{zeros}" for zeros in ("", ".0", "000", "000000", "000000000")),
]
LOCAL = [
    "2026-03-13 15:00",
    " 2026-03-13T15:00:00,000 ",
    "2026/3/13 15:00:00",
    "13.03.2026 15:00",
    "13/03/26 15:00",
    "13-03-2026 15:00",
    "3/13/2026 3:00 PM",
    "3/13/2026 3:00:00 PM",
    "3/13/2026, 3:00:00\u202fPM",
    "March 13, 2026 3:00 pm",
    "13-Mar-26 15:00",
    "20260313150000",
    2026031315,
    46094.625,
    datetime(2026, 3, 13, 15),
]


@pytest.mark.parametrize("value", [*ABSOLUTE, *LOCAL, int(MIDNIGHT + 14 * HOUR) * 1000])
def test_spellings(value):
    assert hours([value, None], "Europe/Berlin") == [14, np.nan]


def test_spellings_may_be_mixed():
    for values in ([*ABSOLUTE, *LOCAL[:3]], [*ABSOLUTE[:10], *LOCAL[:6]]):
        assert hours(values, "Europe/Berlin") == [14] * len(values)


@pytest.mark.parametrize(
    "value", ["2026-03-13", "13-03-2026", "13-Mar-2026", 20260313, 20260313.0, date(2026, 3, 13)]
)
def test_dates(value):
    assert hours([value], "Europe/Berlin") == [-1]


@pytest.mark.parametrize(
    "value",
    [
        "",
        "now",
        "March",
        "March 2026",
        "15:00",
        "2026-02-30",
        "2026-13-03",
        "1e999",
        "2026-03-13 1:00 XYZ",
    ],
)
def test_what_is_no_time(value):
    assert hours(["2026-03-13", value]) == [0, np.nan]


def test_day_or_month_first():
    with pytest.raises(DataError, match=r"01/02/2026.*--time-format"):
        hours(["01/01/2026", "01/02/2026"])
    assert hours(["03/12/2026 1:00"], time_format="%m/%d/%Y") == [-23]
    assert hours(["12/03/2026"] * PART_ROWS + ["13/03/2026"]) == [-24] * PART_ROWS + [0]
    assert hours(["12.03.2026"]) == [-24]
    assert hours(["03/13/2026"], time_format="%d/%m/%Y") == [np.nan]
    with pytest.raises(DataError, match="Spell all dates one way"):
        hours(["13/03/2026", "03/13/2026"])


def test_the_users_format():
    assert hours(["2026-13-03", "2026-03-13"], time_format="%Y-%d-%m") == [0, np.nan]
    with pytest.raises(DataError, match="--time-format"):
        hours(["2026"], time_format="%Q")
    with pytest.raises(DataError, match="--time-format"):
        hours(["2026"], time_format="DD/MM/YYYY")


def test_hours_that_the_clocks_skip_or_repeat():
    local = pd.Series(["2026-03-29 02:30", "2026-10-25 02:30"])
    in_utc = pd.Series(["2026-03-29 01:30", "2026-10-25 00:30"])
    assert to_times(local, None, "Europe/Berlin").tolist() == to_times(in_utc, None, "UTC").tolist()
