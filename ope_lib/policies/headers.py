"""What the columns of a candidate's table are: actions, copies of the log's columns, or notes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ope_lib.log.labels import Labels, label_names, to_keys
from ope_lib.log.table import Table
from ope_lib.study import Study


def actions_named(headers: Sequence[object], log: Table, study: Study) -> list[str | None]:
    """The log's action that each header names, whatever its letter case, as for any column."""
    names = label_names(headers)
    wanted, known = set(names), set(label_names(study.actions))
    listing = [column for column in (study.action, study.eligible) if column in log.columns]
    for batch in () if study.continuous else log.batches([str(column) for column in listing]):
        if wanted <= known:
            break
        for column in listing:
            read = Labels.of if column == study.action else Labels.of_lists
            known.update(read(batch.frame[column]).names)
    alike = defaultdict(list)
    for action in known - wanted:
        alike[action.casefold()].append(action)
    return [
        name if name in known else twins[0] if len(twins := alike[name.casefold()]) == 1 else None
        for name in names
    ]


def holds_numbers(table: Table, column: str) -> bool:
    return any(np.isfinite(batch.numbers(column)).any() for batch in table.batches([column]))


def is_note(table: Table, column: str, log: Table, study: Study) -> bool:
    """Whether it holds neither numbers nor actions, and so can be no part of a candidate."""
    cells = Labels.of(next(table.batches([column])).frame[column]).names
    return not holds_numbers(table, column) and not any(actions_named(list(cells), log, study))


def is_copy(table: Table, column: str, log: Table, key: str) -> bool:
    """Whether its first numbers are those of the log's column of that name, but for rounding."""
    own_key, theirs = table.require(key), log.require(column)
    first = next(table.batches([own_key, column]))
    own = pd.Series(first.numbers(column), to_keys(first.frame[own_key])).dropna()
    for batch in log.batches([key, theirs]):
        logged = pd.Series(batch.numbers(theirs), to_keys(batch.frame[key]))
        logged = logged[~logged.index.duplicated()]
        if len(shared := own[own.index.isin(logged.index)]):
            return bool(np.allclose(shared, logged[shared.index], rtol=0.01, atol=0.005))
    return True
