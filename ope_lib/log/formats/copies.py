"""Refuse a file whose rows another file has too, in whatever format."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Keys
from ope_lib.errors import DataError
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.combine import combine, with_small_parts_merged
from ope_lib.log.labels import holds_lists, scramble, to_keys
from ope_lib.log.numbers import to_numbers
from ope_lib.log.table import Table, batch_rows, fold
from ope_lib.log.times import DAY_FIRST, MONTH_FIRST, to_times
from ope_lib.study import Study

_STEPS = (1, 2, 4, 8, 4)  # by which a run of rows grows to _TELLING_ROWS
_TELLING_ROWS = 20  # this many different rows are not in two files by chance
_HEAD_ROWS = 4096
_YEAR_FIRST, _YEAR_LAST = r"\d{4}-\d\d-\d\d", r"\d\d?[/.-]\d\d?[/.-](\d\d){1,2}(\s|$)"


def refuse_copies(tables: Sequence[Table], study: Study, scratch: Path) -> None:
    """A copy has the same rows in any order, or its first rows are somewhere in the other."""
    tables = [table for table in tables if table.rows > 1]
    if len(tables) < 2:
        return
    shared = set.intersection(*(set(map(fold, table.columns)) for table in tables))
    shared -= {"decision", "id_or_line"}  # which readers of events make up
    columns = [name for name in tables[0].named_columns if fold(name) in shared]
    groups = defaultdict(list)
    for table in tables if columns else ():
        # Rows are told apart by their partition, unless they have a time of their own.
        groups[fold(study.time or "") in shared or tuple(table.keys.items())].append(table)
    if not (alike := [group for group in groups.values() if len(group) > 1]):
        return
    reader = _Reader.of(tables, columns, study.timezone, scratch)
    for suspects in alike:
        for count in (1, 4):  # a few columns clear most files, and cheaply
            pairs = _pairs(suspects, replace(reader, columns=reader.columns[:count]))
            suspects = list({id(table): table for *both, _ in pairs for table in both}.values())
        exact = not any(_has(_top(t, columns)[reader.dated], _YEAR_LAST) for t in suspects)
        for one, other, whole in _pairs(suspects, replace(reader, exact=exact), telling=True):
            how = "has" if whole else "starts with"
            raise DataError(
                f"{other.name} {how} the same rows as {one.name}, so they would count twice. "
                "Name only one of the two, or move the copy away."
            )


@dataclass(frozen=True)
class _Reader:
    """Gives a row the same key in any format, to the digits that exports keep."""

    columns: list[str]  # the most varied first
    dated: list[str]
    numeric: list[str]
    zone: str
    scratch: Path
    exact: bool = False  # a spreadsheet drops the seconds, and may swap the day and the month

    @classmethod
    def of(cls, tables: Sequence[Table], columns: list[str], zone: str, scratch: Path) -> _Reader:
        by_format = {PurePath(table.name).suffix: table for table in tables}
        tops = [_top(table, columns) for table in by_format.values()]
        dates = f"{_YEAR_FIRST}|{_YEAR_LAST}"
        dated = [name for name in columns if any(_has(top[[name]], dates) for top in tops)]
        numeric = [name for name in columns if np.isfinite(to_numbers(tops[0][name])).any()]
        variety = tops[0].astype("str").nunique().clip(upper=5)  # beyond that, speed decides
        order = sorted(columns, key=lambda name: (variety[name], name in numeric, name in dated))
        return cls(order[::-1], dated, numeric, zone, scratch)

    def keys(self, table: Table, size: int) -> Iterator[Keys]:
        for part in table.parts:
            for frame in part.frames(_own(table, self.columns), size):
                keys = np.zeros(len(frame), np.uint64)
                for name, own in zip(self.columns, frame.columns, strict=True):
                    keys = scramble(keys ^ self._cells(name, frame[own], part.decimal))
                yield keys

    def heads(self, tables: list[Table]) -> list[Keys]:
        """The keys of each table's first rows. Short tables are read together, as one."""
        short = {
            place: Table(table.name, _own(table, self.columns), table.parts)
            for place, table in enumerate(tables)
            if table.rows <= _HEAD_ROWS and all(isinstance(part, Chunk) for part in table.parts)
        }
        found = {}
        if short:
            whole = with_small_parts_merged(combine(list(short.values()), ""), self.scratch)
            keys = np.concatenate(list(self.keys(whole, batch_rows(len(self.columns)))))
            ends = np.cumsum([tables[place].rows for place in short])
            found = dict(zip(short, np.split(keys, ends[:-1]), strict=True))
        return [
            found[place] if place in found else next(self.keys(table, _HEAD_ROWS))
            for place, table in enumerate(tables)
        ]

    def _cells(self, name: str, cells: pd.Series, decimal: str | None) -> Keys:
        if name in self.dated:
            values = self._times(cells)
        elif name in self.numeric:
            values = _rounded(to_numbers(cells, decimal))
        else:
            return to_keys(cells.astype("str") if holds_lists(cells) else cells)
        keys = values.view(np.uint64)
        if (unread := np.isnan(values)).any():
            keys[unread] = to_keys(cells[unread].astype("str"))
        return keys

    def _times(self, cells: pd.Series) -> Floats:
        seconds = np.floor(to_times(cells, None, self.zone))
        for order in (DAY_FIRST, MONTH_FIRST):
            if (unread := np.isnan(seconds)).any():
                seconds[unread] = to_times(cells[unread], order, self.zone)
        if self.exact:
            return seconds
        days = pd.DatetimeIndex(seconds.astype("datetime64[s]"))
        either_way = np.asarray(days.day + days.month + 50 * days.day * days.month, float)
        return np.asarray(1440 * either_way + seconds // 60 % 1440)


def _pairs(
    tables: list[Table], reader: _Reader, telling: bool = False
) -> Iterator[tuple[Table, Table, bool]]:
    """A table, one that repeats it, and whether all their rows are the same.

    With `telling`, first rows count only if they differ from each other.
    """
    if not (heads := reader.heads(tables)):
        return
    openers, firsts = defaultdict(list), [head[:_TELLING_ROWS] for head in heads]
    runs, start = _runs(np.concatenate(firsts)), 0
    for table, first in zip(tables, firsts, strict=True):
        if len(set(first) if telling else first) == _TELLING_ROWS:
            openers[int(runs[start])].append(table)
        start += len(first)
    openings, by_content = pd.Index(list(openers), np.uint64), dict[tuple[int, int], Table]()
    holders = defaultdict(list)
    for table, head in zip(tables, heads, strict=True):
        total, held, met = 0, head[:0], set()
        size = batch_rows(len(reader.columns))
        for keys in [head] if len(head) == table.rows else reader.keys(table, size):
            held = np.append(held[1 - _TELLING_ROWS :], keys)
            total, runs = total + int(keys.sum()), _runs(held)
            met.update(runs[openings.get_indexer(runs) >= 0].tolist())
        if (twin := by_content.setdefault((table.rows, total % 2**64), table)) is not table:
            yield twin, table, True
        for run in met:
            holders[run].append(table)
    for run, (holder, *others) in holders.items():
        for other in others:  # the one that opens with these rows is named second
            opens = any(other is table for table in openers[run])
            yield (holder, other, False) if opens else (other, openers[run][0], False)


def _runs(keys: Keys) -> Keys:
    """A key for each run of _TELLING_ROWS rows."""
    for step in _STEPS:
        keys = scramble(keys[:-step]) + keys[step:]
    return keys


def _rounded(values: Floats) -> Floats:
    """Fractions keep about five digits, since each format has its own last ones."""
    with np.errstate(all="ignore"):
        digits, power = np.frexp(values.astype(np.float32))
        short = np.ldexp(np.round(digits * 2**16), power - 16)
        return np.where((np.abs(values) < 2**24) & (values % 1 != 0), short, values) + 0.0


def _own(table: Table, columns: list[str]) -> list[str]:
    names = {fold(name): name for name in table.columns}
    return [name if name in table.columns else names[fold(name)] for name in columns]


def _top(table: Table, columns: list[str]) -> pd.DataFrame:
    frames = (f for p in table.parts for f in p.frames(_own(table, columns), _TELLING_ROWS))
    return next(frames).set_axis(columns, axis=1)


def _has(frame: pd.DataFrame, pattern: str) -> bool:
    return any(re.match(pattern, str(cell)) for cell in frame.to_numpy().flat)
