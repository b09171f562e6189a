"""Match another table's rows to the log's, by the labels in key columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from ope_lib.arrays import Floats, Ints, Keys
from ope_lib.log.labels import scramble, to_keys
from ope_lib.log.lists import runs
from ope_lib.log.spill import database, new_file, scratch_file, spilling
from ope_lib.log.table import Batch, Table, batch_rows

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

MEMORY_CELLS = 8_000_000  # a larger table is joined on disk
CACHED_KEYS = 1_000


class Joined(Protocol):
    def matches(self, batch: Batch) -> tuple[Ints, pd.DataFrame]:
        """The rows that match, each with its place in the batch; places ascend."""


@dataclass(frozen=True, eq=False)
class InMemory:
    on: Sequence[str]  # with none, the keys are the numbers of the log's rows
    keys: Keys  # sorted
    payload: pd.DataFrame

    def matches(self, batch: Batch) -> tuple[Ints, pd.DataFrame]:
        wanted = key_of(batch, self.on) if self.on else batch.rows
        # In order, each search of a long table finds the last one's pages in the cache.
        order = wanted.argsort() if len(self.keys) > CACHED_KEYS else slice(None)
        first, last = np.empty((2, len(wanted)), np.int64)
        first[order] = self.keys.searchsorted(ascending := wanted[order], "left")
        last[order] = self.keys.searchsorted(ascending, "right")
        places, entries = runs(first, last - first)
        return places, self.payload.take(entries)


@dataclass(frozen=True, eq=False)
class OnDisk:
    """A Parquet file sorted by `row`, the number of the log's row."""

    file: str
    footer: pq.FileMetaData  # it grows with the log, so no batch may parse or scan it anew
    spans: Ints  # each row group's first `row`, and its last

    def matches(self, batch: Batch) -> tuple[Ints, pd.DataFrame]:
        groups = np.flatnonzero(
            (self.spans[0] <= batch.rows[-1]) & (self.spans[1] >= batch.rows[0])
        )
        with pq.ParquetFile(self.file, metadata=self.footer) as file:
            table = file.read_row_groups(groups.tolist(), use_threads=False)
        first, end = table["row"].to_numpy().searchsorted([batch.rows[0], batch.rows[-1] + 1])
        found = table[first:end].to_pandas(use_threads=False)
        rows = found.pop("row").to_numpy()
        places = batch.rows.searchsorted(rows)
        kept = batch.rows[places] == rows
        return (places, found) if kept.all() else (places[kept], found[kept])

    @classmethod
    def from_query(cls, sql: str, scratch: Path, **tables: Iterator[pd.DataFrame]) -> OnDisk:
        with database(scratch, **tables) as connection:
            return cls.of(connection.sql(sql), scratch)

    @classmethod
    def of(cls, found: DuckDBPyRelation, scratch: Path) -> OnDisk:
        found.order("row").write_parquet(file := new_file(scratch), row_group_size=16_384)
        footer, place = pq.read_metadata(file), found.columns.index("row")
        seen = (footer.row_group(g).column(place).statistics for g in range(footer.num_row_groups))
        spans = np.array([(each.min, each.max) for each in seen], np.int64).reshape(-1, 2)
        return cls(file, footer, spans.T)


@dataclass(frozen=True)
class NumberRows:
    """Rows of numbers, in memory or in a file, of which only the row numbers were joined."""

    entries: Joined
    stored: Floats | Path
    width: int

    def matches(self, batch: Batch) -> tuple[Ints, pd.DataFrame]:
        places, found = self.entries.matches(batch)
        entries = found["entry"].to_numpy()
        if not isinstance(self.stored, Path):
            return places, pd.DataFrame(self.stored.take(entries, 0), copy=False)
        numbers = np.empty((len(found), self.width))
        # A stretch at a time, since pages count as memory for as long as they are mapped.
        for wanted in found.groupby(entries // batch_rows(self.width)).indices.values():
            stored = np.memmap(self.stored, float, "r").reshape(-1, self.width)
            numbers[wanted] = stored[entries[wanted]]
        return places, pd.DataFrame(numbers, copy=False)


def join(
    log: Table,
    other: Table,
    on: Sequence[str],
    payload: Callable[[Batch], pd.DataFrame],
    scratch: Path,
) -> Joined:
    """`payload` picks and parses what is wanted from a batch of `other`."""
    other_on = [other.require(column) for column in on]
    keyed = (
        payload(batch).assign(key=key_of(batch, other_on))
        for batch in other.in_one_currency(other.columns)
    )
    if other.rows * len(other.columns) <= MEMORY_CELLS:
        frame = pd.concat(keyed).sort_values("key", kind="stable")
        return InMemory(on, frame.pop("key").to_numpy(), frame)
    rows = (
        pd.DataFrame({"row": batch.rows, "key": key_of(batch, on)}) for batch in log.batches(on)
    )
    sql = "SELECT log.row, other.* EXCLUDE (key) FROM log JOIN other USING (key)"
    return OnDisk.from_query(sql, scratch, log=rows, other=keyed)


def join_numbers(
    log: Table, other: Table, on: Sequence[str], columns: Sequence[str], scratch: Path
) -> Joined:
    """For any number of columns. DuckDB's memory would grow with them, so it gets the keys only."""
    stored: Floats | Path
    if other.rows * len(other.columns) <= MEMORY_CELLS:
        stored = np.empty((other.rows, len(columns)))
        for batch in other.in_one_currency(columns):
            stored[batch.rows] = batch.matrix(columns)
    else:
        stored = scratch_file(scratch, ".numbers")
        with spilling(scratch), stored.open("wb") as numbers:
            numbers.writelines(b.matrix(columns).tobytes() for b in other.in_one_currency(columns))
    keys = replace(other, columns=[other.require(column) for column in on])
    entries = join(log, keys, on, lambda batch: pd.DataFrame({"entry": batch.rows}), scratch)
    return NumberRows(entries, stored, len(columns))


def key_of(batch: Batch, columns: Sequence[str]) -> Keys:
    key = to_keys(batch.frame[columns[0]])
    for column in columns[1:]:
        key = scramble(key) ^ to_keys(batch.frame[column])
    return key


def spread(places: Ints, values: np.ndarray, height: int, filler: float = np.nan) -> np.ndarray:
    """A row of `values` for each row of the batch that has a match, and `filler` elsewhere."""
    full = np.full((height, *values.shape[1:]), filler, values.dtype)
    full[places] = values
    return full
