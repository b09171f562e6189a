"""Arrow data as the frames that the rest of the library works on."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.log.formats.faults import check_width
from ope_lib.log.formats.header import NUMBER, no_header
from ope_lib.log.table import distinct

_TEXT_TYPES = ("string", "large_string", "string_view", "null")


def text_columns(schema: pa.Schema) -> list[str]:
    return [field.name.strip() for field in schema if str(field.type) in _TEXT_TYPES]


def flatten(table: pa.Table) -> pa.Table:
    """Give each field of a struct a column, named like `user.age`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def flat_schema(schema: pa.Schema) -> pa.Schema:
    return flatten(pa.Table.from_batches([], schema)).schema


def in_one_piece(tables: Iterable[pa.Table]) -> pa.Table:
    """Together, they may have more categories than the codes of one can count."""
    whole = pa.concat_tables(tables)
    schema = pa.schema(field.with_type(_widened(field.type)) for field in whole.schema)
    return whole.cast(schema).combine_chunks()


def _widened(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    if pa.types.is_list(kind) and pa.types.is_dictionary(kind.value_type):
        return pa.list_(_widened(kind.value_type))
    return kind


def column_names(header: Iterable[object], name: str) -> list[str]:
    columns = [
        str(cell).strip().lstrip("\ufeff") or f"Unnamed: {place}"
        for place, cell in enumerate(header)
    ]
    check_width(len(columns), name)
    numbers = [column for column in columns if re.fullmatch(NUMBER, column)]
    if len(set(numbers)) < len(numbers):
        raise no_header(name)
    return distinct(columns, name)


def to_frame(table: pa.Table) -> pd.DataFrame:
    columns = dict(zip(table.column_names, map(_to_array, table.columns), strict=True))
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)


def _to_array(column: pa.ChunkedArray) -> Any:
    kind = column.type
    is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if pa.types.is_floating(kind) or (is_whole and not column.null_count):
        return column.to_numpy()
    if is_whole:  # as floats, long ids would lose digits
        return pd.arrays.ArrowExtensionArray(column).astype(_nullable(kind))
    if pa.types.is_run_end_encoded(kind):
        return _to_array(pc.run_end_decode(column))
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):  # pandas knows neither
        column = pa.chunked_array([column.to_pylist()], pa.large_list(kind.value_type))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:  # Arrow cannot hash these
        column = column.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_nested(kind) or pa.types.is_decimal(kind):
        return pd.arrays.ArrowExtensionArray(column)
    if pa.types.is_dictionary(kind):
        if str(kind.value_type) not in _TEXT_TYPES:
            return _to_array(column.cast(kind.value_type))
        categories = pa.dictionary(pa.int32(), pa.large_string(), kind.ordered)
        return column.cast(categories).to_pandas().array
    if pa.types.is_temporal(kind):
        return column.to_pandas(date_as_object=False).array
    if str(kind) not in _TEXT_TYPES:
        column = pa.chunked_array([[cell_text(cell) for cell in column.to_pylist()]], pa.string())
    return pd.array(column.cast(pa.large_string()), dtype="str")


def _nullable(kind: pa.DataType) -> str:
    return "boolean" if pa.types.is_boolean(kind) else "UInt64" if kind == pa.uint64() else "Int64"


def cell_text(value: object) -> str | None:
    """A value as text that keeps every digit; None if it is missing."""
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    return None if value is None else str(value)
