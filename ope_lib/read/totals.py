"""A spreadsheet's last row may hold totals."""

from __future__ import annotations

import re
from dataclasses import replace

from ope_lib.data.table import Table
from ope_lib.read.chunks import Chunk

_LABEL = r"(?:grand |sub)?(?:totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*|合計|合计):?"
_LABEL_COLUMNS = 3


def without_totals(table: Table) -> Table:
    """A label that other rows have too is a value, such as the name of a brand."""
    if table.typed or table.rows < 3 or not isinstance(last := table.parts[-1], Chunk):
        return table
    frame = next(last.frames(table.columns[:_LABEL_COLUMNS], last.rows))
    columns = (cells.astype("str").fillna("").str.strip().str.lower() for _, cells in frame.items())
    first = next((cells for cells in columns if cells.iloc[-1]), None)
    if first is None or not re.fullmatch(_LABEL, first.iloc[-1]):
        return table
    if (first == first.iloc[-1]).sum() > 1:
        return table
    kept = [replace(last, rows=last.rows - 1)] if last.rows > 1 else []
    skipped = table.skipped | {"rows of totals": 1}
    return replace(table, parts=[*table.parts[:-1], *kept], skipped=skipped)
