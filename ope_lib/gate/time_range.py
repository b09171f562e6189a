"""When the log's decisions were made."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from ope_lib.errors import DataError
from ope_lib.gate.profile import LogProfile
from ope_lib.result_fields import TimeRange
from ope_lib.study import Study

EPOCH = datetime.fromtimestamp(0, UTC)


def time_range(profile: LogProfile, study: Study) -> TimeRange | None:
    if not profile.days:
        return None
    usual, zone = profile.usual_time, study.timezone
    try:
        first, last = (
            (EPOCH + timedelta(seconds=int(time))).astimezone(ZoneInfo(zone)).isoformat()
            for time in (usual.low, usual.high)
        )
    except OverflowError:
        raise DataError(
            f"Column {study.time!r} has times outside the years 1 to 9999 in {zone}. Check that "
            "--time names the right column, and give each row the time of its decision."
        ) from None
    strays = sum(n for n, day in profile.days.values() if not usual.low <= day.low <= usual.high)
    return TimeRange(first=first, last=last, zone=zone, strays=strays)
