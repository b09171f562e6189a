"""Hive partitions, which are folders named `key=value`, and what a study's window leaves unread."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from ope_lib.errors import DataError
from ope_lib.log.table import Table, fold
from ope_lib.log.times import time_format, to_times
from ope_lib.study import Study

# Only these are taken for the time of the decision; signup_date or load_date may be any other.
_DATE_KEYS = ("date", "dt", "ds", "day", "event_date", "log_date", "month")
_DATE = re.compile(r"((?:19|20)\d\d)(?:-?(\d\d)(?:-?(\d\d)(?:\D.*)?)?)?")
_DATE_IN_PATH = re.compile(r"(?<![^\W_])20\d\d-?\d\d-?\d\d(?![^\W_])")
_EARLIEST_ZONE, _LATEST_ZONE = timedelta(hours=14), timedelta(hours=12)


def partition_keys(path: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in path.split("?")[0].split("/")[:-1] if "=" in folder]
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


@dataclass(frozen=True)
class Filing:
    """Where a file's name and folders put it. That may be by load date, and so proves nothing."""

    long_before: bool  # the window, in whatever zone the partition was cut
    long_after: bool
    later: bool  # starts no earlier than the window's end, so it may still be being written

    @classmethod
    def of(cls, keys: Mapping[str, str | None], path: str, study: Study) -> Filing:
        start, end = study.seconds
        span = _span(
            {fold(key): value or "" for key, value in keys.items()}, fold(study.time or "")
        )
        dates = _DATE_IN_PATH.findall(path)
        named = span or (_span({"date": dates[-1]}, "date") if dates else None)
        local = named and named[0].replace(tzinfo=ZoneInfo(study.timezone))
        return cls(
            span is not None and (span[1] + _LATEST_ZONE).timestamp() <= start,
            span is not None and (span[0] - _EARLIEST_ZONE).timestamp() >= end,
            local is not None and local.timestamp() >= end,
        )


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


def has_rows_in_window(table: Table, study: Study) -> bool:
    column = table.find(study.time or table.defaults.get("time", ""))
    if column is None:
        return False
    try:
        spelling = time_format(table, column, study)
    except DataError:  # the other files may settle it
        return True
    start, end = study.seconds
    times = (to_times(b.frame[column], spelling, study.timezone) for b in table.batches([column]))
    return any(((start <= time) & (time < end)).any() for time in times)
