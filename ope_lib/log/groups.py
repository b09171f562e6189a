"""Work on whole groups of rows, such as slates, wherever in the log their rows lie."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.log.join import MEMORY_CELLS, InMemory, Joined, OnDisk
from ope_lib.log.kinds import Clock
from ope_lib.log.labels import to_keys
from ope_lib.log.spill import database
from ope_lib.log.table import PART_ROWS, Batch, Table


def group_rows(log: Table, columns: Sequence[str | None], clock: Clock, scratch: Path) -> Joined:
    """`columns` hold each row's group, its place in that, and its unit. A row gets its group's
    `key`, `time` and `unit`, and whether it `opens` it or `repeats` an earlier row's `place`."""
    group, place, unit = columns

    def own(batch: Batch) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "row": batch.rows,
                "key": to_keys(batch.frame[group]),
                "place": batch.numbers(str(place)),
                "time": clock.seconds(batch.frame[clock.column]) if clock.column else 0.0,
                "unit": to_keys(batch.frame[unit]),
            }
        )

    def shared(rows: pd.DataFrame) -> pd.DataFrame:
        groups, opens = rows.groupby("key", sort=False), ~rows["key"].duplicated()
        return rows.assign(
            time=groups["time"].transform("min").where(rows["time"].notna()),
            unit=groups["unit"].transform("max"),  # a visitor may sign in halfway
            opens=opens,
            repeats=~opens & rows["place"].diff().eq(0),
        )

    batches = log.batches(list(filter(None, [*columns, clock.column])))
    return by_group(map(own, batches), 7 * log.rows, shared, scratch)


def by_group(
    frames: Iterator[pd.DataFrame],
    values: int,
    compute: Callable[[pd.DataFrame], pd.DataFrame],
    scratch: Path,
) -> Joined:
    """`frames` hold about `values` in all, with each `row`'s number, group `key` and `place`.

    `compute` is given whole groups, each in order of place, and returns a line for each `row`.
    """
    if values <= MEMORY_CELLS:
        frame = pd.concat(frames, ignore_index=True)
        found = compute(frame.take(np.lexsort((frame["place"], frame["key"])))).sort_values("row")
        return InMemory((), found.pop("row").to_numpy(), found)
    with database(scratch, rows=frames) as connection:
        ordered = connection.sql("FROM rows ORDER BY key, place, row").to_arrow_reader(PART_ROWS)
        whole = _uncut(batch.to_pandas() for batch in ordered)
        return OnDisk.from_query("FROM found", scratch, found=map(compute, whole))


def _uncut(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Each frame's last group may go on in the next."""
    held = None
    for frame in frames:
        frame = pd.concat([held, frame], ignore_index=True)
        last = frame["key"] == frame["key"].iloc[-1]
        held = frame[last]
        if not last.all():
            yield frame[~last]
    yield held
