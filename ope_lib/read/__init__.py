"""Read a log, or any other table, from wherever and in whatever format the user has it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ope_lib.data.table import Table
from ope_lib.read.combine import combine
from ope_lib.read.open_bandit import with_open_bandit_roles
from ope_lib.study import Study


def read_table(
    sources: Sequence[object], study: Study, scratch: Path, *, is_log: bool = True
) -> Table:
    files = []
    if isinstance(sources[0], pd.DataFrame):
        table = Table.from_frame(sources[0])
    else:
        from ope_lib.read.files import read_files

        pieces, files = read_files([str(source) for source in sources], study, scratch, is_log)
        table = combine(pieces, pieces[0][0].name)
    return with_open_bandit_roles(table, files) if is_log else table
