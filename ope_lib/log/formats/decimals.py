"""Settle a file's decimal mark from its own values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from ope_lib.log.numbers import as_text, decimal_mark
from ope_lib.log.table import PART_ROWS, Table, fold
from ope_lib.study import Study

_SAMPLE_CELLS = 20_000


def with_decimal_mark(table: Table, text_columns: Sequence[str], study: Study) -> Table:
    """For formats with types, which may still hold their rewards or propensities as text."""
    mark: str | None = study.decimal
    roles = _number_roles(study)
    if not mark and table.parts and (chosen := [c for c in text_columns if fold(c) in roles]):
        frame = next(table.parts[0].frames(chosen, PART_ROWS))
        mark = shown_mark({column: as_text(frame[column]) for column in chosen}, study)
    if mark is None:
        return table
    parts = [replace(part, decimal=mark) for part in table.parts]  # type: ignore[type-var]
    return replace(table, parts=parts)


def shown_mark(text_columns: Mapping[str, pa.Array], study: Study) -> str | None:
    """Rewards and propensities speak first: elsewhere `1,2` may be a list and `1.2` a version."""
    text = {fold(name): cells for name, cells in text_columns.items()}
    for role in _number_roles(study):
        if role in text and (mark := decimal_mark(text[role])):
            return mark
    for other in (study.eligible, study.action, study.id, study.time):
        text.pop(fold(other or ""), None)
    rows = max(1, _SAMPLE_CELLS // max(1, len(text)))
    sample = [cells[:rows].cast(pa.string()) for cells in text.values()]
    return decimal_mark(pa.chunked_array(sample, pa.string()))


def _number_roles(study: Study) -> list[str]:
    return [fold(name) for name in (*study.reward_columns, study.propensity, "probability")]
