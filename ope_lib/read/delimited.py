"""CSV and its relatives, read by DuckDB with every cell as text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.arrays import Bools
from ope_lib.data.numbers import EITHER_MARK
from ope_lib.data.table import Table
from ope_lib.errors import DataError
from ope_lib.limits import MAX_LINE_BYTES
from ope_lib.read.arrow import column_names
from ope_lib.read.chunks import Chunk, Numbered, chunk_rows
from ope_lib.read.decimals import shown_mark
from ope_lib.read.dialect import Dialect, find_dialect
from ope_lib.read.faults import Skips
from ope_lib.read.header import REPEATED_HEADER
from ope_lib.read.sources import scratch_file
from ope_lib.read.text import HEAD_BYTES, TextFile
from ope_lib.study import Study


@dataclass
class Body:
    """A copy of the lines below the header, in an encoding and line ending that DuckDB reads."""

    path: Path
    lines: int = 0
    blank_lines: int = 0
    longest: int = 0  # no line has more bytes


def read_delimited(file: TextFile, study: Study, scratch: Path) -> Table:
    skips = Skips(study.drop_invalid)
    copy = scratch_file(scratch, ".csv")
    decimal: str | None = study.decimal
    chunks, records = [], 0
    try:
        with _database().cursor() as database:
            database.execute("SET enable_progress_bar = false")
            dialect, header = find_dialect(database, file, copy, study, skips)
            columns = column_names(header, file.name)
            body = _copy_body(dialect, copy)
            for table in _scan(database, dialect, body):
                keep = _are_rows(table, header, skips)
                if keep.any():
                    rows = table if keep.all() else table.filter(keep)
                    cells = dict(zip(columns, rows.columns, strict=True))
                    decimal = decimal or shown_mark(cells, study)
                    places = records + np.flatnonzero(keep)
                    chunks.append(Chunk.write(pa.table(cells), places, dialect.locate, scratch))
                records += len(table)
    finally:
        copy.unlink(missing_ok=True)
    _account_for_lines(dialect, body, records, skips)
    if decimal is None and dialect.delimiter == ";":  # as spreadsheets with decimal commas save
        decimal = EITHER_MARK
    line_by_line = Numbered(f"{file.name}, line", dialect.header_end + 1)
    where = line_by_line if records == body.lines else dialect.locate
    parts = [replace(chunk, decimal=decimal, where=where) for chunk in chunks]
    return Table(file.name, columns, parts, skipped=dict(skips.counts))


@cache  # starting one takes longer than reading a small file
def _database() -> duckdb.DuckDBPyConnection:
    no_downloads = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**no_downloads, "threads": 1})


def _copy_body(dialect: Dialect, path: Path) -> Body:
    body = Body(path)
    with dialect.file.open() as text, path.open("wb") as copy:
        for _ in range(dialect.header_end):
            text.readline()
        while block := text.read(HEAD_BYTES):
            rest = text.readline(MAX_LINE_BYTES + 1)
            if len(block) - block.rfind("\n") + len(rest) > MAX_LINE_BYTES:
                raise dialect.file.too_long(dialect.header_end + body.lines + block.count("\n") + 1)
            data = (block + rest).rstrip("\x1a").removesuffix("\n").encode() + b"\n"
            copy.write(data)
            body.lines += data.count(b"\n")
            body.blank_lines += len(re.findall(rb"\n(?=\n)", data)) + data.startswith(b"\n")
            body.longest = max(body.longest, len(data))
    return body


def _scan(
    database: duckdb.DuckDBPyConnection, dialect: Dialect, body: Body
) -> Iterator[pa.RecordBatch]:
    if body.lines == body.blank_lines:
        return
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(dialect.width))
    query = (
        f"FROM read_csv(?, columns={{{columns}}}, delim=?, quote=?, escape=?, max_line_size=?, "
        "buffer_size=?, auto_detect=false, header=false, comment='', new_line='\\n', "
        "hive_partitioning=false, ignore_errors=true, parallel=false)"
    )
    marks = [dialect.delimiter, dialect.quote, dialect.escape]
    sizes = [body.longest + 1024, 4 * body.longest + 4096]
    result = database.sql(query, params=[str(body.path), *marks, *sizes])
    words = body.path.stat().st_size // body.lines // 8  # a long cell weighs as much as many
    yield from result.to_arrow_reader(chunk_rows(max(dialect.width, words)))


def _are_rows(table: pa.RecordBatch, header: list[str], skips: Skips) -> Bools:
    """False for empty rows, and for the headers of files that were joined end to end."""
    empty, repeated = np.ones(len(table), bool), np.ones(len(table), bool)
    for name, column in zip(header, table.columns, strict=True):
        cells = pc.utf8_trim(column.fill_null(""), " \t\xa0\ufeff")
        empty &= np.asarray(pc.equal(cells, ""))
        repeated &= np.asarray(pc.equal(cells, name.strip()))
        if not (empty | repeated).any():
            break
    skips.add(REPEATED_HEADER, int(repeated.sum()))
    return ~(empty | repeated)


def _account_for_lines(dialect: Dialect, body: Body, records: int, skips: Skips) -> None:
    """DuckDB reports nothing when an open quotation mark takes the rest of a file, so count."""
    if dialect.width > 1 and records == body.lines - body.blank_lines:
        return
    well_formed = sum(1 for _ in dialect.record_lines(skips))
    if well_formed != records:
        raise DataError(
            f"The quotation marks in {dialect.file.name} leave open whether it has {records:,} "
            f"rows or {well_formed:,}. Save it again as standard CSV."
        )
