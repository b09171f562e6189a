"""Keep a hash of each id, so that a decision logged in two windows counts once."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.errors import DataError
from ope_lib.log.spill import database, new_file
from ope_lib.pipeline import Gated

IDS = "ids.keys"  # Parquet, under a name that no glob for a log would match


def keep_ids(gated: Gated, folder: Path, others: list[Path]) -> Ints:
    """Store the ids that the `others` folders lack, and return the rows of those they have."""
    ids = (
        pd.DataFrame({"row": rows.batch.rows, "key": rows.row_keys})
        for rows in gated.checked.schema.decisions(gated.log.placed_parts)
    )
    files = [str(other / IDS) for other in others if (other / IDS).exists()]
    with database(gated.scratch, ids=ids) as connection:
        if files:
            connection.read_parquet(files, hive_partitioning=False).create_view("earlier")
        known = "key IN (SELECT key FROM earlier)" if files else "false"
        connection.execute(f"CREATE TABLE seen AS SELECT row FROM ids WHERE {known}")
        new = new_file(gated.scratch)
        connection.sql("SELECT key FROM ids ANTI JOIN seen USING (row)").write_parquet(new)
        repeats = connection.sql("SELECT row FROM seen ORDER BY row").fetchnumpy()["row"]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(new, folder / IDS)
    except OSError as error:
        raise DataError(f"Cannot write to {folder}: {error.strerror}. Make room there.") from None
    return np.asarray(repeats, np.int64)
