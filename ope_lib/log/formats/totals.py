"""A spreadsheet's last row may hold totals."""

from __future__ import annotations

import re
from dataclasses import replace

from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.table import Table

_LABEL = r"(?:grand |sub)?(?:totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*|合計|合计):?"
_LABEL_COLUMNS = 3


def without_totals(table: Table) -> Table:
    """A label that other rows have too is a value, such as the name of a brand."""
    if table.typed or table.rows < 3 or not isinstance(last := table.parts[-1], Chunk):
        return table
    columns = last.read(table.columns[:_LABEL_COLUMNS]).columns
    labels = ((cells, str(cells[-1].as_py() or "").strip().lower()) for cells in columns)
    first, label = next((pair for pair in labels if pair[1]), (None, ""))
    if first is None or not re.fullmatch(_LABEL, label):
        return table
    if sum(str(cell).strip().lower() == label for cell in first.to_pylist()) > 1:
        return table
    kept = [replace(last, rows=last.rows - 1)] if last.rows > 1 else []
    skipped = table.skipped | {"rows of totals": 1}
    return replace(table, parts=[*table.parts[:-1], *kept], skipped=skipped)
