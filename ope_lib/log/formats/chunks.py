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
from ope_lib.log.spill import scratch_file
from ope_lib.log.table import in_slices

# Names the place stored with a row: the words before its number, or a function of it.
Where = str | Callable[[int], str]
_SMALL_BYTES, _HELD_BYTES = 2**18, 2**27  # a chunk that is not worth a file, and all of them
_PLACE = " place"  # no column's name starts with a space


@dataclass(frozen=True)
class Chunk:
    """A converted part. It lacks the columns for which none of its rows has a value."""

    cells: Path | pa.Table
    rows: int
    where: Where
    decimal: str | None = None
    zeros: frozenset[str] = frozenset()  # columns in which an absent value is 0, not empty

    @classmethod
    def write(
        cls,
        table: pa.Table,
        places: ArrayLike,
        where: Where,
        scratch: Path,
        decimal: str | None = None,
        pieces: int = 1,
    ) -> Chunk:
        """`pieces` is the number of chunks that it stands for."""
        table = table.append_column(_PLACE, pa.array(places, pa.int64()))
        if (
            table.get_total_buffer_size() < _SMALL_BYTES * pieces
            and pa.total_allocated_bytes() < _HELD_BYTES
        ):
            return cls(table, len(table), where, decimal)
        path, options = scratch_file(scratch, ".arrow"), pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(str(path), table.schema, options=options) as file:
            file.write_table(table.combine_chunks())
        return cls(path, len(table), where, decimal)

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        return in_slices(to_frame(self.read(columns)), size)

    def locate(self, row: int) -> str:
        place = self.read([_PLACE])[0][row].as_py()
        return f"{self.where} {place}" if isinstance(self.where, str) else self.where(place)

    def read(self, columns: Sequence[str]) -> pa.Table:
        table = _load(self.cells, columns) if isinstance(self.cells, Path) else self.cells
        table, place_of = table[: self.rows], table.schema.get_field_index
        arrays = [table[name] if place_of(name) >= 0 else self._absent(name) for name in columns]
        return pa.Table.from_arrays(arrays, columns) if columns else table.select([])

    def _absent(self, column: str) -> pa.Array:
        return pa.repeat(0.0, self.rows) if column in self.zeros else pa.nulls(self.rows)


def _load(path: Path, columns: Sequence[str]) -> pa.Table:
    with reading(f"the temporary file {path}"), pa.OSFile(str(path)) as file:
        stored = pa.ipc.open_file(file).schema
        fields = [field for field in map(stored.get_field_index, columns) if field >= 0]
        options = pa.ipc.IpcReadOptions(
            included_fields=fields or [len(stored) - 1], use_threads=False
        )
        return pa.ipc.open_file(file, options=options).read_all()
