"""Rewards as events in time. A decision gets the sum of those within the horizon after it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools
from ope_lib.errors import DataError, listing
from ope_lib.gate.side_tables import STRAYS, own_clock, row_digests
from ope_lib.log.decisions import Schema, numbers_and_blanks
from ope_lib.log.found_unit import DAY, wall_time
from ope_lib.log.groups import Columns, by_group, columns_in
from ope_lib.log.join import Joined
from ope_lib.log.kinds import Clock
from ope_lib.log.labels import to_keys
from ope_lib.log.spill import database, new_file
from ope_lib.log.table import PART_ROWS, Batch, Table, fold
from ope_lib.log.times import likely_formats
from ope_lib.result_fields import Check
from ope_lib.study import Study
from ope_lib.words.text import counted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

YOUNG = "younger than the horizon"
_HOLIDAY = 4 * DAY
_FEWEST_MISSED = 15  # events that were to be expected, before their absence is no chance
_TIME_NAME = re.compile(r"(.*[_.])?(time|timestamp|date|datetime|ts)([_.].*)?|.*_(at|on)")

# The last event, or the one before a silence that only a few follow: their clocks may be wrong.
_LAST = """
    SELECT min(time) FROM (
        SELECT time, lead(time) OVER (ORDER BY time) - time AS silence
        FROM (SELECT time FROM events WHERE time IS NOT NULL ORDER BY time DESC LIMIT $few + 1)
    ) WHERE silence IS NULL OR silence > $silence
"""
_PAIRED = """
    CREATE TABLE paired AS SELECT row, decided, events.*, time <= decided + $horizon AS within
    FROM (
        SELECT key, min(row) AS row, arg_min(decided, row) AS decided FROM log
        WHERE key <> 0 AND decided + $horizon <= $end GROUP BY key
    ) JOIN events USING (key)
"""
_AMOUNTS = """
    SELECT row, row AS key, digest AS place, COLUMNS('^(value|blank)') FROM paired WHERE within
"""
_SILENCES = """
    SELECT lag(time) OVER (ORDER BY time) AS since, time AS until FROM events WHERE time <= $end
    QUALIFY since IS NOT NULL ORDER BY until - since DESC LIMIT 2
"""
# The decisions in a silence, and how many would have had an event in it, going by the others.
_MISSED = """
    WITH mature AS (
        SELECT $until - $pause - decided AS gap, decided > $since AND decided < $until AS silent
        FROM log WHERE decided + $horizon <= $end
    ), delays AS (
        SELECT delay, count(*) OVER (ORDER BY delay) AS sooner FROM (
            SELECT min(time - decided) AS delay FROM paired
            WHERE within AND NOT (decided > $since AND decided < $until) GROUP BY row
        )
    )
    SELECT count(*), max(gap),
        coalesce(sum(sooner), 0) / nullif((SELECT count(*) FROM mature WHERE NOT silent), 0)
    FROM (SELECT gap FROM mature WHERE silent AND gap > 0) ASOF LEFT JOIN delays ON gap > delay
"""
# What the events must do, the entries of those that do not, and the remedy.
_FAULTS = {
    "have a time": (
        "SELECT entry FROM paired WHERE time IS NULL",
        "Spell times alike, such as 2026-03-01 14:30, or pass --time-format.",
    ),
    "follow their decisions": (
        "SELECT entry FROM paired WHERE time < decided",
        "Check that both files give the time of day, and name their zones or share --timezone. "
        "Take out events that did come first.",
    ),
    "differ from each other": (
        "SELECT max(entry) AS entry FROM paired WHERE within GROUP BY digest HAVING count(*) > 1",
        "Remove events that were logged twice. If both happened, add a column that tells them "
        "apart, such as the event's own id.",
    ),
}


@dataclass(frozen=True)
class Summed:
    schema: Schema  # with each decision's sums, and without the young decisions
    young: int
    checks: list[Check]
    note: str


def event_clock(events: Table, study: Study) -> Clock:
    if study.reward_time:
        return own_clock(events, events.require(study.reward_time), study)
    roles = set(map(events.find, [str(study.id), *study.reward_columns]))
    first = next(events.batches([c for c in events.named_columns if c not in roles])).frame
    times = [
        name
        for name, cells in first.items()
        if name == events.find(str(study.time))
        or _TIME_NAME.fullmatch(fold(name))
        or likely_formats(cells)
    ]
    if len(times) != 1:
        raise DataError(
            f"A horizon needs the time of each event, and {events.name} has "
            f"{listing(times or events.columns)}. Name that column with --reward-time."
        )
    return own_clock(events, times[0], study)


def sum_events(schema: Schema, log: Table, events: Table, scratch: Path) -> Summed:
    study, horizon = schema.study, schema.study.horizon_seconds
    clock, key = event_clock(events, study), events.require(str(study.id))
    places = {study.reward_columns.index(metric): metric for metric in schema.joined_metrics}

    def parsed(batch: Batch) -> pd.DataFrame:
        columns: dict[str, np.ndarray] = {"entry": batch.rows, "key": to_keys(batch.frame[key])}
        columns["time"] = clock.seconds(batch.frame[clock.column])
        columns["digest"] = row_digests(batch, events.named_columns)
        for place, metric in places.items():
            columns[f"value{place}"], columns[f"blank{place}"] = numbers_and_blanks(batch, metric)
        return pd.DataFrame(columns)

    none = pd.DataFrame({"row": [0], "key": np.uint64(0), "decided": 0.0})[:0]
    decisions = (
        pd.DataFrame({"row": rows.batch.rows, "key": rows.row_keys, "decided": rows.time})
        for rows in schema.decisions(log.placed_parts)
    )
    frames = map(parsed, events.in_one_currency(events.named_columns))
    with database(scratch, log=chain([none], decisions), events=frames) as connection:

        def one(sql: str, **given: float) -> float:
            (found,) = connection.execute(sql, given).fetchall()[0]
            return np.nan if found is None else float(found)

        few = min(int(STRAYS * events.rows), PART_ROWS)
        last = one(_LAST, few=few, silence=min(horizon, DAY))
        if not 0 <= last < 1e11:
            raise DataError(
                f"Column {clock.column!r} of {events.name} holds no times. Name the right one "
                "with --reward-time, or pass --time-format."
            )
        end = study.timestamp(study.as_of) if study.as_of else last
        connection.execute(_PAIRED, {"horizon": horizon, "end": end})
        checks = [*_faults(connection, events), *_lost(connection, events, study, end)]
        checks += _days_only(connection, log, study)
        young = int(one("SELECT count(*) FROM log WHERE decided + $h > $end", h=horizon, end=end))
        known = f"{'As stated' if study.as_of else f'By {events.name}'}, events are known up to "
        known += _written(end, study)
        if young and young == one("SELECT count(*) FROM log"):
            checks.append(too_young(f"{known}, so no decision has", study))
        paired = int(one("SELECT count(*) FROM paired"))
        within = int(one("SELECT count(*) FROM paired WHERE within"))
        connection.sql(_AMOUNTS).write_parquet(file := new_file(scratch))
    sums = _by_decision(file, study, scratch)
    note = (
        f"Of {counted(events.rows, 'event')}, {within:,} came within {study.horizon} of a "
        f"decision by {clock.column!r} and were summed, {paired - within:,} came later, and "
        f"{events.rows - paired:,} had no decision that was used. {known}"
        + (f"; the last is of {_written(last, study)}." if study.as_of else ".")
    )
    return Summed(replace(schema, reward_file=sums, events_end=end), young, checks, note)


def too_young(subject: str, study: Study) -> Check:
    return Check(
        name="horizon passed",
        status="fail",
        message=f"{subject} had the horizon of {study.horizon}.",
        remedy="Wait for the events, or shorten the horizon. If they are complete up to a later "
        "time, state that with --as-of; in a served study, set a longer `delay`.",
    )


def _by_decision(file: str, study: Study, scratch: Path) -> Joined:
    """Not DuckDB's sum, whose last digits depend on how its threads took turns."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(file, pre_buffer=False) as amounts:
        batches = chain([amounts.schema_arrow.empty_table()], amounts.iter_batches(PART_ROWS))
        values = amounts.metadata.num_rows * amounts.metadata.num_columns
        parts = (columns_in(batch.to_pandas()) for batch in batches)
        return by_group(parts, values, partial(_sums, study), scratch)


def _sums(study: Study, columns: Columns, opens: Bools) -> Columns:
    """An unreadable amount spoils its sum. So does a blank one, unless blanks are to be filled."""
    events = pd.DataFrame(columns)
    row, sums = events["row"], {}
    for blank in events.filter(like="blank"):
        value = blank.replace("blank", "value")
        sums[blank] = (
            events[blank].groupby(row).agg("any" if study.missing_reward is None else "all")
        )
        total = events[value].mask(events[blank], 0).groupby(row).sum(skipna=False)
        sums[blank] &= total.notna()
        sums[value] = total.mask(sums[blank])
    return columns_in(pd.DataFrame(sums).reset_index())


def _faults(connection: DuckDBPyConnection, events: Table) -> Iterator[Check]:
    """They fail even where bad rows are dropped, since only decisions with a reward would be."""
    for demand, (sql, remedy) in _FAULTS.items():
        count, first = connection.sql(sql).aggregate("count(*), min(entry)").fetchall()[0]
        if count:
            yield Check(
                name=f"events {demand}",
                status="fail",
                message=f"Events must {demand}, but {count:,} of {events.rows:,} "
                f"{'breaks' if count == 1 else 'break'} this (first: {events.locate(first)}).",
                remedy=remedy,
                rows=count,
            )


def _lost(
    connection: DuckDBPyConnection, events: Table, study: Study, end: float
) -> Iterator[Check]:
    """Expired events leave older decisions with only their slow ones. So does a missing file."""
    ((first,),) = connection.execute("SELECT min(time) FROM events").fetchall()
    longest = connection.execute(_SILENCES, {"end": end}).fetchall()
    pauses = [min(until - since, _HOLIDAY) for since, until in longest] or [0]  # shops close
    silences = [(-np.inf, first, pauses[0])]
    silences += [(since, until, pauses[-1]) for since, until in longest if until - since > _HOLIDAY]
    for since, until, pause in silences:
        given = {"since": since, "until": until, "pause": pause, "end": end}
        given["horizon"] = horizon = study.horizon_seconds
        before, gap, missed = connection.execute(_MISSED, given).fetchall()[0]
        if before and (gap > horizon if missed is None else missed >= _FEWEST_MISSED):
            span = "begins at" if since < 0 else f"has none from {_written(since, study)} to"
            yield Check(
                name="events cover the log",
                status="fail",
                message=f"{events.name} {span} {_written(until, study)}, long after "
                f"{counted(before, 'decision')}. Their events seem to be lost.",
                remedy="Export those events too, or leave those decisions out with --start.",
                rows=before,
            )
            return


def _days_only(connection: DuckDBPyConnection, log: Table, study: Study) -> Iterator[Check]:
    """A short horizon that starts at midnight would cut off the slower events."""

    def at_midnight(sql: str) -> bool:
        times = connection.sql(sql).limit(PART_ROWS).df().iloc[:, 0].dropna().to_numpy(float)
        return not (wall_time(times, study.timezone) % DAY).any()

    if study.horizon_seconds > _HOLIDAY or at_midnight("SELECT time FROM events"):
        return
    cell = next(log.batches([str(study.time)])).frame.iloc[0, 0]
    if at_midnight("SELECT decided FROM log") and not (isinstance(cell, str) and ":" in cell):
        yield Check(
            name="decisions have a time of day",
            status="fail",
            message=f"Column {study.time!r} holds dates alone, too coarse for a horizon of "
            f"{study.horizon}.",
            remedy="Give the time of day, written as 00:00 if it is midnight, or take a horizon "
            "of 5 days or more.",
        )


def _written(seconds: float, study: Study) -> str:
    return f"{datetime.fromtimestamp(seconds, ZoneInfo(study.timezone)):%F %H:%M %Z}"
