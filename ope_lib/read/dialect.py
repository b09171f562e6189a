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
from ope_lib.read.header import ABOVE_HEADER, TOP_ROWS, find_header
from ope_lib.read.text import TextFile
from ope_lib.study import Study

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    file: TextFile
    delimiter: str
    quote: str
    escape: str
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
    filled = [line for line in top if line.strip()]
    check_width(max(filled[0].count(mark) for mark in ",;\t|") + 1, file.name)
    sample.write_text("".join(filled), "utf-8", newline="\n")
    delimiter, quote, escape = _sniff(database, sample)
    # An apostrophe that starts a cell is more often part of it than a quotation mark.
    if quote != "'" or not any(line[0] == "'" and f"'{delimiter}'" in line for line in filled):
        quote = '"'
    dialect = Dialect(file, delimiter, quote, escape if escape == "\\" else quote)
    records = dialect.split(top, strict=False)
    rows, ends = zip(*((row, records.line_num) for row in islice(records, TOP_ROWS)), strict=True)
    at = find_header(rows, study)
    skips.add(ABOVE_HEADER, sum(any(map(str.strip, row)) for row in rows[:at]))
    header = _without_padding(rows[at:])
    return replace(dialect, width=len(header), header_end=ends[at]), header


def _sniff(database: duckdb.DuckDBPyConnection, sample: Path) -> tuple[str, str, str]:
    """Only the marks are taken from the sniffer: it would skip rows to make a ragged file fit."""
    query = (
        "SELECT Delimiter, Quote, Escape, len(Columns) FROM sniff_csv(?, all_varchar=true, "
        "header=false, comment='', max_line_size=?, buffer_size=?, null_padding=?, ignore_errors=?)"
    )
    size = sample.stat().st_size + 1024
    for padded, lenient in ((False, False), (False, True), (True, True)):
        try:
            (found,) = database.execute(
                query, [str(sample), size, size, padded, lenient]
            ).fetchall()
        except duckdb.InvalidInputException:
            continue
        if found[3] > 1:
            return found[0], found[1], found[2]
    return ",", '"', '"'


def _without_padding(rows: Sequence[list[str]]) -> list[str]:
    """The first row, less any unnamed cells at its end that the rows below do not have."""
    header = rows[0]
    while header and not header[-1].strip():
        if all(len(row) >= len(header) for row in rows if any(row)):
            break
        header = header[:-1]
    return header
