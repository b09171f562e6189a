"""Parquet files are read where they lie, a few row groups to a part."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ope_lib.arrays import Bools
from ope_lib.errors import ReadError
from ope_lib.log.formats.arrow import (
    column_names,
    flat_schema,
    flatten,
    in_one_piece,
    text_columns,
    to_frame,
)
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.decimals import with_decimal_mark
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.sources import Source
from ope_lib.log.table import PART_ROWS, Part, Table, batch_rows
from ope_lib.log.times import SPREADSHEET_DAYS, time_format, to_times
from ope_lib.study import Study

_SORTS_AS_TIME = r"\d{4}-\d\d-\d\d"
_YEAR_FIRST = rf"%Y-?%m-?%d|{SPREADSHEET_DAYS}"
_HOUR = 3600  # by which a change of clocks can put local times out of order
_ZONES = 26 * _HOUR  # text with offsets sorts by its local time, and zones differ by this much
_SMALL_ROWS, _SMALL_BYTES = 2**14, 2**21  # of a file that is read once, and then merged with others


@dataclass(frozen=True)
class ParquetPart:
    source: Source
    version: str
    groups: range
    start: int
    rows: int
    outside: bool  # the study's window, as the file's statistics show
    decimal: str | None = None
    skipped: int = 0  # rows of its groups that belong to an earlier part

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        if not self.groups:
            return
        with reading(self.source.name, self.source.url), _open(self.source) as stream:
            if _version(self.source) != self.version:
                raise ReadError(f"{self.source.name} changed while it was read. Run again.")
            footer, stored_as = _footer(self.source, self.version)
            first, end = self.skipped, self.skipped + self.rows
            for table in _read(stream, footer, self.groups, [stored_as[c] for c in columns], size):
                if len(own := table[max(first, 0) : end]):
                    yield to_frame(own).set_axis(columns, axis=1)
                first, end = first - len(table), end - len(table)
                if end <= 0:
                    return

    def locate(self, row: int) -> str:
        return f"{self.source.name}, row {self.start + row + 1}"


def read_parquet(source: Source, study: Study, scratch: Path) -> Table:
    version = _version(source)
    _footer.cache_clear()
    footer, stored_as = _footer(source, version)
    table = Table(source.name, list(stored_as), [], typed=True)
    time = stored_as.get(table.find(study.time or "") or "")
    outside = _groups_outside(source, footer, time, study)
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    parts: list[Part] = []
    first = start = rows = 0
    for end, group in enumerate(groups, 1):
        rows += group.num_rows
        if rows >= PART_ROWS or (rows and (end == len(groups) or outside[end] != outside[first])):
            span = range(first, end)
            parts.append(ParquetPart(source, version, span, start, rows, all(outside[span])))
            first, start, rows = end, start + rows, 0
    small = sum(group.total_byte_size for group in groups) < _SMALL_BYTES
    if small and 0 < start < min(_SMALL_ROWS, batch_rows(len(stored_as))) and not outside.any():
        # A column that Arrow cannot read whole may be one that the study never asks for.
        with _open(source) as stream, suppress(pa.ArrowInvalid):
            read = _read(stream, footer, range(len(groups)), list(stored_as.values()), start)
            cells = in_one_piece(read).rename_columns(list(stored_as))
            parts = [Chunk.write(cells, np.arange(1, start + 1), f"{source.name}, row", scratch)]
    text = text_columns(footer.schema.to_arrow_schema())
    return with_decimal_mark(replace(table, parts=parts), text, study)


def _read(
    stream: Any, footer: pq.FileMetaData, groups: Sequence[int], columns: list[str], size: int
) -> Iterator[pa.Table]:
    # With a buffer, pages are read as they are needed, however large the row group.
    file = pq.ParquetFile(
        stream,
        metadata=footer,
        buffer_size=2**16,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
    )
    leaves = list(footer.schema)
    # Spark's INT96 times name no zone, and are in UTC.
    in_utc = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
    lists = [
        place
        for place, leaf in enumerate(leaves)
        if leaf.max_repetition_level and leaf.path.startswith(tuple(f"{c}." for c in columns))
    ]
    for group in map(footer.row_group, groups if lists else ()):
        entries = sum(group.column(place).num_values for place in lists)
        size = min(size, batch_rows(entries // max(1, group.num_rows)))
    for batch in file.iter_batches(size, groups, columns, use_threads=False):
        table = flatten(pa.Table.from_batches([batch])).select(columns)
        for place, field in enumerate(table.schema if in_utc else ()):
            if field.name in in_utc:
                times = table[place].cast(pa.timestamp("us", "UTC"))
                table = table.set_column(place, field.name, times)
        yield table


def is_outside(part: object) -> TypeGuard[ParquetPart]:
    return isinstance(part, ParquetPart) and part.outside


def halved(table: Table) -> Table:
    """pandas writes a million rows as one group. Two cores share it by both decoding its start."""
    part = table.parts[0] if len(table.parts) == 1 else None
    if not isinstance(part, ParquetPart) or part.rows < 2 * PART_ROWS:
        return table
    half = part.rows // 2
    rest = replace(part, start=part.start + half, rows=part.rows - half, skipped=half)
    return replace(table, parts=[replace(part, rows=half), rest])


def pruned(table: Table) -> Table:
    """With the parts that lie outside the window counted, and never read."""
    parts = [replace(p, groups=range(0)) if is_outside(p) else p for p in table.parts]
    return replace(table, parts=parts)


def _groups_outside(
    source: Source, footer: pq.FileMetaData, time: str | None, study: Study
) -> Bools:
    """A group that may hold an empty time is read, so that the gate can name the row."""
    outside = np.zeros(footer.num_row_groups, bool)
    paths = [column.path for column in footer.schema] if study.start or study.end else []
    if time is None or time not in paths:
        return outside
    found = [footer.row_group(g).column(paths.index(time)).statistics for g in range(len(outside))]
    known = [
        g for g, seen in enumerate(found) if seen and seen.has_min_max and seen.null_count == 0
    ]
    kind = flat_schema(footer.schema.to_arrow_schema()).field(time).type
    with suppress(OverflowError, TypeError, ValueError):  # as for a year that Python's dates lack
        ends = pa.array([end for g in known for end in (found[g].min, found[g].max)], kind)
        outside[known] = _spans_outside(to_frame(pa.table({"time": ends})), study)
    if pa.types.is_floating(kind):  # statistics leave NaN out
        with _open(source) as stream:
            for group in np.flatnonzero(outside).tolist():
                tables = _read(stream, footer, [group], [time], PART_ROWS)
                outside[group] = not any(np.isnan(each[0].to_numpy()).any() for each in tables)
    return outside


def _spans_outside(ends: pd.DataFrame, study: Study) -> Bools | bool:
    """From each span's least and greatest value, if the values between them sort as times do."""
    times = ends["time"]
    is_text = times.dtype.kind not in "Miuf"
    if is_text and not times.astype("str").str.match(_SORTS_AS_TIME).all():
        return False
    spelling = time_format(Table.from_frame(ends), "time", study)
    if spelling and times.dtype.kind != "M" and not re.match(_YEAR_FIRST, spelling):
        return False
    earliest, latest = to_times(times, spelling, study.timezone).reshape(-1, 2).T
    ordered = earliest <= latest
    if times.dtype.kind in "iuf":  # seconds among milliseconds could lie anywhere
        ordered &= times.to_numpy(float)[1::2] < 10 * times.to_numpy(float)[::2]
    (start, end), margin = study.seconds, _ZONES if is_text else _HOUR
    return np.asarray(ordered & ((latest < start - margin) | (earliest >= end + margin)))


@lru_cache(maxsize=4)  # a footer grows with the file, so each part must not parse it anew
def _footer(source: Source, version: str) -> tuple[pq.FileMetaData, dict[str, str]]:
    with _open(source) as stream:
        file = pq.ParquetFile(stream)
        stored = flat_schema(file.schema_arrow).names
        names = dict(zip(column_names(stored, source.name), stored, strict=True))
        names.pop("__index_level_0__", None)
        return file.metadata, names


def _version(source: Source) -> str:
    info = source.fs.info(source.path)
    return f"{info['size']} {info.get('mtime')} {info.get('ETag')}"


def _open(source: Source) -> Any:
    if source.is_local:
        return pa.OSFile(source.path)
    # Columns are read in turn, so each needs a block of its own.
    cache = {"cache_type": "blockcache", "cache_options": {"maxblocks": 128}}
    return source.fs.open(source.path, "rb", block_size=2**20, **cache)
