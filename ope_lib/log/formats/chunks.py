"""Formats that cannot be read in place are converted once, to Arrow files in the scratch folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from ope_lib.log.formats.arrow import to_frame
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.sources import scratch_file

_PLACE = " place"  # no column's name starts with a space


@dataclass(frozen=True)
class Chunk:
    """A part in the scratch folder. It lacks the columns for which none of its rows has a value."""

    path: Path
    rows: int
    where: Callable[[int], str]  # from the place stored with a row to words that the user knows
    decimal: str | None = None
    zeros: frozenset[str] = frozenset()  # columns in which an absent value is 0, not empty

    @classmethod
    def write(
        cls, table: pa.Table, places: ArrayLike, where: Callable[[int], str], scratch: Path
    ) -> Chunk:
        path = scratch_file(scratch, ".arrow")
        table = table.append_column(_PLACE, pa.array(places, pa.int64()))
        options = pa.ipc.IpcWriteOptions(compression="lz4" if table.nbytes > 2**16 else None)
        with pa.ipc.new_file(str(path), table.schema, options=options) as file:
            file.write_table(table.combine_chunks())
        return cls(path, len(table), where)

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        frame = to_frame(self.read(columns))
        return (frame.iloc[start : start + size] for start in range(0, self.rows, size))

    def locate(self, row: int) -> str:
        return self.where(self.read([_PLACE])[0][row].as_py())

    def read(self, columns: Sequence[str]) -> pa.Table:
        with reading(f"the temporary file {self.path}"), pa.OSFile(str(self.path)) as file:
            stored = pa.ipc.open_file(file).schema
            fields = [field for field in map(stored.get_field_index, columns) if field >= 0]
            options = pa.ipc.IpcReadOptions(
                included_fields=fields or [len(stored) - 1], use_threads=False
            )
            table = pa.ipc.open_file(file, options=options).read_all()
        table = table[: self.rows]
        present = dict(zip(table.column_names, table.columns, strict=True))
        arrays = [present[name] if name in present else self._absent(name) for name in columns]
        return pa.Table.from_arrays(arrays, columns) if columns else table.select([])

    def _absent(self, column: str) -> pa.Array:
        return pa.repeat(0.0, self.rows) if column in self.zeros else pa.nulls(self.rows)


@dataclass(frozen=True)
class Numbered:
    """Names a place such as "log.json, line 17"."""

    prefix: str
    first: int = 0

    def __call__(self, place: int) -> str:
        return f"{self.prefix} {self.first + place}"
