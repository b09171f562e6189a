"""Columns as a user's own code and checks expect them: typed, although a text file is all text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from ope_lib.data.numbers import MISSING_WORDS
from ope_lib.data.table import Batch
from ope_lib.decisions import Decisions

Kind = Literal["stored", "text", "truth", "whole", "real", "time"]

# As numbers, 007 would equal 7, long ids their neighbours, and Y would be 1.
_LABEL = r"(?:0\d+|\d{16,}|[a-z]+)$"


def kinds_of(batches: Iterable[Batch], columns: Sequence[str], time: str | None) -> dict[str, Kind]:
    """Decided on every row, so that all batches agree."""
    seen: dict[str, set[Kind]] = defaultdict(set)
    for batch in batches:
        for column in columns:
            if column != time and "text" not in seen[column]:
                seen[column].add(_kind(batch, column))
    return {column: "time" if column == time else _common(seen[column]) for column in columns}


def typed_frame(rows: Decisions, kinds: dict[str, Kind]) -> pd.DataFrame:
    columns = {column: _typed(rows, column, kind).array for column, kind in kinds.items()}
    return pd.DataFrame(columns, rows.batch.rows)


def _kind(batch: Batch, column: str) -> Kind:
    if not pd.api.types.is_string_dtype(batch.frame[column]):
        return "stored"
    text, numbers = _text(batch.frame[column]).str.lower(), batch.numbers(column)
    truth = text.isin(["true", "false"])
    filled = text.notna() & ~text.isin(MISSING_WORDS)
    if ((text.str.match(_LABEL) | np.isnan(numbers)) & filled & ~truth).any():
        return "text"
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
    return "truth" if truth.all() else "whole" if whole.all() else "real"


def _common(kinds: set[Kind]) -> Kind:
    return "text" if "text" in kinds else kinds.pop() if len(kinds) == 1 else "real"


def _typed(rows: Decisions, column: str, kind: Kind) -> pd.Series:
    if kind == "time":
        times = pd.to_datetime(pd.Series(np.round(rows.time * 1e6)), unit="us", utc=True)
        return times.dt.tz_convert(rows.plan.study.timezone).dt.tz_localize(None)
    if kind == "text":
        return _text(rows.column(column))
    if kind == "stored":
        return rows.column(column)
    dtype = {"truth": "bool", "whole": "int64", "real": "float64"}[kind]
    return pd.Series(rows.batch.numbers(column)).astype(dtype)


def _text(cells: pd.Series) -> pd.Series:
    text = cells.astype("str").str.strip()
    return text.mask(text == "")
