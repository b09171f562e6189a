"""Every stage pays a fixed price for a part, so the parts of many small files are merged."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.combine import AlignedPart
from ope_lib.log.table import Part, Table, batch_rows

_CELL_BYTES = 64  # on average; long lists and texts keep their small parts


def with_small_parts_merged(table: Table, scratch: Path) -> Table:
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
            rows = pa.concat_tables(cells).combine_chunks()
            parts.append(Chunk.write(rows, range(len(rows)), originals.locate, scratch, decimal))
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
