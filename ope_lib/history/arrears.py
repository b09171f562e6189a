"""What earlier runs left undone: windows to go back to, in order of time, and verdicts to tell."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from ope_lib.files import write_atomically
from ope_lib.history.inputs import inputs_of
from ope_lib.history.records import Record
from ope_lib.history.served import Served
from ope_lib.history.store import in_force
from ope_lib.history.trend import Series, Trend, trend_of
from ope_lib.history.windows import WEEK, Window
from ope_lib.pipeline import read, workspace

MOST_CAUGHT_UP = 60
MOST_RETRIED = 7  # windows back; their data may have arrived, or been mended, since
PATIENCE = timedelta(hours=1)  # with an evaluation that the gate has asked for


def missed_before(served: Served, window: Window) -> list[Window]:
    """Recent windows, since the history began, that no run has finished or is about to."""
    known = [(record.window, record) for record in served.store.records() if record.window]
    began = min((visited.start for visited, _ in known), default=window.start)
    latest = dict(known)
    done = [
        visited
        for visited, record in known
        if record.status == "evaluated" or (record is latest[visited] and not _abandoned(record))
    ]
    recent = _before(served, window, MOST_CAUGHT_UP)
    return [w for w in recent if w.start >= began and not any(map(w.overlaps, done))]


def abandoned(served: Served, windows: list[Window]) -> list[Window]:
    """Those that passed the gate, and whose evaluation never came."""
    latest = {record.window: record for record in served.store.records()}
    return [window for window in windows if window in latest and _abandoned(latest[window])]


def under_way(records: list[Record]) -> bool:
    """Whether a window that passed the gate is about to be evaluated."""
    latest = {record.window: record for record in records}.values()
    return any(record.status == "passed" and not _abandoned(record) for record in latest)


def refused_before(served: Served, window: Window) -> list[Window]:
    """The last few windows that were empty or failed the gate."""
    records, recent = served.store.records(), _before(served, window, MOST_RETRIED)
    latest = {record.window: record.status for record in records}
    counted = {record.window for record in in_force(records) if record.status == "evaluated"}
    return [w for w in recent if latest.get(w) in ("empty", "failed") and w not in counted]


def changed_before(served: Served, window: Window) -> list[Window]:
    """Windows that count, and whose rows or rewards are no longer what the gate saw.

    It looks back a week or seven windows, and as far again while the earliest has changed.
    """
    records = served.store.records()
    counted = {record.window for record in in_force(records) if record.status == "evaluated"}
    seen = {
        w: record.inputs
        for record in records
        if (w := record.window) in counted and w and record.inputs and not _abandoned(record)
        if w.end <= window.start and w == served.calendar.holding(w.start)
    }
    left, changed = sorted(seen, key=lambda each: each.start), list[Window]()
    while left:
        horizon = left[-1].end - max(WEEK, MOST_RETRIED * served.calendar.length)
        recent = [each for each in left if each.start >= horizon] or left[-1:]
        study = served.study.but(start=recent[0].start, end=recent[-1].end)
        with workspace(study) as scratch:
            found = inputs_of(study, read(study, scratch), recent, scratch)
        more = [w for w, now in zip(recent, found, strict=True) if now.supersede(seen[w])]
        left, changed = left[: -len(recent)] if recent[0] in more else [], more + changed
    return changed


def _before(served: Served, window: Window, count: int) -> list[Window]:
    return [window := served.calendar.before(window.start) for _ in range(count)][::-1]


def _abandoned(record: Record) -> bool:
    return record.status == "passed" and datetime.now(UTC) - record.gated >= PATIENCE


@contextmanager
def untold(served: Served) -> Iterator[tuple[Trend, list[tuple[Series, str | None]]]]:
    """Series with the verdict last told of them. They count as told if the block succeeds."""
    path = served.store.root / "told.json"
    with served.store.locked():
        trend = trend_of(served, records := served.store.records())
        if under_way(records):
            yield trend, []  # the last of them tells, or the verdict could swing to and fro
            return
        told = json.loads(path.read_bytes()) if path.exists() else {}
        now = {each.id: each.verdict for each in trend.series}
        yield trend, [(e, told.get(e.id)) for e in trend.series if told.get(e.id) != e.verdict]
        write_atomically(path, json.dumps(now))
