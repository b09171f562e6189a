"""Files as text."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TextIO

from charset_normalizer import from_bytes

from ope_lib.errors import DataError
from ope_lib.limits import MAX_LINE_BYTES
from ope_lib.log.formats.header import TOP_ROWS
from ope_lib.log.formats.sources import Source
from ope_lib.redact import private

HEAD_BYTES = 2**20
UNFINISHED = "unfinished last lines"
# Single-byte encodings cannot be told apart by a few labels, so only the commonest is tried.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@dataclass(frozen=True)
class TextFile:
    source: Source
    encoding: str

    @classmethod
    def of(cls, source: Source, encoding: str | None, is_log: bool = True) -> TextFile:
        """`encoding` is the log's, and holds for another file only if that is not Unicode."""
        if not (encoding and is_log):
            found = _detect(source.head(HEAD_BYTES), source.growing)
            encoding = found if found and found.startswith("utf") else encoding or found
        if encoding is None:
            raise DataError(
                f"{source.name} is not Parquet, Arrow, a workbook or text in a usual encoding. "
                "If it is text, give --encoding NAME."
            )
        return cls(source, encoding)

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def top(self) -> list[str]:
        """The first lines, from which to tell the format."""
        lines, size = [], 0
        for _, line in self.lines():
            lines.append(line)
            size += len(line)
            if (len(lines) >= 2 * TOP_ROWS or size > HEAD_BYTES) and line.strip():
                break
        return lines

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with self.source.open() as content:
            try:
                errors = "ope.cut" if self.source.growing else None
                yield io.TextIOWrapper(content, self.encoding, errors)
            except UnicodeDecodeError as error:
                near = error.object[max(0, error.start - 20) : error.end + 20]
                raise DataError(
                    f"{self.name} is not all {self.encoding} text: it holds {private(near)}. "
                    "Give its encoding, such as --encoding cp1252."
                ) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, less the marks with which Windows starts and ends a file."""
        with self.open() as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_LINE_BYTES:
                    raise self.too_long(number)
                yield number, line.strip("\ufeff\x1a")

    def too_long(self, line: int) -> DataError:
        return DataError(
            f"{self.name}, line {line} is longer than the limit of {MAX_LINE_BYTES // 2**20} MB. "
            "Write one record to a line."
        )


def _detect(head: bytes, growing: bool) -> str | None:
    if head.isascii() and b"\0" not in head:
        return "utf_8"
    if (growing or len(head) == HEAD_BYTES) and (end := head.rfind(b"\n")) > 0:
        head = head[: end + end % 2]  # whole characters only
    # A log is no prose, so let odd text pass. UTF-8 is never valid by chance, and wins.
    matches = from_bytes(head, threshold=2, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    best = min(matches, key=lambda match: (match.encoding != "utf_8", match.chaos), default=None)
    return best.encoding if best else None


def _without_cut_letter(error: UnicodeError) -> tuple[str, int]:
    if isinstance(error, UnicodeDecodeError) and error.reason.endswith(" data"):  # which ran out
        return "", error.end
    raise error


codecs.register_error("ope.cut", _without_cut_letter)
