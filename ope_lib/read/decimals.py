"""Settle a file's decimal mark from its own values."""

from __future__ import annotations

import pyarrow as pa

from ope_lib.data.numbers import decimal_mark
from ope_lib.data.table import fold
from ope_lib.study import Study

_SAMPLE_CELLS = 20_000


def number_roles(study: Study) -> list[str]:
    return [fold(name) for name in (*study.metrics, study.propensity, "probability")]


def shown_mark(table: pa.Table, study: Study) -> str | None:
    """Rewards and propensities speak first: elsewhere `1,2` may be a list and `1.2` a version."""
    text = {
        fold(name): column
        for name, column in zip(table.column_names, table.columns, strict=True)
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    }
    for role in number_roles(study):
        if role in text and (mark := decimal_mark(text[role])):
            return mark
    for role in (study.eligible, study.action, study.id, study.time):
        text.pop(fold(role or ""), None)
    rows = max(1, _SAMPLE_CELLS // max(1, len(text)))
    sample = [piece for cells in text.values() for piece in cells[:rows].cast(pa.string()).chunks]
    return decimal_mark(pa.chunked_array(sample, pa.string()))
