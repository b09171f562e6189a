"""A sample of a log, and the columns that its names and its probabilities point to."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

from ope_lib.draft import names
from ope_lib.draft.columns import Column
from ope_lib.log.formats.combine import columns_of
from ope_lib.log.table import Batch, Table, batch_rows

_MOST_ROWS, _MOST_PARTS = 50_000, 8
_MOST_EXAMINED = 200  # columns, at each end of a wide log


class Sample:
    def __init__(self, table: Table) -> None:
        self.table, self.batch = table, _rows(table)
        present = filter(self.batch.frame.columns.__contains__, table.named_columns)
        every = [Column(name, place, self.batch) for place, name in enumerate(present)]
        self.columns = {column.name: column for column in every}
        self.examined = list(dict.fromkeys(every[:_MOST_EXAMINED] + every[-_MOST_EXAMINED:]))
        self.named = {
            role: list(dict.fromkeys(c for name in patterns for c in every if c.is_named(name)))
            for role, patterns in names.ROLES.items()
        }
        numbers = dict.fromkeys(self.named["propensity"] + self.examined)
        self.chances = [column for column in numbers if column.is_probability]
        self._prefixes: dict[str, set[str]] = defaultdict(set)  # by what follows them
        for name in self.columns:
            for cut in range(1, len(name)):
                self._prefixes[name[cut:]].add(name[:cut])

    def implied(self, role: str) -> list[str]:
        """By the log's format."""
        implied = self.table.defaults.get(role) or []
        return [implied] if isinstance(implied, str) else implied

    def certain(self, role: str) -> list[str]:
        """What a study would take for this role if it named nothing."""
        return self.implied(role) or [c.name for c in self.named[role] if c.is_named(role)]

    def fitting(self, action: Column) -> list[Column]:
        """The columns that may be its propensity, but for a table's with one for each action."""
        many = len(action.labels.names) * action.is_choice
        close = (c for c in self.chances if abs(c.mean_weight - many) < 0.4 * many)
        fit = [c for c in close if c is not action and action.chosen_with(c.numbers)]
        return [c for c in fit if not c.name.startswith((*self.tables(action),))]

    def tables(self, action: Column) -> dict[str, bool]:
        """Prefixes of columns that are named after its labels, and whether they sum to 1."""
        prefixes = [self._prefixes.get(name, set()) for name in action.labels.names] or [set()]
        tables = {}
        for prefix in sorted(set.intersection(*prefixes)):
            table = self.batch.matrix([name for name in self.columns if name.startswith(prefix)])
            sums_to_one = bool(np.mean(np.abs(table.sum(axis=1) - 1) <= 0.02) > 0.9)
            if sums_to_one or not action.is_numeric:  # x0 and x1 are seldom scores for 0 and 1
                tables[prefix] = sums_to_one
        return tables

    def is_logger(self, prefix: str, action: Column, chances: list[Column]) -> bool:
        """The table's entry for each row's action is in one of these columns."""
        table = self.batch.matrix([prefix + name for name in action.labels.names])
        own = table[self.batch.rows, action.labels.codes]
        others = (c.numbers for c in chances if not c.name.startswith(prefix))
        return bool(np.ptp(own)) and any(np.mean(np.abs(own - p) < 0.006) > 0.95 for p in others)


def _rows(table: Table) -> Batch:
    """Rows from all over the log, which may be sorted by its action."""
    columns = columns_of(table.parts[0], table)
    parts = [placed for placed in table.placed_parts if columns_of(placed.part, table) == columns]
    parts = parts[:: -(-len(parts) // _MOST_PARTS)]
    share = min(_MOST_ROWS, batch_rows(len(columns))) / max(1, sum(p.part.rows for p in parts))
    random = np.random.default_rng(0)
    batches = [b.where(random.random(len(b)) < share) for p in parts for b in p.batches(columns)]
    types = [[dtype.kind for dtype in batch.frame.dtypes] for batch in batches]
    alike = [batch.frame for batch, own in zip(batches, types, strict=True) if own == types[0]]
    frame = pd.concat(alike, ignore_index=True)
    return Batch(frame, np.arange(len(frame)), batches[0].decimal)
