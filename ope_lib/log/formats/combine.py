"""Make one table of several files, whose columns may differ in order and spelling."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from ope_lib.errors import DataError, suggest
from ope_lib.log.numbers import EITHER_MARK
from ope_lib.log.table import OutsidePart, Part, Table, fold

Piece = tuple[Table, Mapping[str, str | None]]  # a table, and the keys of its partition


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
        for column in columns:
            if column not in self.own_names and column not in self.keys:
                raise DataError(
                    f"There is no column {column!r} in {self.file}, though other files have it. "
                    f"{suggest(column, self.own_names.values())}"
                )
        stored = [column for column in columns if column in self.own_names]
        for frame in self.part.frames([self.own_names[column] for column in stored], size):
            frame = frame.set_axis(stored, axis=1)
            for place, column in enumerate(columns):
                if column not in self.own_names:
                    frame.insert(place, column, pd.Series(self.keys[column], frame.index, "str"))
            yield frame

    def locate(self, row: int) -> str:
        return self.part.locate(row)


def combine(pieces: Sequence[Piece], name: str) -> Table:
    if len(pieces) == 1 and not pieces[0][1]:
        return pieces[0][0]
    columns: dict[str, None] = {}
    marks = {part.decimal for table, _ in pieces for part in table.parts} & {".", ","}
    common_mark = marks.pop() if len(marks) == 1 else EITHER_MARK
    parts: list[Part] = []
    skipped: Counter[str] = Counter()
    for table, keys in pieces:
        own_names = _align(table.columns, columns)
        own_keys = {column: keys[key] for column, key in _align(list(keys), columns).items()}
        for part in table.parts:
            if isinstance(part, OutsidePart):  # which may lack columns that came later
                parts.append(part)
                continue
            decimal = common_mark if part.decimal == EITHER_MARK else part.decimal
            parts.append(AlignedPart(part, table.name, own_names, own_keys, decimal))
        skipped.update(table.skipped)
    notes = list(dict.fromkeys(note for table, _ in pieces for note in table.notes))
    return replace(
        pieces[0][0],
        name=name,
        columns=list(columns),
        parts=parts,
        notes=notes,
        skipped=dict(skipped),
        typed=all(table.typed for table, _ in pieces),
        index=_joined_index([table for table, _ in pieces]),
    )


def _align(names: Sequence[str], columns: dict[str, None]) -> dict[str, str]:
    """Map the combined table's names to a file's, and add the new ones to `columns`."""
    own = set(names)
    free = {fold(column): column for column in columns if column not in own}
    aligned = {name if name in columns else free.pop(fold(name), name): name for name in names}
    columns.update(dict.fromkeys(aligned))
    return aligned


def _joined_index(tables: Sequence[Table]) -> pd.Index | None:
    indexes = [table.index for table in tables if table.index is not None]
    return indexes[0].append(indexes[1:]) if len(indexes) == len(tables) else None
