"""Refuse a file whose rows another file has too, in whatever format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from ope_lib.arrays import Keys
from ope_lib.errors import DataError
from ope_lib.log.labels import scramble, to_keys
from ope_lib.log.numbers import to_numbers
from ope_lib.log.table import Table, batch_rows, fold
from ope_lib.log.times import to_times
from ope_lib.study import Study

_TELLING_ROWS = 20  # this many different rows do not open two files by chance


def refuse_copies(tables: Sequence[Table], study: Study) -> None:
    """A copy has the same rows in any order or, if it was made earlier, the same first rows."""
    tables = [table for table in tables if table.rows > 1]
    if len(tables) < 2:
        return
    first = tables[0]
    shared = set.intersection(*(set(map(fold, table.columns)) for table in tables))
    shared -= {"decision"}  # which readers of events number across files
    columns = [name for name in first.named_columns if fold(name) in shared]
    if not columns:
        return
    # Rows are told apart by their partition, unless they have a time of their own.
    timed = fold(study.time or "") in shared
    starting = _alike([tables], lambda table: timed or tuple(table.keys.items()))
    if not starting:
        return
    top = next(first.parts[0].frames(columns, _TELLING_ROWS))
    varied = max(reversed(columns), key=lambda name: top[name].astype("str").nunique())
    whole = _alike(starting, lambda table: table.rows)
    for chosen in [varied], columns:  # one column settles most files, and cheaply
        marks = {id(p): _marks(p, chosen, study, whole=True) for p in chain(*whole)}
        marks |= {id(p): _marks(p, chosen, study) for p in chain(*starting) if id(p) not in marks}
        whole = _alike(whole, lambda table: marks[id(table)][1])  # noqa: B023
        starting = _alike(starting, lambda table: marks[id(table)][0])  # noqa: B023
    for one, other, *_ in whole + starting:
        if whole or len(set(marks[id(one)][0])) == _TELLING_ROWS:
            raise DataError(
                f"{other.name} {'has' if whole else 'starts with'} the same rows as "
                f"{one.name}, so they would count twice. Name only one of the two, or move the "
                "copy away."
            )


def _alike(groups: Iterable[list[Table]], key: Callable[[Table], Hashable]) -> list[list[Table]]:
    """Split each group by `key`, and keep those that still have several."""
    split = defaultdict(list)
    for number, group in enumerate(groups):
        for table in group:
            split[number, key(table)].append(table)
    return [group for group in split.values() if len(group) > 1]


def _marks(
    table: Table, columns: list[str], study: Study, whole: bool = False
) -> tuple[tuple[int, ...], int]:
    """The keys of its first rows and, if it is read `whole`, the sum of all its rows' keys."""
    names = {fold(name): name for name in table.columns}
    own = [name if name in table.columns else names[fold(name)] for name in columns]
    size = batch_rows(len(own)) if whole else _TELLING_ROWS
    keys = (_row_keys(f, p.decimal, study) for p in table.parts for f in p.frames(own, size))
    first = next(keys)
    total = sum(int(each.sum()) for each in chain([first], keys if whole else ()))
    return tuple(first[:_TELLING_ROWS].tolist()), total % 2**64


def _row_keys(frame: pd.DataFrame, decimal: str | None, study: Study) -> Keys:
    keys = np.zeros(len(frame), np.uint64)
    for _, column in frame.items():
        keys = scramble(keys ^ _cell_keys(column, decimal, study.timezone))
    return keys


def _cell_keys(column: pd.Series, decimal: str | None, zone: str) -> Keys:
    """The same for a number or a time as for its text, to the digits that exports keep."""
    if column.dtype.kind == "M":
        values = np.floor(to_times(column, None, zone))
    else:
        values = to_numbers(column, decimal).copy()
    keys = np.zeros(len(column), np.uint64)
    if column.dtype.kind not in "Mbiuf" and (words := np.isnan(values)).any():
        text = column[words].astype("str")
        if (dated := np.asarray(text.str.match(r"\d{4}-\d\d-\d\d"), bool)).any():
            values[np.flatnonzero(words)[dated]] = np.floor(to_times(text[dated], None, zone))
        keys[np.isnan(values)] = to_keys(text[np.isnan(values[words])])
    with np.errstate(all="ignore"):
        rounded = np.where(np.abs(values) < 2**24, values.astype(np.float32), values) + 0.0
    return np.where(np.isnan(values), keys, rounded.view(np.uint64))
