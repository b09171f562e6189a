"""Make one table of several files, whose columns may differ in order and spelling."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ope_lib.errors import DataError, suggest
from ope_lib.log.formats.arrow import in_one_piece
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.merge import merge_all
from ope_lib.log.numbers import EITHER_MARK
from ope_lib.log.table import Part, Table, batch_rows, fold

_CELL_BYTES = 64  # on average; long lists and texts keep their small parts


@dataclass(frozen=True)
class AlignedPart:
    """A part that answers to the combined table's names, and has its partition's keys."""

    part: Part
    file: str
    own_names: Mapping[str, str]
    keys: Mapping[str, str | None]
    decimal: str | None

    @property
    def rows(self) -> int:
        return self.part.rows

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        stored = [column for column in columns if column in self.own_names]
        for frame in self.part.frames([self.own_names[column] for column in stored], size):
            frame = frame.set_axis(stored, axis=1)
            for place, column in enumerate(columns):
                if column in self.own_names:
                    continue
                if column not in self.keys:
                    raise DataError(
                        f"There is no column {column!r} in {self.file}, though other files have "
                        f"it. {suggest(column, self.own_names.values())}"
                    )
                frame.insert(place, column, pd.Series(self.keys[column], frame.index, "str"))
            yield frame

    def locate(self, row: int) -> str:
        return self.part.locate(row)


def combine(tables: Sequence[Table], name: str) -> Table:
    if len(tables) == 1 and not tables[0].keys:
        return tables[0]
    columns: dict[str, None] = {}
    marks = {part.decimal for table in tables for part in table.parts} & {".", ","}
    common_mark = marks.pop() if len(marks) == 1 else EITHER_MARK
    parts: list[Part] = []
    for table in tables:
        own_names = _align(table.columns, columns)
        keys = {c: table.keys[key] for c, key in _align(list(table.keys), columns).items()}
        for part in table.parts:
            decimal = common_mark if part.decimal == EITHER_MARK else part.decimal
            parts.append(AlignedPart(part, table.name, own_names, keys, decimal))
    indexes = [table.index for table in tables if table.index is not None]
    return replace(
        tables[0],
        name=name,
        columns=list(columns),
        parts=parts,
        notes=list(dict.fromkeys(note for table in tables for note in table.notes)),
        skipped=merge_all(table.skipped for table in tables),
        typed=all(table.typed for table in tables),
        index=indexes[0].append(indexes[1:]) if len(indexes) == len(tables) else None,
        keys={},
    )


def columns_of(part: Part, table: Table) -> list[str]:
    """Those that the part's own file has."""
    if isinstance(part, AlignedPart):
        return [name for name in table.columns if name in part.own_names or name in part.keys]
    return list(table.columns)


def _align(names: Sequence[str], columns: dict[str, None]) -> dict[str, str]:
    """Map the combined table's names to a file's, and add the new ones to `columns`."""
    own = set(names)
    free = {fold(column): column for column in columns if column not in own}
    aligned = {name if name in columns else free.pop(fold(name), name): name for name in names}
    columns.update(dict.fromkeys(aligned))
    return aligned


def with_small_parts_merged(table: Table, scratch: Path) -> Table:
    """Every stage pays a fixed price for a part."""
    if len(table.parts) < 3:
        return table
    size = batch_rows(len(table.columns)) // 2
    parts: list[Part] = []
    loaded = ((placed, _if_small(placed.part, table, size // 4)) for placed in table.placed_parts)
    for (_, decimal, schema), alike in groupby(
        loaded,
        lambda pair: (pair[0].start // size, pair[0].part.decimal, pair[1] and pair[1].schema),
    ):
        shards, cells = zip(*alike, strict=True)
        originals = replace(table, parts=[placed.part for placed in shards], defaults={})
        if not schema or len(shards) == 1:
            parts += originals.parts
        else:
            rows = in_one_piece(cells)
            places = np.arange(len(rows))
            parts.append(Chunk.write(rows, places, originals.locate, scratch, decimal, len(cells)))
    return replace(table, parts=parts)


def _if_small(part: Part, table: Table, most: int) -> pa.Table | None:
    """Its cells, unless it is large, lacks a column or was not converted."""
    if not isinstance(part, AlignedPart):
        part = AlignedPart(part, table.name, {name: name for name in table.columns}, {}, None)
    whole = len({*part.own_names, *part.keys}) == len(table.columns)
    if not (whole and isinstance(part.part, Chunk) and part.rows < most):
        return None
    cells = part.part.read(list(part.own_names.values())).rename_columns(list(part.own_names))
    for name in part.keys.keys() - part.own_names.keys():
        value = pa.scalar(part.keys[name], pa.string())
        cells = cells.append_column(name, pa.repeat(value, part.rows))
    light = cells.nbytes <= _CELL_BYTES * part.rows * len(table.columns)
    return cells.select(table.columns) if light else None
