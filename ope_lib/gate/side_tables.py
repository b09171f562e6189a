"""What the tables beside the log have in common: keys that may miss the log's, and times."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Keys
from ope_lib.errors import DataError
from ope_lib.log.kinds import Clock
from ope_lib.log.labels import Labels, scramble, to_keys
from ope_lib.log.lists import Lists
from ope_lib.log.spill import database
from ope_lib.log.table import Batch, Table
from ope_lib.log.times import time_format
from ope_lib.study import Study

STRAYS = 0.02  # the share of a table's rows that may be odd ones out by chance
_INSPECTED = 20_000  # keys, on each side


class Unmatched(NamedTuple):
    """The rows of one table whose key another lacks."""

    rows: int
    some: pd.Series  # a sample of their keys, by row
    misspelled: Bools  # the other table has it in another spelling
    foreign: Bools  # it has none with the same kinds of character


def unmatched(
    table: Table, column: str, other: Table, theirs: str, scratch: Path
) -> Unmatched | None:
    known = (pd.DataFrame({"key": to_keys(b.frame[theirs])}) for b in other.batches([theirs]))
    sought = (
        pd.DataFrame({"row": b.rows, "key": to_keys(b.frame[column])})
        for b in table.batches([column])
    )
    with database(scratch, known=known, sought=sought) as connection:
        missed = connection.sql("FROM sought ANTI JOIN (FROM known WHERE key <> 0) USING (key)")
        if not (count := missed.count("*").fetchall()[0][0]):
            return None
        rows = missed.order("hash(row)").limit(_INSPECTED).fetchnumpy()["row"]
    lost = pd.concat(_ids(b.where(np.isin(b.rows, rows)), column) for b in table.batches([column]))
    loose, misspelled, styles = _loosely(lost), np.zeros(len(lost), bool), set()
    rounded = _rounded(lost)
    for batch in other.batches([theirs]):
        ids = _ids(batch, theirs)
        misspelled |= loose.isin(_loosely(ids)).to_numpy()
        styles |= set(ids.iloc[:: 1 + other.rows // _INSPECTED].map(_style))
        rounded = rounded and not _rounded(ids.iloc[:_INSPECTED])
    return Unmatched(count, lost, misspelled, ~lost.map(_style).isin(styles).to_numpy() | rounded)


def own_clock(table: Table, column: str, study: Study) -> Clock:
    """The log's format of times holds only for a table that is written in it."""
    first = next(table.batches([column])).frame[column].dropna().head(100)
    if np.isnan(Clock(column, study.time_format).seconds(first)).all():
        study = study.but(time_format=None)
    return Clock(column, time_format(table, column, study), study.timezone)


def row_digests(batch: Batch, columns: Iterable[str]) -> Keys:
    """Equal for rows that are equal in these columns."""
    digests = np.zeros(len(batch), np.uint64)
    for column in columns:
        cells = batch.frame[column]  # as floats, long ids would lose digits
        keys = to_keys(cells) if cells.dtype.kind in "iu" else cell_keys(cells)
        digests = scramble(digests) ^ keys
    return digests


def cell_keys(column: pd.Series) -> Keys:
    if column.dtype.kind in "fiub":
        numbers = column.to_numpy(float, na_value=np.nan)  # one blank makes floats of integers
        return np.where(np.isnan(numbers), np.uint64(0), scramble(numbers.view(np.uint64)))
    with suppress(DataError):
        return to_keys(column)
    with suppress(DataError):
        listed, keys = Lists.of(column), np.zeros(len(column), np.uint64)
        np.add.at(keys, listed.rows, to_keys(pd.Series(listed.names))[listed.codes])
        return keys
    return to_keys(column.map(str))  # maps, and lists of them


def _ids(batch: Batch, column: str) -> pd.Series:
    labels = Labels.of(batch.frame[column])
    return pd.Series(labels.names.array.take(labels.codes, allow_fill=True), batch.rows).fillna("")


def _loosely(ids: pd.Series) -> pd.Series:
    """Without what exports change: letter case, marks around it and leading zeros."""
    return ids.str.lower().str.strip("{}'\"#=").str.replace("^0+(.)", r"\1", regex=True)


def _rounded(ids: pd.Series) -> bool:
    """Whether long numbers have been through a spreadsheet, or a float, which keep 15 digits."""
    long = ids[ids.str.fullmatch(r"\d{17,}")]
    lossless = long.map(lambda text: text.endswith("00") or int(float(text)) == int(text))
    return len(long) >= 5 and lossless.mean() > 0.9


def _style(label: str) -> frozenset[str]:
    """The kinds of character in it."""
    return frozenset(re.sub("[A-Z]", "A", re.sub("[a-z]", "a", re.sub(r"\d", "0", label))))
