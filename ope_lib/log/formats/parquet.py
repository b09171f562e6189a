"""Parquet files are read where they lie, a few row groups to a part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ope_lib.arrays import Bools
from ope_lib.errors import ReadError
from ope_lib.log.formats.arrow import column_names, flatten, text_columns, to_frame
from ope_lib.log.formats.decimals import with_decimal_mark
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.sources import Source
from ope_lib.log.table import PART_ROWS, Table
from ope_lib.log.times import time_format, to_times
from ope_lib.study import Study

_SORTS_AS_TIME = r"\d{4}-\d\d-\d\d"
_MARGIN = 26 * 3600  # text with offsets sorts by its local time, and zones differ by this much


@dataclass(frozen=True)
class ParquetPart:
    source: Source
    version: str
    groups: range
    start: int
    rows: int
    outside: bool  # the study's window, as the file's statistics show
    decimal: str | None = None

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        if not self.groups:
            return
        with reading(self.source.name, self.source.url), _open(self.source) as stream:
            if _version(self.source) != self.version:
                raise ReadError(f"{self.source.name} changed while it was read. Run again.")
            footer, stored_as = _footer(self.source, self.version)
            chosen = [stored_as[column] for column in columns]
            # With a buffer, pages are read as they are needed, however large the row group.
            file = pq.ParquetFile(
                stream,
                metadata=footer,
                buffer_size=2**16,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
            )
            # Spark's INT96 times name no zone, and are in UTC.
            in_utc = [column.path for column in footer.schema if column.physical_type == "INT96"]
            for batch in file.iter_batches(size, self.groups, chosen, use_threads=False):
                table = flatten(pa.Table.from_batches([batch])).select(chosen)
                for place, field in enumerate(table.schema if in_utc else ()):
                    if field.name in in_utc:
                        times = table[place].cast(pa.timestamp("us", "UTC"))
                        table = table.set_column(place, field.name, times)
                yield to_frame(table).set_axis(columns, axis=1)

    def locate(self, row: int) -> str:
        return f"{self.source.name}, row {self.start + row + 1}"


def read_parquet(source: Source, study: Study) -> Table:
    version = _version(source)
    _footer.cache_clear()
    footer, stored_as = _footer(source, version)
    table = Table(source.name, list(stored_as), [], typed=True)
    outside = _groups_outside(footer, stored_as.get(table.find(study.time or "") or ""), study)
    parts = []
    first = start = rows = 0
    for end in range(1, footer.num_row_groups + 1):
        rows += footer.row_group(end - 1).num_rows
        last = end == footer.num_row_groups or outside[end] != outside[first]
        if rows >= PART_ROWS or (rows and last):
            groups = range(first, end)
            parts.append(ParquetPart(source, version, groups, start, rows, all(outside[groups])))
            first, start, rows = end, start + rows, 0
    text = text_columns(footer.schema.to_arrow_schema())
    return with_decimal_mark(replace(table, parts=parts), text, study)


def is_outside(part: object) -> TypeGuard[ParquetPart]:
    return isinstance(part, ParquetPart) and part.outside


def pruned(table: Table) -> Table:
    """With the parts that lie outside the window counted, and never read."""
    parts = [replace(p, groups=range(0)) if is_outside(p) else p for p in table.parts]
    return replace(table, parts=parts)


def _groups_outside(footer: pq.FileMetaData, time: str | None, study: Study) -> Bools:
    outside = np.zeros(footer.num_row_groups, bool)
    paths = [column.path for column in footer.schema]
    if time not in paths or not (study.start or study.end) or study.time_format:
        return outside
    found = [footer.row_group(g).column(paths.index(time)).statistics for g in range(len(outside))]
    # A group with an empty time is read, so that the gate can name the row.
    known = [g for g, seen in enumerate(found) if seen and seen.has_min_max and not seen.null_count]
    ends = to_frame(
        pa.table({"time": [end for g in known for end in (found[g].min, found[g].max)]})
    )
    times = ends["time"]
    if times.dtype.kind not in "Miuf" and not times.astype("str").str.match(_SORTS_AS_TIME).all():
        return outside
    spelling = time_format(Table.from_frame(ends), "time", study)
    earliest, latest = to_times(times, spelling, study.timezone).reshape(-1, 2).T
    start, end = study.seconds
    outside[known] = (latest < start - _MARGIN) | (earliest >= end + _MARGIN)
    return outside


@lru_cache(maxsize=4)  # a footer grows with the file, so each part must not parse it anew
def _footer(source: Source, version: str) -> tuple[pq.FileMetaData, dict[str, str]]:
    with _open(source) as stream:
        file = pq.ParquetFile(stream)
        stored = flatten(file.schema_arrow.empty_table()).column_names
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
