"""Windows tile time in the study's zone, so that no row falls in two of them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from croniter import CroniterError, croniter
from pydantic import AwareDatetime, BaseModel

from ope_lib.arrays import Bools, Floats
from ope_lib.errors import DataError
from ope_lib.study import Study
from ope_lib.study.durations import duration

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
WEEK, MONTH = 7 * DAY, 28 * DAY  # as lengths, these stand for the calendar's weeks and months

_NAMED = {"hour": 60 * MINUTE, "day": DAY, "week": WEEK, "month": MONTH}
_NOT_IN_PREFECT = re.compile(r"(?i)\b(?:r|\d+w|w\d+)\b")  # at random; the nearest weekday


class Window(BaseModel, frozen=True):
    """From `start` up to, but without, `end`."""

    start: AwareDatetime
    end: AwareDatetime

    def overlaps(self, other: Window) -> bool:
        return self.start < other.end and other.start < self.end

    def holds(self, seconds: Floats) -> Bools:
        return (seconds >= self.start.timestamp()) & (seconds < self.end.timestamp())

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    def label(self, timezone: str) -> str:
        start, end = (moment.astimezone(ZoneInfo(timezone)) for moment in (self.start, self.end))
        if start.time() != time() or end.time() != time():
            until = f"{end:%H:%M}" if self.seconds < DAY.total_seconds() else f"{end:%F %H:%M}"
            if start.utcoffset() != end.utcoffset():  # the clocks change, and may repeat an hour
                return f"{start:%F %H:%M %Z} to {until} {end:%Z}"
            return f"{start:%F %H:%M} to {until}"
        last = end.date() - DAY
        return f"{start:%F}" if last == start.date() else f"{start:%F} to {last}"


def joined(windows: Iterable[Window]) -> list[Window]:
    """Of windows in order of time, with those that touch made one."""
    spans: list[Window] = []
    for window in windows:
        start = spans.pop().start if spans and spans[-1].end == window.start else window.start
        spans.append(Window(start=start, end=window.end))
    return spans


@dataclass(frozen=True)
class Calendar:
    """All times that it returns are in UTC, where an hour is an hour."""

    length: timedelta
    delay: timedelta
    zone: ZoneInfo

    @classmethod
    def of(cls, study: Study) -> Calendar:
        if study.relearn:
            _length_for(study.relearn)  # which refuses what is no cron expression
        suited = _length_for(study.schedule) if study.schedule else DAY
        length = _window_length(study.window) if study.window else suited
        delay = duration("delay", study.delay) + timedelta(seconds=study.horizon_seconds)
        return cls(length, delay, ZoneInfo(study.timezone))

    def utc(self, moment: datetime) -> datetime:
        return moment.replace(tzinfo=moment.tzinfo or self.zone).astimezone(UTC)

    def holding(self, moment: datetime) -> Window:
        moment = self.utc(moment)
        first = moment.astimezone(self.zone).date()
        if self.length == MONTH:
            first = first.replace(day=1)
            return self._days(first, (first + 31 * DAY).replace(day=1))
        if self.length == WEEK:
            first -= first.weekday() * DAY
            return self._days(first, first + WEEK)
        day = self._days(first, first + DAY)
        if self.length == DAY:
            return day
        start = day.start + (moment - day.start) // self.length * self.length
        return Window(start=start, end=min(start + self.length, day.end))

    def before(self, moment: datetime) -> Window:
        """The last window that has ended by then."""
        return self.holding(self.holding(moment).start - timedelta(microseconds=1))

    def due(self, moment: datetime) -> Window:
        """The last window whose rewards have arrived by then."""
        return self.before(self.utc(moment) - self.delay)

    def between(self, start: datetime, end: datetime) -> Iterator[Window]:
        """The windows that the range touches."""
        window = self.holding(start)
        while window.start < self.utc(end):
            yield window
            window = self.holding(window.end)

    def _days(self, first: date, after: date) -> Window:
        start, end = (self.utc(datetime.combine(day, time())) for day in (first, after))
        return Window(start=start, end=end)


def _length_for(schedule: str) -> timedelta:
    """The window that suits a schedule: as long as its shortest pause, or a part of that."""
    try:  # croniter is what Prefect reads it with
        cron = croniter(schedule, datetime(2026, 1, 1))
        runs = [cron.get_next(datetime) for _ in range(60)]
        pause = min(later - earlier for earlier, later in pairwise(runs))
    except CroniterError:
        pause = timedelta(0)
    if pause < MINUTE or len(schedule.split()) > 5 or _NOT_IN_PREFECT.search(schedule):
        raise DataError(
            f"The schedule {schedule!r} is no cron expression. Give minute, hour, day, month and "
            "weekday, as in '0 3 * * *' for 03:00 every day."
        )
    whole = [length for length in (DAY, WEEK, MONTH) if length <= pause]
    return whole[-1] if whole else math.gcd(pause // MINUTE, DAY // MINUTE) * MINUTE


def _window_length(text: str) -> timedelta:
    if named := _NAMED.get(text.strip().lower()):
        return named
    length = duration("window", text)
    if length != WEEK and (length < MINUTE or DAY % length):
        raise DataError(
            f"The window {text!r} does not divide a day. Use month, week, day, 6h or the like."
        )
    return length
