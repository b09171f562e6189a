"""Which windows a run must visit, and whether what it finds there joins the history."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, date, datetime, time

from ope_lib.errors import DataError
from ope_lib.history.served import Served
from ope_lib.history.store import Store
from ope_lib.history.windows import DAY, MINUTE, Window
from ope_lib.study import Study

MOST_BACKFILLED = 10_000


@dataclass(frozen=True)
class Visit:
    served: Served
    study: Study  # as this run has it, with its start and end
    window: Window | None  # None for the whole log
    trial: str | None = None  # why it stays out of the history

    @classmethod
    def of(cls, served: Served, study: Study, window: Window | None) -> Visit:
        calendar, trial = served.calendar, None
        if study.model_dump() != served.study.model_dump():
            trial = "its candidates, metrics or model are not the study's"
        elif window and window != calendar.holding(window.start):
            trial = "its range is not one of the study's windows"
        elif window and window.end > calendar.due(_soon()).end:
            trial = "its window's rewards may still be arriving"
        if window:
            start, end = (moment.astimezone(calendar.zone) for moment in (window.start, window.end))
            study = study.but(start=start, end=end)
        return cls(served, study, window, trial)

    @property
    def store(self) -> Store:
        return self.served.store.trials if self.trial else self.served.store

    @property
    def accumulates(self) -> bool:
        return self.window is not None and self.trial is None

    @property
    def label(self) -> str:
        return self.window.label(self.study.timezone) if self.window else "whole log"


def asked_window(
    served: Served, start: object, end: object, first_day: date | None, last_day: date | None
) -> Window | None:
    """Days, or times, in the study's zone. One end alone stands for the window there."""
    calendar, times = served.calendar, Study.build(start=start or None, end=end or None)
    if days := [datetime.combine(day, time()) for day in (first_day, last_day) if day]:
        if start or end:
            raise DataError("Give days or times, not both. Clear `start` and `end`, under JSON.")
        _check_range(served, days[0], days[-1])
        if len(days) == 1 and calendar.length > DAY:
            return calendar.holding(days[0])
        return Window(start=calendar.utc(days[0]), end=calendar.utc(days[-1] + DAY))
    if start or end:
        _check_range(served, times.start, times.end)
    if times.start and times.end and calendar.utc(times.start) < calendar.utc(times.end):
        return Window(start=calendar.utc(times.start), end=calendar.utc(times.end))
    if times.start:
        return calendar.holding(times.start)
    return calendar.before(times.end) if times.end else None


def due_window(served: Served, scheduled: datetime) -> Window | None:
    return served.calendar.due(min(scheduled, _soon())) if served.windowed else None


def backfill_windows(served: Served, start: datetime, end: datetime | None) -> list[Window]:
    """Those that the range touches and whose rewards have arrived."""
    _check_range(served, start, end)
    calendar = served.calendar
    last = calendar.due(_soon()).end
    end = min(max(calendar.utc(end), calendar.holding(start).end), last) if end else last
    if (end - calendar.utc(start)) / calendar.length > MOST_BACKFILLED:
        raise DataError(f"The range has more than {MOST_BACKFILLED:,} windows. Check its start.")
    if not (windows := list(calendar.between(start, end))):
        raise DataError(f"No window from {start} on is complete yet. Start earlier.")
    return windows


def _check_range(served: Served, start: datetime | None, end: datetime | None) -> None:
    if served.study.time is None:
        raise DataError("The study has no `time` column, so it has no windows. Name one.")
    if any(moment and not 1900 < moment.year < 3000 for moment in (start, end)):
        raise DataError(f"The range from {start} to {end} lies too far off. Check its years.")
    if start and end and served.calendar.utc(start) > served.calendar.utc(end):
        raise DataError(f"The range from {start} to {end} is empty: it runs backward. Swap them.")


def _soon() -> datetime:
    """Prefect may start a run some seconds early."""
    return datetime.now(UTC) + MINUTE / 4
