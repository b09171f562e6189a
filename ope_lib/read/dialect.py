"""How a CSV file is laid out: its marks, its header, and the line on which each record starts."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from ope_lib.errors import DataError
from ope_lib.limits import MAX_LINE_BYTES
from ope_lib.read.faults import Skips, check_width
from ope_lib.read.header import ABOVE_HEADER, TOP_ROWS, count_known, find_header
from ope_lib.read.text import TextFile
from ope_lib.study import Study

_DELIMITERS = ",;\t|"

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    file: TextFile
    delimiter: str
    quote: str = '"'
    escape: str = '"'
    width: int = 0
    header_end: int = 0  # the header's last line

    def split(self, lines: Iterable[str], strict: bool) -> Any:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=None if self.escape == self.quote else self.escape,
            skipinitialspace=True,
            strict=strict,
        )

    def first_rows(self, top: list[str]) -> tuple[Sequence[list[str]], Sequence[int]]:
        """The rows in `top` that are not empty, and the line on which each ends."""
        records = self.split(top, strict=False)
        numbered = ((row, records.line_num) for row in records if any(map(str.strip, row)))
        rows, ends = zip(*islice(numbered, TOP_ROWS), strict=True)
        return rows, ends

    def record_lines(self, skips: Skips) -> Iterator[int]:
        """The first line of each well-formed record: slow, but exact where DuckDB is not."""
        taken: list[str] = []
        records = self.split(self._body(taken), strict=True)
        while True:
            taken.clear()
            line = self.header_end + records.line_num + 1
            where = f"{self.file.name}, line {line}"
            try:
                cells = next(records)
            except StopIteration:
                return
            except csv.Error:
                # Which rows the mark has swallowed is unknown, so this line cannot be dropped.
                raise DataError(
                    f"{where}: a quotation mark is not closed at the end of its cell: "
                    f"{taken[0].strip()[:80]!r}. Close it, or write it twice in a quoted cell."
                ) from None
            if len(cells or [""]) >= self.width and not any(cells[self.width :]):
                yield line
            elif any(map(str.strip, cells)):
                problem = f"the header has {self.width} cells, but this line has {len(cells)}"
                skips.malformed(where, problem, taken[0])

    def locate(self, record: int) -> str:
        line = next(islice(self.record_lines(Skips(drop_invalid=True)), record, None))
        return f"{self.file.name}, line {line}"

    def _body(self, taken: list[str]) -> Iterator[str]:
        padding = re.compile(f"{self.quote} +(?={re.escape(self.delimiter)}|$)")
        for _, line in islice(self.file.lines(), self.header_end, None):
            taken.append(line)
            yield padding.sub(self.quote, line)


def find_dialect(
    database: duckdb.DuckDBPyConnection, file: TextFile, sample: Path, study: Study, skips: Skips
) -> tuple[Dialect, list[str]]:
    """Also returns the header's cells. `sample` is a path that may be written to."""
    top = file.top
    dialect = max((Dialect(file, mark) for mark in _DELIMITERS), key=lambda d: _fit(d, top, study))
    # The sniffer also takes '90s for a quotation and C:\ for an escape, so standard CSV goes first.
    if top[0].startswith("'") or not _is_standard(dialect, top):
        sample.write_text("".join(filter(str.strip, top)), "utf-8", newline="\n")
        dialect = _with_sniffed_quotes(dialect, database, sample)
    rows, ends = dialect.first_rows(top)
    at = find_header(rows, study)
    skips.add(ABOVE_HEADER, at)
    header = _without_padding(rows[at:])
    return replace(dialect, width=len(header), header_end=ends[at]), header


def _fit(dialect: Dialect, top: list[str], study: Study) -> tuple[int, ...]:
    """The header decides. Left to itself, DuckDB would skip it to split a column of A|B|C|D."""
    rows, _ = dialect.first_rows(top)
    check_width(len(rows[0]), dialect.file.name)
    at = find_header(rows, study)
    width = len(rows[at])
    alike = sum(len(row) == width > 1 for row in rows[at:])
    return count_known(rows[at], study), alike, -at, width


def _is_standard(dialect: Dialect, top: list[str]) -> bool:
    try:
        list(dialect.split(top, strict=True))
    except csv.Error:
        return False
    return True


def _with_sniffed_quotes(
    dialect: Dialect, database: duckdb.DuckDBPyConnection, sample: Path
) -> Dialect:
    query = (
        "SELECT Quote, Escape FROM sniff_csv($path, delim=$delim, all_varchar=true, "
        "comment='', max_line_size=$size, buffer_size=$size)"
    )
    given = {"path": str(sample), "delim": dialect.delimiter, "size": sample.stat().st_size + 1024}
    try:
        ((quote, escape),) = database.execute(query, given).fetchall()
    except duckdb.InvalidInputException:  # a broken file, whose bad line is named later
        return dialect
    quote = quote if quote == "'" else '"'
    return replace(dialect, quote=quote, escape=escape if escape == "\\" else quote)


def _without_padding(rows: Sequence[list[str]]) -> list[str]:
    """The first row, less any unnamed cells at its end that the rows below do not have."""
    header = rows[0]
    while header and not header[-1].strip():
        if all(len(row) >= len(header) for row in rows):
            break
        header = header[:-1]
    return header
