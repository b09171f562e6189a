"""Columns as a user's own checks expect them: typed, although a text file holds only text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
import pandas as pd

from ope_lib.data.table import Table
from ope_lib.decisions import Decisions
from ope_lib.plan import Plan

Kind = Literal["stored", "text", "whole", "real", "time"]


def kind_of(plan: Plan, log: Table, column: str) -> Kind:
    """Decided on every row, so that all batches agree."""
    if column == plan.study.time:
        return "time"
    kind: Kind = "stored"
    for rows in plan.decisions(log.shards, columns=[column]):
        if not pd.api.types.is_string_dtype(rows.column(column)):
            continue
        text, numbers = _text(rows.column(column)), rows.batch.numbers(column)
        whole = numbers == np.round(numbers)
        # As numbers, 007 would equal 7, and long ids would equal their neighbours.
        labels = text.str.match(r"\s*(?:0\d+|\d{16,})\s*$")
        if labels.any() or (np.isnan(numbers) & text.notna()).any():
            return "text"
        kind = "whole" if whole.all() and kind != "real" else "real"
    return kind


def typed_frames(
    plan: Plan, log: Table, kinds: Mapping[str, Kind], size: int
) -> Iterator[pd.DataFrame]:
    """The rows in use, indexed by their numbers. Each frame but the last has at least `size`."""
    held: list[pd.DataFrame] = []
    for rows in plan.decisions(log.shards, columns=kinds):
        columns = {column: _typed(rows, column, kind).array for column, kind in kinds.items()}
        held.append(pd.DataFrame(columns, rows.batch.rows))
        if sum(map(len, held)) >= size:
            yield pd.concat(held)
            held = []
    if held:
        yield pd.concat(held)


def _typed(rows: Decisions, column: str, kind: Kind) -> pd.Series:
    cells = rows.column(column)
    if kind == "time":
        times = pd.to_datetime(pd.Series(np.round(rows.time * 1e6)), unit="us", utc=True)
        return times.dt.tz_convert(rows.plan.study.timezone).dt.tz_localize(None)
    if kind == "text":
        return _text(cells)
    if kind == "stored" or not pd.api.types.is_string_dtype(cells):
        return cells
    return pd.Series(rows.batch.numbers(column)).astype("int64" if kind == "whole" else "float64")


def _text(cells: pd.Series) -> pd.Series:
    text = cells.astype("str")
    return text.mask(text.str.strip() == "")
