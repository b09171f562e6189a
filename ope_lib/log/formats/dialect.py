"""How a CSV file is laid out: its marks and its header."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow.compute as pc

from ope_lib.limits import MAX_LINE_BYTES
from ope_lib.log.formats.faults import Skips, check_width
from ope_lib.log.formats.header import ABOVE_HEADER, SURE, TOP_ROWS, count_known, find_header
from ope_lib.log.formats.text import TextFile
from ope_lib.study import Study

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    backslash: bool = False  # escapes a quotation mark, which standard CSV writes twice

    @property
    def record(self) -> str:
        """A pattern for a record in which each quoted cell is closed at its end."""
        mark = re.escape(self.delimiter)
        cell = rf" *+(?:{self._quoted} *+|[^ {self.quote}{mark}\n][^{mark}\n]*+|)"
        return rf"(?>(?:[^{self.quote}\n]*+|{cell}(?:{mark}{cell})*)\n)"

    @property
    def _quoted(self) -> str:
        quote = self.quote
        inside = rf"[^{quote}\\]++|\\[\s\S]" if self.backslash else f"[^{quote}]++"
        return f"{quote}(?>(?:{inside}|{quote}{quote})*){quote}"

    def whole_records(self, text: str) -> int:
        """The length of the records at the start of `text`, which ends in a line break."""
        # Arrow's engine is the faster, but cannot say where a match ends. It never backtracks.
        record = re.sub(r"(?<=[*+])\+", "", self.record).replace("(?>", "(?:")
        if self.quote not in text or _has(text, f"^{record}*$"):
            return len(text)
        found = re.match(f"{self.record}*", text)
        return found.end() if found else 0

    def standard(self, text: str) -> str:
        """Without spaces around quoted cells or backslashes, which Arrow would take for letters."""
        quote, mark = self.quote, re.escape(self.delimiter)
        padding = rf"(?:^|[{mark}\n]) +{quote}|{quote} +[{mark}\n]"
        if quote not in text or not (self.backslash or _has(text, padding)):
            return text
        pieces = re.split(rf"(?<![^{mark}\n]) *+({self._quoted}) *+", text)
        if self.backslash:
            meant = {f"\\{quote}": 2 * quote, "\\\\": "\\"}
            pieces[1::2] = (
                re.sub(r"\\.", lambda pair: meant.get(pair[0], pair[0]), cell)
                for cell in pieces[1::2]
            )
        return "".join(pieces)

    def first_rows(
        self, top: str, most: int = TOP_ROWS
    ) -> tuple[Sequence[list[str]], Sequence[int]]:
        """The rows in `top` that are not empty, and the line on which each ends."""
        lines = (f"{line}\n" for line in self.standard(top).split("\n"))
        records = csv.reader(lines, delimiter=self.delimiter, quotechar=self.quote)
        numbered = ((row, records.line_num) for row in records if any(map(str.strip, row)))
        rows, ends = zip(*islice(numbered, most), strict=True)
        return rows, ends


def find_dialect(file: TextFile, study: Study, skips: Skips) -> tuple[Dialect, list[str], int]:
    """Also returns the header's cells, and its last line."""
    top = "".join(file.top).removesuffix("\n") + "\n"
    quote = "'" if re.match(r"'[^'\n]*'[,;\t|\n]", top) else '"'
    options = [Dialect(mark, quote) for mark in ",;\t|" if mark in top] or [Dialect(",", quote)]
    dialect = options[0]
    if len(options) > 1:
        dialect = max(options, key=lambda option: _fit(option, top, file.name, study))
    escaped = Dialect(dialect.delimiter, quote, backslash=True)
    if dialect.whole_records(top) < escaped.whole_records(top) == len(top):
        dialect = escaped
    rows, ends = dialect.first_rows(top, 1)
    if count_known(rows[0], study) < SURE or not rows[0][-1].strip():  # the rows below must tell
        rows, ends = dialect.first_rows(top)
    at = find_header(rows, study)
    skips.add(ABOVE_HEADER, at)
    return dialect, _without_padding(rows[at:]), ends[at]


def _has(text: str, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).as_py())


def _fit(dialect: Dialect, top: str, name: str, study: Study) -> tuple[int, ...]:
    """The header decides, so that a column of A|B|C|D does not pass for the table."""
    rows, _ = dialect.first_rows(top)
    check_width(len(rows[0]), name)
    at = find_header(rows, study)
    width = len(rows[at])
    alike = sum(len(row) == width > 1 for row in rows[at:])
    return count_known(rows[at], study), alike, -at, width


def _without_padding(rows: Sequence[list[str]]) -> list[str]:
    """The first row, less any unnamed cells at its end that the rows below do not have."""
    header = rows[0]
    while header and not header[-1].strip() and any(len(row) < len(header) for row in rows):
        header = header[:-1]
    return header
