"""Features in a table of their own, keyed by user. The log gains them as columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError, listing
from ope_lib.gate.roles import unit_column
from ope_lib.gate.schema import decision_times
from ope_lib.gate.side_tables import STRAYS, own_clock, row_digests, unmatched
from ope_lib.log.formats import read_table
from ope_lib.log.formats.arrow import to_frame
from ope_lib.log.join import Joined, OnDisk, spread
from ope_lib.log.labels import to_keys
from ope_lib.log.numbers import as_text, to_numbers
from ope_lib.log.spill import database, scratch_file, spilling
from ope_lib.log.table import Batch, Part, Table, fold
from ope_lib.redact import private
from ope_lib.study import Study

_CONFLICT = """
    SELECT arg_min(entry, digest), arg_max(entry, digest) FROM features WHERE key <> 0
    GROUP BY key, time HAVING min(digest) <> max(digest) ORDER BY min(entry) LIMIT 1
"""
_LATEST = """
    SELECT row, entry FROM log ASOF JOIN (
        SELECT key, time, min(entry) AS entry FROM features WHERE key <> 0 GROUP BY key, time
    ) AS known ON log.key = known.key AND log.time > known.time WHERE log.time IS NOT NULL
"""


@dataclass(frozen=True, eq=False)
class Features:
    """A copy of the table, in files from which any of its rows can be picked."""

    columns: frozenset[str]
    files: dict[int, Path]  # by the number of their first row, or entry
    entries: Joined  # the one that holds for each of the log's rows

    def of(self, rows: Ints, columns: list[str]) -> pd.DataFrame:
        places, found = self.entries.matches(Batch(pd.DataFrame(), rows))
        entries = spread(places, found["entry"].to_numpy(), len(rows), -1)
        starts = np.array(list(self.files))
        start_of = starts[starts.searchsorted(entries.clip(0), "right") - 1]
        pieces = []
        # A file at a time, since pages count as memory for as long as they are mapped.
        for start in np.unique(start_of):
            wanted = np.flatnonzero(start_of == start)
            with pa.memory_map(str(self.files[start])) as file:
                cells = pa.ipc.open_file(file).read_all().select(columns)
                picked = cells.take(pa.array(entries[wanted] - start, mask=entries[wanted] < 0))
            pieces.append(to_frame(picked).set_axis(wanted))
        return pd.concat(pieces).sort_index()


@dataclass(frozen=True)
class PartWithFeatures:
    part: Part
    start: int
    features: Features

    @property
    def rows(self) -> int:
        return self.part.rows

    @property
    def decimal(self) -> str | None:
        return self.part.decimal

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        joined, start = [name for name in columns if name in self.features.columns], self.start
        for frame in self.part.frames([name for name in columns if name not in joined], size):
            if joined and len(frame):
                more = self.features.of(np.arange(start, start := start + len(frame)), joined)
                frame = pd.concat([frame, more.set_axis(frame.index)], axis=1)
            yield frame.reindex(columns=columns) if joined else frame

    def locate(self, row: int) -> str:
        return self.part.locate(row)


def with_features(
    log: Table, study: Study, grouping: tuple[str, str] | None, scratch: Path
) -> Table:
    """`grouping` is the options that name a row's group, and its place in that."""
    if study.feature_file is None or not log.rows:
        return log
    table = read_table([study.feature_file], study, scratch, is_log=False)
    if not table.rows:
        raise DataError(f"{table.name} has no rows. Export the features again.")
    named = study.unit if study.unit and study.unit.lower() != "none" else None
    unit = unit_column(log, study.action)
    ours, _, theirs = (study.feature_key or named or unit or "").partition("=")
    if not (ours and table.find(theirs or ours)):
        raise DataError(
            f"{table.name} is joined to the log by a key, and has {listing(table.columns)}. Name "
            "it with --feature-key, as in user_id, or user_id=id if the log's name comes first."
        )
    ours, theirs = log.require(ours), table.require(theirs or ours)
    time = table.require(study.feature_time) if study.feature_time else None
    if time and not study.time:
        raise DataError("Dated features need each decision's time. Name that column with --time.")
    time = time or (table.find(study.time) if study.time else None)
    columns = [name for name in table.named_columns if name not in (theirs, time)]
    _check_names(columns, table, log, study)

    files: dict[int, Path] = {}
    seconds = _dates(table, time, study)
    marks = {part.decimal for part in log.parts}

    def copied(batch: Batch) -> pd.DataFrame:
        files[int(batch.rows[0])] = _copy(batch, columns, marks, scratch)
        keys = {"key": to_keys(batch.frame[theirs]), "digest": row_digests(batch, columns)}
        return pd.DataFrame({"entry": batch.rows, "time": seconds(batch), **keys})

    decided = decision_times(log, study, grouping, scratch) if time else lambda b: np.ones(len(b))
    rows = (
        pd.DataFrame({"row": b.rows, "key": to_keys(b.frame[ours]), "time": decided(b)})
        for b in log.batches([ours, *([log.require(str(study.time))] if time else [])])
    )
    copies = map(copied, filter(len, table.batches(table.named_columns)))
    with database(scratch, features=copies, log=rows) as connection:
        if conflicts := connection.sql(_CONFLICT).fetchall():
            one, other = map(table.locate, sorted(conflicts[0]))
            dating = "" if time else ", or name with --feature-time the column that dates them"
            raise DataError(
                f"{one} and {other} have the same {listing(filter(None, [theirs, time]))} but "
                f"other features. Keep one{dating}."
            )
        entries = OnDisk.of(connection.sql(_LATEST), scratch)
        found = connection.read_parquet(entries.file).count("*").fetchall()[0][0]
    notes = [*log.notes, *table.notes]
    if found < log.rows:
        notes += _lacking(log, ours, table, theirs, found, scratch)
    if not time:
        notes.append(f"{table.name} has no dates, so is taken to be known before every decision.")
    features = Features(frozenset(columns), files, entries)
    return replace(
        log,
        columns=[*log.columns, *columns],
        parts=[PartWithFeatures(each.part, each.start, features) for each in log.placed_parts],
        defaults=({"unit": unit} if unit else {}) | log.defaults,  # the log's own comes first
        notes=notes,
        joined=dict.fromkeys(columns, table.typed),
    )


def _check_names(columns: list[str], table: Table, log: Table, study: Study) -> None:
    taken = set(map(fold, [*log.columns, study.action, study.propensity, *study.reward]))
    if clashes := [name for name in columns if fold(name) in taken]:
        raise DataError(
            f"{table.name} has {listing(clashes)}, which also names a column of the log or an "
            "outcome. Rename or drop it. If it says from when a row holds, pass it as "
            "--feature-time."
        )


def _dates(table: Table, column: str | None, study: Study) -> Callable[[Batch], Floats]:
    clock = own_clock(table, column, study) if column else None

    def seconds(batch: Batch) -> Floats:
        read = clock.seconds(batch.frame[column]) if clock else np.zeros(len(batch))
        if len(unread := np.flatnonzero(np.isnan(read))):
            raise DataError(
                f"{table.locate(int(batch.rows[unread[0]]))} has "
                f"{private(batch.frame[column].iloc[unread[0]])} in column {column!r}, which is "
                "no time. Spell times alike, such as 2026-03-01 14:30."
            )
        return read

    return seconds


def _copy(batch: Batch, columns: list[str], marks: set[str | None], scratch: Path) -> Path:
    """Its text will be read with the log's decimal `marks`, which must not change a number."""
    arrays = {}
    for name, cells in batch.frame[columns].items():
        if cells.dtype == "str" and marks - {batch.decimal}:
            doubtful = cells.where(cells.str.contains(r"\d[.,]\d{3}\b"))
            own = to_numbers(doubtful, batch.decimal)
            moved = np.any([to_numbers(doubtful, mark) != own for mark in marks], 0)
            moved &= ~np.isnan(own)
            cells.iloc[moved] = [f"{number:.6f}" for number in own[moved]]
        arrays[name] = _in_arrow(cells)
    path, table = scratch_file(scratch, ".arrow"), pa.table(arrays).combine_chunks()
    with spilling(scratch), pa.ipc.new_file(str(path), table.schema) as file:
        file.write_table(table)
    return path


def _in_arrow(cells: pd.Series) -> pa.Array:
    """Objects of several types become text, and so do pandas's own, such as the bins of `cut`."""
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(cells, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    return as_text(cells)


def _lacking(
    log: Table, ours: str, table: Table, theirs: str, found: int, scratch: Path
) -> list[str]:
    """A user may be new to the table. One whose key is only spelled otherwise is not."""
    absent, causes = unmatched(log, ours, table, theirs, scratch), []
    if absent:
        misspelled = absent.some[absent.misspelled & (absent.some != "")]
        if absent.rows == log.rows or len(misspelled) > STRAYS * (absent.some != "").sum():
            first = (misspelled if len(misspelled) else absent.some).head(1)
            raise DataError(
                f"{absent.rows:,} of the log's {log.rows:,} rows have a {ours!r} that "
                f"{table.name} lacks or spells differently (first: "
                f"{log.locate(int(first.index[0]))}: {private(first.iloc[0])}). Spell the keys "
                "alike, or name the right column with --feature-key."
            )
        causes.append(f"it lacks the {ours!r} of {absent.rows:,}")
    if not found:
        raise DataError(
            f"No row of {table.name} is dated before a decision of its {theirs!r}. Export the "
            "features as they were then: later ones may show what the action did."
        )
    if undated := log.rows - found - (absent.rows if absent else 0):
        causes.append(f"it has no earlier row for {undated:,}")
    return [
        f"The features of {table.name} are empty in {log.rows - found:,} of the log's "
        f"{log.rows:,} rows: {' and '.join(causes)}."
    ]
