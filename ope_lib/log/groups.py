"""Work on whole groups of rows, such as slates and episodes, wherever in the log their rows lie."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints, Keys
from ope_lib.kernels import compiled
from ope_lib.log.join import Joined, OnDisk
from ope_lib.log.kinds import Clock
from ope_lib.log.labels import to_keys
from ope_lib.log.spill import database
from ope_lib.log.table import PART_ROWS, Batch, Table

MEMORY_CELLS = 24_000_000  # more are grouped on disk

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class _ByRow:
    rows: Ints  # ascending, and each once
    lines: pd.DataFrame

    def matches(self, batch: Batch) -> tuple[Ints, pd.DataFrame]:
        span = slice(*self.rows.searchsorted([batch.rows[0], batch.rows[-1] + 1]))
        rows, lines = self.rows[span], self.lines.iloc[span]
        if np.array_equal(rows, batch.rows):
            return np.arange(len(batch)), lines
        places = batch.rows.searchsorted(rows)
        kept = batch.rows[places] == rows
        return places[kept], lines[kept]


def group_rows(log: Table, columns: Sequence[str | None], clock: Clock, scratch: Path) -> Joined:
    """`columns` hold each row's group, its place in that (or else its time does), and its unit.

    A row gets its group's `key`, `time` and `unit`; its own `place`, and its `rank` from 0; and
    whether it `opens` the group. `stride` is how far its place lies past the one before: 1, unless
    one is repeated or missing. Places count from 0 if any in the log does, and otherwise from 1.
    A `stranger` names another unit than its group's. Where there are times, `age` is the row's
    less its group's, `remaining` is the log's latest less its group's, and a row is `early` if
    its time is before that of the place before.
    """
    (group, place, unit), latest = columns, -np.inf
    from_zero = place and any((b.numbers(place) == 0).any() for b in log.batches([place]))

    def own(batch: Batch) -> Columns:
        nonlocal latest
        time = clock.seconds(batch.frame[clock.column]) if clock.column else np.zeros(len(batch))
        key, latest = to_keys(batch.frame[group]), np.fmax.reduce(time, initial=latest)
        return {
            "row": batch.rows,
            "key": key,
            "place": batch.numbers(place) if place else time,
            "time": time,
            "unit": key if unit == group else to_keys(batch.frame[unit]),
        }

    def shared(rows: Columns, opens: Bools) -> Columns:
        starts, member, time = np.flatnonzero(opens), opens.cumsum() - 1, rows["time"]
        with np.errstate(invalid="ignore"):
            stride = rows["place"] - np.where(opens, -bool(from_zero), np.roll(rows["place"], 1))
        if clock.column:
            first = np.where(np.isnan(time), time, np.fmin.reduceat(time, starts)[member])
            early = ~opens & (time < np.roll(time, 1)) & (stride > 0)
            rows |= {
                "time": first,
                "age": time - first,
                "remaining": latest - first,
                "early": early,
            }
        named = np.maximum.reduceat(rows["unit"], starts)[member]  # one may sign in halfway
        return rows | {
            "unit": named,
            "stranger": (rows["unit"] != named) & (rows["unit"] != 0),
            "opens": opens,
            "rank": np.arange(len(opens)) - starts[member],
            "stride": stride,
        }

    batches = log.batches(list(filter(None, [*columns, clock.column])))
    return by_group(map(own, batches), 8 * log.rows, shared, scratch)


def by_group(
    parts: Iterable[Columns],
    values: int,
    compute: Callable[[Columns, Bools], Columns],
    scratch: Path,
) -> Joined:
    """`parts` hold about `values` in all, with each `row`'s number, group `key` and `place`.

    `compute` is given whole groups, each in order of place, and which rows open one. It returns
    columns with a line for each `row`.
    """

    def computed(rows: Columns) -> pd.DataFrame:
        return pd.DataFrame(compute(rows, _opens(rows["key"])), copy=False)

    if values > MEMORY_CELLS:
        with database(scratch, rows=map(pd.DataFrame, parts)) as connection:
            ordered = connection.sql("FROM rows ORDER BY key, place, row")
            frames = _uncut(batch.to_pandas() for batch in ordered.to_arrow_reader(PART_ROWS))
            whole = map(computed, map(columns_in, frames))
            return OnDisk.from_query("FROM found", scratch, found=whole)
    held = list(parts)
    rows = {name: np.concatenate([part.pop(name) for part in held]) for name in list(held[0])}
    key, place, opens = rows["key"], rows["place"], _opens(rows["key"])
    if not ((opens[1:] | (place[1:] >= place[:-1])).all() and np.diff(np.sort(key[opens])).all()):
        order = np.lexsort((place, pd.factorize(key)[0]))
        rows = {name: rows.pop(name)[order] for name in list(rows)}
    found = computed(rows)
    found = found if found["row"].is_monotonic_increasing else found.sort_values("row")
    return _ByRow(found.pop("row").to_numpy(), found)


def _opens(keys: Keys) -> Bools:
    return np.append(np.ones(len(keys[:1]), bool), keys[1:] != keys[:-1])


def columns_in(frame: pd.DataFrame) -> Columns:
    return {name: frame[name].to_numpy() for name in frame}


@compiled()
def product_before(factors: Floats, opens: Bools) -> Floats:
    """Of the factors of the earlier rows in each row's group."""
    found = np.ones(len(factors))
    for row in range(1, len(factors)):
        if not opens[row]:
            found[row] = found[row - 1] * factors[row - 1]
    return found


def _uncut(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Each frame's last group may go on in the next."""
    held: list[pd.DataFrame] = []
    for frame in frames:
        if last := (frame["key"] != frame["key"].iloc[-1]).sum():
            yield pd.concat([*held, frame[:last]])
            held = []
        held.append(frame[last:])
    yield pd.concat(held)
