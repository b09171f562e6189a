"""What a split asks of a row: in Python, in words and in SQL."""

from __future__ import annotations

import unicodedata
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, FiniteFloat

from ope_lib.arrays import Bools, Floats
from ope_lib.errors import DataError
from ope_lib.log.kinds import Clock
from ope_lib.log.labels import Labels, label_names
from ope_lib.log.numbers import MISSING_WORDS, as_text
from ope_lib.log.table import Batch, Table
from ope_lib.redact import private

Scale = Literal["number", "truth", "time"]


class Below(BaseModel):
    """A number, a truth as 0 or 1, or a time as seconds on the clock's wall, below a threshold."""

    kind: Scale
    column: str
    threshold: FiniteFloat | None  # None: any value is below it
    gaps: bool  # whether an empty cell counts as below

    def holds(self, batch: Batch, clock: Clock) -> Bools:
        values = read_numbers(batch, self.column, clock if self.kind == "time" else None)
        below = True if self.threshold is None else values < self.threshold
        return np.where(np.isnan(values), self.gaps, below)

    def text(self, holds: bool) -> str:
        if self.threshold is None:
            return f"{self.column} is {'not ' * holds}empty"
        test = f"{'<' if holds else '≥'} {self._bound}"
        test = f"is {str(not holds).lower()}" if self.kind == "truth" else test
        return f"{self.column} {test}{' or empty' * (self.gaps == holds)}"

    def sql(self) -> str:
        name = sql_quoted(self.column, '"')
        text = f"COALESCE(CAST({name} AS TEXT), '')"
        # In DuckDB NaN is the largest number, and in SQLite empty text is 0.
        gap = f"LOWER({text}) {'IN' if self.gaps else 'NOT IN'} ('', 'nan', '-nan')"
        if self.threshold is None:
            return gap
        test = {
            # Without the exponent, DuckDB would read the threshold as a decimal.
            "number": f"CAST({name} AS DOUBLE PRECISION) < {self._bound}"
            + "e0" * ("e" not in self._bound),
            "truth": f"LOWER(TRIM({text})) IN ('false', '0', '0.0')",
            "time": f"REPLACE({text}, 'T', ' ') < '{self._bound}'",
        }[self.kind]
        return f"{gap} {'OR' if self.gaps else 'AND'} {test}"

    @property
    def _bound(self) -> str:
        if self.kind != "time":
            return repr(self.threshold).removesuffix(".0")
        # No zeros at the end, so that as text it sorts before every spelling of the same time.
        moment = pd.Timestamp(round((self.threshold or 0) * 1e6), unit="us")
        whole = moment.isoformat(" ", "microseconds").rstrip("0").removesuffix(".")
        return str(whole.removesuffix(":00").removesuffix(" 00:00"))


class Among(BaseModel):
    """One of some labels. A label that training never saw is not among them."""

    kind: Literal["label"] = "label"
    column: str
    labels: list[str]
    gaps: bool

    def holds(self, batch: Batch, clock: Clock) -> Bools:
        found = Labels.of(batch.frame[self.column])
        return np.where(found.codes < 0, self.gaps, found.codes_in(pd.Index(self.labels)) >= 0)

    def text(self, holds: bool) -> str:
        names = [*map(repr, self.labels), *["empty"] * self.gaps]
        verb = ("is not", "is")[holds] if len(names) == 1 else ("is none of", "is one of")[holds]
        return f"{self.column} {verb} {', '.join(names)}"

    def sql(self) -> str:
        spellings = [each for label in self.labels for each in _spellings(label)] + [""] * self.gaps
        name = sql_quoted(self.column, '"')
        return (
            f"TRIM(COALESCE(CAST({name} AS TEXT), '')) IN ({', '.join(map(sql_quoted, spellings))})"
        )


Condition = Annotated[Below | Among, Field(discriminator="kind")]


def sql_quoted(text: str, mark: str = "'") -> str:
    if "\0" in text:
        raise DataError(f"SQL cannot hold the NUL character in {private(text)}. Remove it.")
    return mark + text.replace(mark, mark * 2) + mark


def as_batch(x: Any, names: list[str] | None = None) -> Batch:
    """An array's columns are `names`, or else x0, x1 and so on."""
    if isinstance(x, Batch):
        return x
    try:
        frame = x.to_pandas() if hasattr(x, "to_pandas") else pd.DataFrame(x, copy=False)
    except ValueError:
        raise DataError("x must be an array or a DataFrame of rows × features.") from None
    if isinstance(frame.columns, pd.RangeIndex):
        names = [f"x{place}" for place in frame.columns] if names is None else names
        if len(names) != frame.shape[1]:
            raise DataError(f"The tree was fitted on {len(names)} columns, not {frame.shape[1]}.")
        frame = frame.set_axis(names, axis=1)
    else:
        frame = frame.set_axis(Table.from_frame(frame[:0], "x").columns, axis=1)
    return Batch(frame, np.arange(len(frame)))


def read_numbers(batch: Batch, column: str, clock: Clock | None) -> Floats:
    """With a clock the column holds times. NaN stands for an empty cell."""
    cells = batch.frame[column]
    if clock is None:
        values = batch.numbers(column)
    else:
        wall = clock.times(cells).dt.tz_localize(None)
        values = (wall - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    if cells.dtype.kind not in "biuf":
        unread = as_text(cells[np.isnan(values)]).to_pandas().dropna()
        if len(words := unread[~unread.str.strip().str.lower().isin(["", *MISSING_WORDS])]):
            raise DataError(
                f"The tree reads {column!r} as {'times' if clock else 'numbers'}, but it holds "
                f"{private(words.iloc[0])}. Correct that cell, or leave it empty."
            )
    return values


def _spellings(label: str) -> list[str]:
    """The usual ways to write what `Labels` takes for one label."""
    found = [label, unicodedata.normalize("NFD", label)]
    if label in ("true", "false"):
        found += [label.title(), label.upper()]
    if label.removeprefix("-").isdecimal() and label_names([f"{label}.0"]) == [label]:
        found.append(f"{label}.0")
    return list(dict.fromkeys(found))
