"""A Table is a list of parts. Each can be sent to a worker, which reads it in batches."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, pairwise
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import DataError, listing, suggest
from ope_lib.log.merge import merge
from ope_lib.log.numbers import to_numbers
from ope_lib.redact import private

PART_ROWS = 131_072
BATCH_CELLS = 4_000_000
_UNNAMED = re.compile(r"|Unnamed: \d+(?:\.\d+|_level_\d+)*")


class Part(Protocol):
    """A run of rows from one source."""

    @property
    def rows(self) -> int: ...

    @property
    def decimal(self) -> str | None:
        """The decimal mark of numbers held as text, where it is known."""

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        """The rows in order, at most `size` at a time."""

    def locate(self, row: int) -> str:
        """Where the user finds this part's row, such as "log.csv, line 17". May be slow."""


@dataclass(frozen=True)
class FramePart:
    frame: pd.DataFrame
    decimal: str | None = None

    @property
    def rows(self) -> int:
        return len(self.frame)

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        chosen = self.frame.take([self.frame.columns.get_loc(name) for name in columns], axis=1)
        return in_slices(chosen, size)

    def locate(self, row: int) -> str:
        return f"row {self.frame.index[row]}"


@dataclass(frozen=True)
class Batch:
    frame: pd.DataFrame
    rows: Ints  # ascending numbers of these rows in the whole table
    decimal: str | None = None
    currencies: dict[str, set[str]] = field(default_factory=dict)  # met by `numbers`, by column

    def __len__(self) -> int:
        return len(self.rows)

    def numbers(self, column: str) -> Floats:
        signs = self.currencies.setdefault(column, set())
        return to_numbers(self.frame[column], self.decimal, signs)

    def matrix(self, columns: Sequence[str]) -> Floats:
        by_column, frame = np.empty((len(columns), len(self))), self.frame[list(columns)]
        held = np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in frame.dtypes], bool)
        by_column[held] = frame.loc[:, held].to_numpy(float).T  # pandas charges for each call
        for place in np.flatnonzero(~held).tolist():
            by_column[place] = self.numbers(columns[place])
        return by_column.T

    def where(self, keep: Bools) -> Batch:
        return self if keep.all() else Batch(self.frame[keep], self.rows[keep], self.decimal)

    def take(self, places: Ints) -> Batch:
        return Batch(self.frame.take(places), self.rows[places], self.decimal)


@dataclass(frozen=True)
class PlacedPart:
    """A part, and the number of its first row in the table."""

    part: Part
    start: int

    def batches(self, columns: Sequence[str], width: int = 0) -> Iterator[Batch]:
        """`width` is how many more values a row will need in memory, beside its columns."""
        columns = list(dict.fromkeys(columns))
        size = batch_rows(len(columns) + width)
        start = self.start
        for frame in self.part.frames(columns, size):
            yield Batch(frame, np.arange(start, start + len(frame)), self.part.decimal)
            start += len(frame)


@dataclass(frozen=True)
class Table:
    name: str  # for messages; holds no credentials
    columns: Sequence[str]
    parts: Sequence[Part]
    defaults: dict[str, Any] = field(default_factory=dict)  # Study options that its format implies
    notes: Sequence[str] = ()
    skipped: dict[str, int] = field(default_factory=dict)  # lines that are not rows, by kind
    index: pd.Index | None = None  # of a DataFrame, by which other frames are matched to it
    typed: bool = False  # its format has types, so text in it is meant as text
    keys: Mapping[str, str | None] = field(default_factory=dict)  # its partition's, until combined
    joined: Mapping[str, bool] = field(default_factory=dict)  # another table's columns: typed?

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str = "the table") -> Table:
        columns = distinct([str(column).strip() for column in frame.columns], name)
        frame = frame.set_axis(pd.Index(columns, dtype=object), axis=1)
        frame.columns.get_indexer(columns[:1])  # builds the lookup table before threads share it
        count = -(-len(frame) // PART_ROWS)
        if len(frame) > PART_ROWS // 4:
            count += count % 2  # equal parts, in pairs, keep cores evenly busy
        edges = np.linspace(0, len(frame), count + 1).astype(int)
        parts = [FramePart(frame.iloc[start:end]) for start, end in pairwise(edges)]
        return cls(name, columns, parts, index=frame.index, typed=True)

    @cached_property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @cached_property
    def placed_parts(self) -> list[PlacedPart]:
        starts = accumulate((part.rows for part in self.parts), initial=0)
        return [PlacedPart(part, start) for part, start in zip(self.parts, starts, strict=False)]

    @property
    def named_columns(self) -> list[str]:
        """Without the index column that pandas and R write."""
        return [column for column in self.columns if not _UNNAMED.fullmatch(column)]

    def batches(self, columns: Sequence[str], width: int = 0) -> Iterator[Batch]:
        return (batch for placed in self.placed_parts for batch in placed.batches(columns, width))

    def in_one_currency(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Its batches. Each column that the caller reads as numbers must keep to one currency."""
        met: dict[str, set[str]] = {}
        for batch in self.batches(columns):
            yield batch
            require_one_currency(met := merge(met, batch.currencies), self.name)

    def locate(self, row: int) -> str:
        placed = next(each for each in self.placed_parts if row < each.start + each.part.rows)
        return placed.part.locate(row - placed.start)

    def find(self, name: str) -> str | None:
        """The column that the user means by `name`, whatever its letter case and spacing."""
        if name in self.columns:
            return name
        alike = [column for column in self.columns if fold(column) == fold(name)]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise DataError(
                f"There is no column {name!r} in {self.name}. {suggest(name, self.columns)}"
            )
        return column


@dataclass(frozen=True)
class Cells:
    """Columns of a table that should hold numbers."""

    table: Table
    columns: Sequence[str]

    def first_unread(self) -> str | None:
        """Where the user finds a cell that holds something else."""
        for batch in self.table.batches(self.columns):
            for column in self.columns:
                text = batch.frame[column].astype("str").fillna("").str.strip()
                if (unread := ~np.isfinite(batch.numbers(column)) & (text != "").to_numpy()).any():
                    where = self.table.locate(int(batch.rows[first := unread.argmax()]))
                    return f"{where} has {private(text.iloc[first])} in column {column!r}."
        return None


def require_one_currency(currencies: dict[str, set[str]], table: str = "the log") -> None:
    for column, signs in currencies.items():
        if len(signs) > 1:
            raise DataError(
                f"Column {column!r} of {table} has amounts in {listing(sorted(signs))}, which "
                "cannot be compared. Convert them to one currency."
            )


def joined(batches: Sequence[Batch]) -> list[Batch]:
    """Neighbours whose columns are stored alike, as one batch."""
    runs = (list(run) for _, run in groupby(batches, lambda b: (b.decimal, *b.frame.dtypes)))
    return [
        Batch(
            pd.concat(b.frame for b in run), np.concatenate([b.rows for b in run]), run[0].decimal
        )
        for run in runs
    ]


def in_slices(frame: pd.DataFrame, size: int) -> Iterator[pd.DataFrame]:
    for start in range(0, len(frame), size):
        yield frame.iloc[start : start + size] if len(frame) > size else frame


def batch_rows(width: int) -> int:
    return min(PART_ROWS, max(1, BATCH_CELLS // max(1, width)))


def distinct(columns: list[str], table: str) -> list[str]:
    if twice := [column for column, count in Counter(columns).items() if count > 1]:
        raise DataError(f"Two columns of {table} are named {twice[0]!r}. Rename or drop one.")
    return columns


@lru_cache(maxsize=1024)  # many files have the same names
def fold(name: str) -> str:
    """The form in which two spellings of a column's name are equal."""
    return name.strip().casefold().replace(" ", "_").replace("-", "_")


Job = Sequence[PlacedPart]  # what one worker reads at a go


def split(parts: Job, count: int, largest: float = np.inf) -> list[Job]:
    """About `count` runs of parts. The cores play no part, so sums never depend on them."""
    size = min(largest, sum(placed.part.rows for placed in parts) / count)
    runs: list[list[PlacedPart]] = []
    for placed in parts:
        if not runs or placed.start - runs[-1][0].start >= size:
            runs.append([])
        runs[-1].append(placed)
    return list(runs)


def jobs(parts: Job) -> list[Job]:
    """Enough to share among workers, and few enough that their summaries are cheap."""
    return split(parts, 16, largest=1_000_000)
