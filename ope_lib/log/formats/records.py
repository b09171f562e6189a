"""Store records of Python values, from JSON, a sheet or a database, as text that loses nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ope_lib.log.formats.arrow import cell_text, column_names
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.decimals import shown_mark
from ope_lib.log.formats.faults import check_width
from ope_lib.log.numbers import AMBIGUOUS
from ope_lib.log.table import PART_ROWS, Table
from ope_lib.study import Study

Record = Mapping[str, Any]
_CELLS_HELD = 500_000  # as Python objects


def store_records(
    records: Iterable[tuple[int, Record]],
    name: str,
    unit: str,
    study: Study,
    scratch: Path,
    header: Sequence[str] = (),
) -> Table:
    """Each record comes with its place, such as the number of its line; `unit` is then "line"."""
    columns = dict.fromkeys(header)
    parts: list[Chunk] = []
    decimal: str | None = study.decimal
    for places, cells in _by_column(records, name):
        columns.update(dict.fromkeys(cells))
        check_width(len(columns), name)
        if not parts and decimal is None:
            decimal = shown_mark({key: _only_text(cells[key]) for key in cells}, study)
        table = pa.table({key: _to_array(values, decimal) for key, values in cells.items()})
        parts.append(Chunk.write(table, places, f"{name}, {unit}", scratch, decimal))
    return Table(name, list(columns), parts)


def _by_column(
    records: Iterable[tuple[int, Record]], name: str
) -> Iterator[tuple[list[int], dict[str, list[Any]]]]:
    records = iter(records)
    while True:
        places, held, listed = [], [], 0
        keys: dict[str, Any] = {}
        for place, record in records:
            if not {dict, list}.isdisjoint(map(type, record.values())):
                record = dict(_flatten(record, ""))
                listed += sum(len(value) for value in record.values() if isinstance(value, list))
            if not all(map(_is_empty, record.values())):
                places.append(place)
                held.append(record)
                keys.update(record)
            if len(held) == PART_ROWS or len(held) * len(keys) + listed >= _CELLS_HELD:
                break
        if not held:
            return
        named = zip(column_names(keys, name), keys, strict=True)
        yield places, {column: [record.get(key) for record in held] for column, key in named}


def _flatten(record: Record, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _only_text(values: list[Any]) -> pa.Array:
    return pa.array([value for value in values if isinstance(value, str)], pa.string())


def _to_array(values: list[Any], decimal: str | None) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        lists = [value and [cell_text(item) for item in value] for value in values]
        return pa.array(lists, pa.list_(pa.string()))
    if kinds <= {str}:
        return pa.array(values, pa.string())
    texts = [cell_text(value) for value in values]
    if decimal == ",":  # a true number, 1.234, must not then be read as a thousand
        texts = [
            f"{text}0" if text and text is not value and re.match(AMBIGUOUS, text) else text
            for text, value in zip(texts, values, strict=True)
        ]
    return pa.array(texts, pa.string())
