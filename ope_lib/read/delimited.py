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
from ope_lib.data.table import Table, batch_rows
from ope_lib.errors import DataError
from ope_lib.limits import MAX_LINE_BYTES
from ope_lib.read.arrow import column_names
from ope_lib.read.chunks import Chunk, Numbered
from ope_lib.read.decimals import shown_mark
from ope_lib.read.dialect import Dialect, find_dialect
from ope_lib.read.faults import Skips
from ope_lib.read.header import REPEATED_HEADER
from ope_lib.read.sources import scratch_file
from ope_lib.read.text import HEAD_BYTES, TextFile
from ope_lib.study import Study

_SEGMENT_BYTES = 2**25


def read_delimited(file: TextFile, study: Study, scratch: Path) -> Table:
    skips = Skips(study.drop_invalid)
    copy = scratch_file(scratch, ".csv")
    decimal: str | None = study.decimal
    chunks, records = [], 0
    with _database().cursor() as database:
        database.execute("SET enable_progress_bar = false")
        dialect, header = find_dialect(database, file, copy, study, skips)
        columns = column_names(header, file.name)
        body = _Body(dialect)
        for table in body.scan(database, copy):
            keep = _are_rows(table, header, skips)
            if keep.any():
                rows = table if keep.all() else table.filter(keep)
                cells = dict(zip(columns, rows.columns, strict=True))
                decimal = decimal or shown_mark(cells, study)
                places = records + np.flatnonzero(keep)
                chunks.append(Chunk.write(pa.table(cells), places, dialect.locate, scratch))
            records += len(table)
    copy.unlink(missing_ok=True)
    body.account_for(records, skips)
    if decimal is None and dialect.delimiter == ";":  # as spreadsheets with decimal commas save
        decimal = EITHER_MARK
    line_by_line = Numbered(f"{file.name}, line", dialect.header_end + 1)
    where = line_by_line if records == body.lines else dialect.locate
    parts = [replace(chunk, decimal=decimal, where=where) for chunk in chunks]
    return Table(file.name, columns, parts, skipped=dict(skips.counts))


@cache  # starting one takes longer than reading a small file
def _database() -> duckdb.DuckDBPyConnection:
    no_downloads = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(
        config={**no_downloads, "enable_external_file_cache": False, "threads": 1}
    )


@dataclass
class _Body:
    """The lines below the header. DuckDB keeps all of a file in memory, so it gets segments."""

    dialect: Dialect
    lines: int = 0
    blank_lines: int = 0

    def scan(self, database: duckdb.DuckDBPyConnection, copy: Path) -> Iterator[pa.RecordBatch]:
        dialect = self.dialect
        columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(dialect.width))
        query = (
            f"FROM read_csv($path, columns={{{columns}}}, delim=$delim, quote=$quote, "
            "escape=$escape, max_line_size=$size, buffer_size=$size, auto_detect=false, "
            "header=false, comment='', new_line='\\n', hive_partitioning=false, "
            "ignore_errors=true, parallel=false)"
        )
        marks = {"delim": dialect.delimiter, "quote": dialect.quote, "escape": dialect.escape}
        blocks = self._blocks()
        while size := self._write_segment(blocks, copy):
            result = database.sql(query, params={"path": str(copy), "size": size + 1024, **marks})
            yield from result.to_arrow_reader(batch_rows(dialect.width))

    def account_for(self, records: int, skips: Skips) -> None:
        """DuckDB reports nothing when an open quotation mark takes the rest of a file, so count."""
        if self.dialect.width > 1 and records == self.lines - self.blank_lines:
            return
        well_formed = sum(1 for _ in self.dialect.record_lines(skips))
        if well_formed != records:
            raise DataError(
                f"The quotation marks in {self.dialect.file.name} leave open whether it has "
                f"{records:,} rows or {well_formed:,}. Save it again as standard CSV."
            )

    def _write_segment(self, blocks: Iterator[bytes], path: Path) -> int:
        """End it outside a quoted cell. A mark with no partner nearby is a letter, as in 5"."""
        quotes = 0
        with path.open("wb") as segment:
            for block in blocks:
                segment.write(block)
                quotes += (recent := block.count(self.dialect.quote.encode()))
                if segment.tell() >= _SEGMENT_BYTES and not (recent and quotes % 2):
                    break
            return segment.tell()

    def _blocks(self) -> Iterator[bytes]:
        """Whole lines, as UTF-8 with one kind of line ending."""
        file, above = self.dialect.file, self.dialect.header_end
        with file.open() as text:
            for _ in range(above):
                text.readline()
            while start := text.read(HEAD_BYTES):
                rest = text.readline(MAX_LINE_BYTES + 1)
                if len(start) - start.rfind("\n") + len(rest) > MAX_LINE_BYTES:
                    raise file.too_long(above + self.lines + start.count("\n") + 1)
                block = (start + rest).rstrip("\x1a").removesuffix("\n").encode() + b"\n"
                self.lines += block.count(b"\n")
                self.blank_lines += len(re.findall(rb"\n(?=\n)", block)) + block.startswith(b"\n")
                yield block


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
