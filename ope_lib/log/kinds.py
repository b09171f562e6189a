"""A column is typed once, here, for models, segments, and users' own code and checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.arrays import Floats
from ope_lib.log.labels import Labels, holds_lists, to_lists
from ope_lib.log.numbers import MISSING_WORDS, as_text, to_numbers
from ope_lib.log.table import Batch, Table
from ope_lib.log.times import to_times

# `digits` are numbers that may be names: as numbers, 007 would equal 7, and long ids each other.
Kind = Literal["truth", "whole", "real", "digits", "text", "category", "time", "list"]
NUMERIC: dict[Kind, str] = {"truth": "bool", "whole": "int64", "real": "float64"}

LONG_TEXT = 64  # characters
_DIGITS = r"(?:0\d+|\d{16,})$"
_TRUTHS = ["true", "false"]


@dataclass(frozen=True)
class Clock:
    """The column that says when each decision was made, and how to read it."""

    column: str | None = None
    format: str | None = None
    zone: str = "UTC"

    def seconds(self, cells: pd.Series) -> Floats:
        return to_times(cells, self.format if cells.name == self.column else None, self.zone)

    def times(self, cells: pd.Series) -> pd.Series:
        micros = pd.Series(np.round(self.seconds(cells) * 1e6), cells.index)
        return pd.to_datetime(micros, unit="us", utc=True).dt.tz_convert(self.zone)


NO_CLOCK = Clock()


@dataclass(frozen=True, eq=False)
class Kinds:
    """The kind of each column, decided on every row so that all batches agree."""

    by_column: dict[str, Kind]  # a column with none stays as it is stored
    clock: Clock = NO_CLOCK
    categories: dict[str, pd.CategoricalDtype] = field(default_factory=dict)

    @classmethod
    def of(cls, batches: Iterable[Batch], columns: Sequence[str], clock: Clock = NO_CLOCK) -> Kinds:
        seen: dict[str, set[Kind]] = defaultdict(set)
        categories: dict[str, pd.CategoricalDtype] = {}
        for batch in batches:
            for column in columns:
                if isinstance(dtype := batch.frame[column].dtype, pd.CategoricalDtype):
                    names = categories.get(column, dtype).categories.append(dtype.categories)
                    categories[column] = pd.CategoricalDtype(names.unique(), dtype.ordered)
                if column == clock.column:
                    seen[column] = {"time"}
                elif "text" not in seen[column]:
                    seen[column].add(_kind(batch, column))
        return cls({column: _common(seen[column]) for column in columns}, clock, categories)

    @classmethod
    def of_table(cls, table: Table, columns: Sequence[str], clock: Clock = NO_CLOCK) -> Kinds:
        """Where the format has types they hold, and only categories need to be brought together."""
        if table.typed:
            text = [name for name in columns if not table.joined.get(name, True)]
            first = (batch.frame for batch in table.batches(columns))
            columns = list(next(first, pd.DataFrame()).select_dtypes("category")) + text
        return cls.of(table.batches(columns) if columns else [], columns, clock)

    def frame(self, batch: Batch, columns: Sequence[str]) -> pd.DataFrame:
        """Times are on the clock's wall, and text has lost the spaces around it."""
        typed = {name: self.column(batch, name).array for name in columns if name in self.by_column}
        frame = batch.frame[list(columns)]
        for name, values in typed.items():
            frame[name] = values
        return frame

    def column(self, batch: Batch, name: str) -> pd.Series:
        cells, kind = batch.frame[name], self.by_column.get(name)
        if kind == "time":
            return self.clock.times(cells).dt.tz_localize(None)
        if kind == "category":  # astype would take the same categories in another order as equal
            wanted = self.categories[name]
            return cells.astype("category").cat.set_categories(wanted.categories, wanted.ordered)
        if kind in NUMERIC:
            numbers = cells if cells.dtype.kind in "iu" else batch.numbers(name)
            return pd.Series(numbers, cells.index).astype(NUMERIC[kind])
        return cells if kind is None or holds_lists(cells) else _trimmed(cells)

    def numbers(self, batch: Batch, name: str) -> Floats:
        """Times count seconds. NaN stands for a word, even for one such as Y or F."""
        cells, kind = batch.frame[name], self.by_column[name]
        if kind == "time":
            return self.clock.seconds(cells)
        if kind in NUMERIC:
            return batch.numbers(name)
        codes, distinct = pd.factorize(_trimmed(cells))
        text = pd.Series(distinct)
        numbers = to_numbers(text.where(text.str.contains(r"\d")), batch.decimal)
        found: Floats = np.append(numbers, np.nan)[codes]
        return found

    def words(self, batch: Batch, name: str, merged: Floats | tuple[()] = ()) -> Labels:
        """What the column's numbers leave unsaid. A cell that is only a number is empty here,
        unless that number is among `merged`."""
        cells, numbers = _trimmed(batch.frame[name]), self.numbers(batch, name)
        worded = ~np.isfinite(numbers) | np.isin(numbers, merged) | cells.str.match(_DIGITS)
        return Labels.of(cells.where(worded))

    def merged_numbers(self, batches: Iterable[Batch], name: str) -> Floats:
        """Those that different cells are read as, such as $10 and €10. NaN stands for any that is
        not finite, such as NA, inf and an empty cell."""
        pairs = []
        for batch in batches:
            cells, numbers = batch.frame[name], self.numbers(batch, name)
            finite = np.isfinite(numbers)
            doubtful = ~finite if _measured(cells) else np.ones(len(cells), bool)
            if doubtful.any():
                labels = Labels.of(cells[doubtful])
                codes, first = np.unique(labels.codes, return_index=True)
                read = np.where(finite, numbers, np.nan)[doubtful][first]
                pairs.append(pd.Series(read, labels.names.append(pd.Index([""]))[codes]))
        found = pd.concat(pairs) if pairs else pd.Series(dtype=float)
        found = found[~found.index.duplicated()]
        return np.unique(found[found.duplicated()].to_numpy())

    def vectors(self, batch: Batch, name: str) -> Floats | None:
        """Rows × the lists' length. None unless all are of numbers, and equally long or empty."""
        lists = _number_lists(batch.frame[name])
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        width, items = lengths.max(initial=0), lists.flatten()
        if not np.isin(lengths, [0, width]).all() or pa.types.is_boolean(items.type):
            return None
        try:
            numbers = items.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        vectors = np.full((len(batch), width), np.nan)
        vectors[lengths > 0] = numbers.reshape(np.count_nonzero(lengths), width)
        return vectors


def cell_width(cells: pd.Series) -> int:
    """How many numbers take as much memory as one of these cells."""
    if holds_lists(cells):
        return 1 + max(map(np.size, cells.dropna()), default=0)
    length = 0 if cells.dtype.kind != "O" else cells.astype("str").str.len().mean()
    return int(length // 8) if length > LONG_TEXT else 1


def _measured(cells: pd.Series) -> bool:
    """Stored as numbers, or many plain ones, whose spelling says nothing more."""
    if cells.dtype.kind in "biuf":
        return True
    with suppress(pa.ArrowInvalid):
        return len(as_text(cells).cast(pa.float64())[:1000].unique()) > 500
    return False


def _number_lists(cells: pd.Series) -> pa.Array:
    """As `to_lists`, without writing out numbers that are held in Python's lists and arrays."""
    if cells.dtype == object:
        with suppress(pa.ArrowException, ValueError, TypeError):
            lists = pa.array(cells, from_pandas=True)
            if pa.types.is_list(lists.type) and pa.types.is_floating(lists.type.value_type):
                return lists
    return to_lists(cells)


def _kind(batch: Batch, column: str) -> Kind:
    cells = batch.frame[column]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "category"
    if holds_lists(cells):
        return "list"
    if cells.dtype.kind == "M":
        return "time"
    if cells.dtype.kind in "biuf":
        plain = cells.dtype.kind != "f" and not cells.hasnans
        return "real" if not plain else "truth" if cells.dtype.kind == "b" else "whole"
    # Most columns of words show it at once, and parsing words is slow.
    if len(batch) > 100 and _kind(batch.where(np.arange(len(batch)) < 100), column) == "text":
        return "text"
    numbers = batch.numbers(column)
    doubtful = ~(numbers != np.round(numbers)) | np.isnan(numbers)  # a fraction is no word
    first = ~as_text(cells[doubtful]).to_pandas().duplicated().to_numpy()
    text, read = _trimmed(cells[doubtful][first]).str.lower(), numbers[doubtful][first]
    truth, filled = text.isin(_TRUTHS), text.notna() & ~text.isin(MISSING_WORDS)
    if (filled & ~truth & (np.isnan(read) | ~text.str.contains(r"\d|inf"))).any():
        bracketed = doubtful.all() and text[filled].str.fullmatch(r"(?s)\[.*\]").all()
        return "list" if bracketed else "text"
    if text.str.match(_DIGITS).any():
        return "digits"
    if not doubtful.all():
        return "real"
    whole = text.str.fullmatch(r"[+-]?\d{1,15}")
    return "truth" if truth.all() else "whole" if whole.all() else "real"


def _common(kinds: set[Kind]) -> Kind:
    """A batch of empty cells seems to hold numbers, so those give way to any other kind."""
    others = kinds - set(NUMERIC)
    if len(others) > 1:
        return "category" if others == {"category", "text"} else "text"
    return next(iter(others or kinds)) if others or len(kinds) == 1 else "real"


def _trimmed(cells: pd.Series) -> pd.Series:
    text = pd.Series(pd.array(as_text(cells), "str"), cells.index, name=cells.name).str.strip()
    return text.mask(text == "")
