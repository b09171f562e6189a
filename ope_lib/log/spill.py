"""Work that needs the whole log at once, such as a join: DuckDB does it on disk."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from ope_lib.errors import DataError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def scratch_file(scratch: Path, suffix: str) -> Path:
    scratch.mkdir(parents=True, exist_ok=True)
    return scratch.absolute() / f"{uuid.uuid4().hex}{suffix}"


def new_file(scratch: Path) -> str:
    return str(scratch_file(scratch, ".parquet"))


@contextmanager
def spilling(scratch: Path, fault: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except fault as error:
        raise DataError(
            f"Cannot write to {scratch}: {error}. Set --scratch to a larger disk."
        ) from None


@contextmanager
def database(scratch: Path, **tables: Iterable[pd.DataFrame]) -> Iterator[DuckDBPyConnection]:
    """A connection in which each keyword is a table, given as one or more frames."""
    import duckdb

    files = {name: _spill(frames, scratch) for name, frames in tables.items()}
    config: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": "600MB",
        "threads": 2,  # each needs its share of the memory
        "temp_directory": str(scratch / "duckdb"),
        "autoinstall_known_extensions": False,
    }
    try:
        with spilling(scratch, duckdb.IOException), duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            for name, file in files.items():
                connection.read_parquet(file, hive_partitioning=False).create_view(name)
            yield connection
    finally:
        for file in files.values():
            Path(file).unlink()


def _spill(frames: Iterable[pd.DataFrame], scratch: Path) -> str:
    import pyarrow.parquet as pq

    file = new_file(scratch)
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema, use_dictionary=False, compression="lz4") as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    return file
