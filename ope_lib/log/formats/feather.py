"""Arrow IPC files, also known as Feather, and streams."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa

from ope_lib.log.formats.arrow import column_names, flat_schema, flatten, text_columns
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.decimals import with_decimal_mark
from ope_lib.log.formats.sources import Source
from ope_lib.log.table import Table, batch_rows
from ope_lib.study import Study


def read_feather(source: Source, study: Study, scratch: Path) -> Table:
    parts, first = [], 1
    where = f"{source.name}, row"
    with source.open() as stream:
        if source.head(6) == b"ARROW1":
            file = pa.ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            batches = file = pa.ipc.open_stream(stream)
        schema = flat_schema(file.schema)
        columns = column_names(schema.names, source.name)
        size = batch_rows(len(columns))
        for batch in batches:
            whole = flatten(pa.table(batch)).rename_columns(columns)
            for start in range(0, len(whole), size):
                rows = whole.slice(start, size)
                parts.append(Chunk.write(rows, range(first, first + len(rows)), where, scratch))
                first += len(rows)
    table = Table(source.name, columns, parts, typed=True)
    return with_decimal_mark(table, text_columns(schema), study)
