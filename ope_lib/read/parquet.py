"""Parquet files are read where they lie, a few row groups to a part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ope_lib.data.table import PART_ROWS, Table
from ope_lib.errors import ReadError
from ope_lib.read.arrow import column_names, flatten, text_columns, to_frame
from ope_lib.read.decimals import with_decimal_mark
from ope_lib.read.faults import reading
from ope_lib.read.sources import Source
from ope_lib.study import Study


@dataclass(frozen=True)
class ParquetPart:
    source: Source
    version: str
    groups: range
    start: int
    rows: int
    decimal: str | None = None

    def frames(self, columns: Sequence[str], size: int) -> Iterator[pd.DataFrame]:
        with reading(self.source.name, self.source.url), _open(self.source) as stream:
            if _version(self.source) != self.version:
                raise ReadError(f"{self.source.name} changed while it was read. Run again.")
            footer, stored_as = _footer(self.source, self.version)
            chosen = [stored_as[column] for column in columns]
            # With a buffer, pages are read as they are needed, however large the row group.
            file = pq.ParquetFile(stream, metadata=footer, buffer_size=2**16, pre_buffer=False)
            for batch in file.iter_batches(size, self.groups, chosen, use_threads=False):
                table = flatten(pa.Table.from_batches([batch])).select(chosen)
                yield to_frame(table).set_axis(columns, axis=1)

    def locate(self, row: int) -> str:
        return f"{self.source.name}, row {self.start + row + 1}"


def read_parquet(source: Source, study: Study) -> Table:
    version = _version(source)
    _footer.cache_clear()
    footer, stored_as = _footer(source, version)
    parts = []
    first = start = rows = 0
    for group in range(footer.num_row_groups):
        rows += footer.row_group(group).num_rows
        if rows >= PART_ROWS or (rows and group + 1 == footer.num_row_groups):
            parts.append(ParquetPart(source, version, range(first, group + 1), start, rows))
            first, start, rows = group + 1, start + rows, 0
    text = text_columns(footer.schema.to_arrow_schema())
    return with_decimal_mark(Table(source.name, list(stored_as), parts, typed=True), text, study)


@lru_cache(maxsize=4)  # a footer grows with the file, so each part must not parse it anew
def _footer(source: Source, version: str) -> tuple[pq.FileMetaData, dict[str, str]]:
    with _open(source) as stream:
        file = pq.ParquetFile(stream)
        stored = flatten(file.schema_arrow.empty_table()).column_names
        names = dict(zip(column_names(stored, source.name), stored, strict=True))
        names.pop("__index_level_0__", None)
        return file.metadata, names


def _version(source: Source) -> str:
    info = source.fs.info(source.path)
    return f"{info['size']} {info.get('mtime')} {info.get('ETag')}"


@contextmanager
def _open(source: Source) -> Iterator[object]:
    if source.is_local:
        stream = pa.OSFile(source.path)
    else:  # columns are read in turn, so each needs a block of its own
        blocks = {
            "block_size": 2**20,
            "cache_type": "blockcache",
            "cache_options": {"maxblocks": 128},
        }
        stream = source.fs.open(source.path, "rb", **blocks)
    with stream:
        yield stream
