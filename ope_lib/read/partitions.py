"""Hive partitions: folders named `key=value`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from ope_lib.data.table import fold
from ope_lib.study import Study

# Only these are taken for the time of the decision; signup_date or load_date may be any other.
_DATE_KEYS = ("date", "dt", "ds", "day", "event_date", "log_date", "month")
_DATE = re.compile(r"((?:19|20)\d\d)(?:-?(\d\d)(?:-?(\d\d)(?:\D.*)?)?)?")
_EARLIEST_ZONE, _LATEST_ZONE = timedelta(hours=14), timedelta(hours=12)


def partition_keys(path: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in path.split("?")[0].split("/")[:-1] if "=" in folder]
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def may_hold_window(keys: Mapping[str, str | None], study: Study) -> bool:
    """Whether a partition can have rows of the study's window, in whatever zone it was cut."""
    span = _span({fold(key): value or "" for key, value in keys.items()}, fold(study.time or ""))
    if span is None:
        return True
    start, end = (
        time and time.replace(tzinfo=time.tzinfo or ZoneInfo(study.timezone))
        for time in (study.start, study.end)
    )
    too_early = start is not None and span[1] + _LATEST_ZONE <= start
    too_late = end is not None and span[0] - _EARLIEST_ZONE >= end
    return not (too_early or too_late)


def _span(keys: dict[str, str], time_column: str) -> tuple[datetime, datetime] | None:
    if "year" in keys:
        fields = [keys.get(name, "") for name in ("year", "month", "day")]
    else:
        dates = (_DATE.fullmatch(keys.get(name, "")) for name in (time_column, *_DATE_KEYS))
        fields = next((list(date.groups("")) for date in dates if date), ["", "", ""])
    year, month, day = fields
    if len(year) != 4:
        return None
    try:
        first = datetime(int(year), int(month or 1), int((month and day) or 1), tzinfo=UTC)
        if not month:
            return first, first.replace(year=first.year + 1)
        if not day:
            return first, (first + timedelta(days=31)).replace(day=1)
        return first, first + timedelta(days=1)
    except (ValueError, OverflowError):
        return None
