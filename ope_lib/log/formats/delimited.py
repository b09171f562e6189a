"""CSV and its relatives, read by Arrow with every cell as text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ope_lib.arrays import Bools, Ints
from ope_lib.errors import DataError
from ope_lib.limits import MAX_LINE_BYTES
from ope_lib.log.formats.arrow import column_names
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.decimals import shown_mark
from ope_lib.log.formats.dialect import Dialect, find_dialect
from ope_lib.log.formats.faults import Skips
from ope_lib.log.formats.header import REPEATED_HEADER
from ope_lib.log.formats.text import UNFINISHED, TextFile
from ope_lib.log.numbers import EITHER_MARK
from ope_lib.log.table import Table, batch_rows
from ope_lib.redact import private
from ope_lib.study import Study

_BLOCK_BYTES = 2**23


def read_delimited(file: TextFile, study: Study, scratch: Path) -> Table:
    skips = Skips(study.drop_invalid)
    dialect, header, header_end = find_dialect(file, study, skips)
    columns = column_names(header, file.name)
    body = _Body(file, dialect, columns, skips)
    decimal: str | None = study.decimal
    chunks = []
    for text, span in body.blocks(header_end):
        table, lines = body.parse(text, span)
        if not (keep := _are_rows(table, header, skips)).all():
            table, lines = table.filter(keep), lines[keep]
        count = -(-len(table) // batch_rows(len(columns)))
        for piece in range(count):
            rows = slice(len(table) * piece // count, len(table) * (piece + 1) // count)
            part = table[rows].combine_chunks()
            decimal = decimal or shown_mark(dict(zip(columns, part.columns, strict=True)), study)
            chunks.append(Chunk.write(part, lines[rows], f"{file.name}, line", scratch))
    if decimal is None and dialect.delimiter != ",":  # as spreadsheets with decimal commas save
        decimal = EITHER_MARK
    parts = [replace(chunk, decimal=decimal) for chunk in chunks]
    return Table(file.name, columns, parts, skipped=dict(skips.counts))


@dataclass(frozen=True)
class _Body:
    """The lines below the header."""

    file: TextFile
    dialect: Dialect
    columns: list[str]
    skips: Skips

    def blocks(self, above: int) -> Iterator[tuple[str, range]]:
        """Whole records, and their lines. Arrow would let an open quotation mark swallow rows."""
        line, left = above + 1, ""
        with self.file.open() as stream:
            for _ in range(above):
                stream.readline()
            while len(left) <= MAX_LINE_BYTES and (start := stream.read(_BLOCK_BYTES)):
                rest = stream.readline(MAX_LINE_BYTES + 1)
                if len(start) - start.rfind("\n") + len(rest) > MAX_LINE_BYTES:
                    raise self.file.too_long(line + (left + start).count("\n"))
                text = f"{left}{start}{rest}".rstrip("\x1a").replace("\n\ufeff", "\n")
                text = text if text.endswith("\n") else self._finished(text)
                end = self.dialect.whole_records(text)
                first, line, left = line, line + text.count("\n", 0, end), text[end:]
                if end:
                    yield self.dialect.standard(text[:end]), range(first, line)
        if left:  # which rows the mark has swallowed is unknown, so this line cannot be dropped
            raise DataError(
                f"{self.file.name}, line {line}: a quotation mark is not closed at the end of its "
                f"cell: {private(left.partition(chr(10))[0])}. Close it, or write it "
                "twice in a quoted cell."
            )

    def _finished(self, text: str) -> str:
        """End the last line, or drop it if its writer is still short of its last cell."""
        end = text.rfind("\n") + 1
        above, last = text[:end], f"{text[end:]}\n"
        if self.file.source.growing and self.dialect.whole_records(above) == len(above):
            closed = self.dialect.whole_records(last)
            if not (closed and len(self._cells(self.dialect.standard(last))[0])):
                self.skips.add(UNFINISHED)
                return above
        return f"{text}\n"

    def parse(self, text: str, span: range) -> tuple[pa.Table, Ints]:
        """The well-formed records, and the line on which each starts."""
        table, ragged = self._cells(text)
        lines = np.arange(span.start, span.stop)
        if len(table) + len(ragged) < len(lines):  # some cells hold line breaks
            heights = [record.count("\n") for record in re.findall(self.dialect.record, text)]
            lines = span.start + np.cumsum([0, *heights[:-1]])
        trimmed = {}
        for row in ragged:
            line, extra = lines[row.number - 1], row.actual_columns - row.expected_columns
            if extra > 0 and row.text.endswith(self.dialect.delimiter * extra):
                trimmed[line] = f"{row.text[:-extra]}\n"
            elif row.text.replace(self.dialect.delimiter, "").replace('""', "").strip():
                problem = f"the header has {len(self.columns)} cells, but this line has"
                where = f"{self.file.name}, line {line}"
                self.skips.malformed(where, f"{problem} {row.actual_columns}", row.text)
        lines = np.delete(lines, [row.number - 1 for row in ragged])
        if not trimmed:
            return table, lines
        table = pa.concat_tables([table, self._cells("".join(trimmed.values()))[0]])
        lines = np.append(lines, list(trimmed))
        return table.take(lines.argsort()), np.sort(lines)

    def _cells(self, text: str) -> tuple[pa.Table, list[csv.InvalidRow]]:
        content = pa.py_buffer(text.encode())
        reading = csv.ReadOptions(column_names=self.columns, block_size=_BLOCK_BYTES // 4 + 1)
        reading.use_threads = len(content) > reading.block_size
        parsing = csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.quote,
            newlines_in_values=self.dialect.quote in text,
            ignore_empty_lines=False,
        )
        as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(self.columns, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )
        with suppress(pa.ArrowInvalid):
            read = csv.read_csv if reading.use_threads else csv.open_csv  # which starts sooner
            return pa.table(read(content, reading, parsing, as_text)), []
        # Arrow numbers ragged rows only on one thread, and a long line needs a block to fit it.
        ragged: list[csv.InvalidRow] = []

        def set_aside(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        reading.use_threads, reading.block_size = False, len(content) + 1
        parsing.invalid_row_handler = set_aside
        return csv.read_csv(content, reading, parsing, as_text), ragged


def _are_rows(table: pa.Table, header: list[str], skips: Skips) -> Bools:
    """False for empty rows, and for the headers of files that were joined end to end."""
    empty, repeated = np.ones(len(table), bool), np.ones(len(table), bool)
    for name, column in zip(header, table.columns, strict=True):
        cells = pc.utf8_trim(column, " \t\xa0\ufeff")
        same = pc.equal(cells, pa.scalar(name.strip(), pa.string())).to_numpy() == 1
        blank = ~(pc.binary_length(cells).to_numpy() > 0)
        empty, repeated = empty & blank, repeated & (same if name.strip() else blank)
        if not (empty | repeated).any():
            break
    skips.add(REPEATED_HEADER, int(repeated.sum()))
    return ~(empty | repeated)
