"""When the log's decisions were made."""

from __future__ import annotations

import pandas as pd

from ope_lib.gate.profile import LogProfile
from ope_lib.result_fields import TimeRange


def time_range(profile: LogProfile, zone: str) -> TimeRange | None:
    if not profile.days:
        return None
    usual = profile.usual_time
    first, last = (
        pd.Timestamp(int(time), unit="s", tz=zone).isoformat() for time in (usual.low, usual.high)
    )
    strays = sum(n for n, day in profile.days.values() if not usual.low <= day.low <= usual.high)
    return TimeRange(first=first, last=last, zone=zone, strays=strays)
