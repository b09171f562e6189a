"""Sources held in another table, joined to the log by id or by any columns that they share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.errors import DataError, listing
from ope_lib.log.decisions import Decisions
from ope_lib.log.join import Joined, join, join_numbers, spread
from ope_lib.log.labels import Labels, label_names, to_keys
from ope_lib.log.lists import Lists
from ope_lib.log.table import Batch, Cells, Table, fold
from ope_lib.policies.simple import Fixed
from ope_lib.policies.source import ActionValues, Source, action_names
from ope_lib.study import Study

_PROBABILITIES, _SCORES = ("probability", "prob", "p"), ("score", "prediction", "value")


class LongTable(Source):
    def __init__(self, joined: Joined, keys: Sequence[str], width: int, table: Cells | None):
        self.joined, self.table = joined, table
        self.keys, self.columns, self.width = keys, keys, width

    def choose(self, decisions: Decisions) -> ActionValues:
        rows, found = self.joined.matches(decisions.batch)
        labels = Labels.of(found["action"])
        # A fixed order within each row, so that sums do not depend on the file's.
        rank = np.append(labels.names.argsort().argsort(), -1)[labels.codes]
        order = (rows * (len(labels.names) + 1) + rank).argsort(kind="stable")
        codes, values = labels.codes[order], found["value"].to_numpy()[order]
        listed = ActionValues.listed(rows, Labels(codes, labels.names), values, len(decisions))
        assert listed.matches is not None
        listed.matches[rows[1:][(rows[1:] == rows[:-1]) & (codes[1:] == codes[:-1])]] = 2
        return listed


class WideTable(Source):
    lists_every_action = True

    def __init__(self, joined: Joined, keys: Sequence[str], actions: pd.Index, table: Cells):
        self.joined, self.actions, self.table = joined, actions, table
        self.keys, self.columns, self.width = keys, keys, len(actions)

    def choose(self, decisions: Decisions) -> ActionValues:
        rows, found = self.joined.matches(decisions.batch)
        values, matches = found.to_numpy(), np.bincount(rows, minlength=len(decisions))
        values = values if (matches == 1).all() else spread(rows, values, len(decisions))
        action_values = ActionValues.dense(self.actions, values).blank_where_closed(decisions)
        return replace(action_values, matches=matches)


@dataclass(frozen=True)
class Joiner:
    log: Table
    study: Study
    scratch: Path
    of_values: bool = False  # such as scores or predictions, and not probabilities

    def takes(self, table: Table) -> bool:
        """Whether its rows are matched by what they hold, and not by their place."""
        return bool(self._keys(table) or (self._action(table) and len(table.named_columns) == 2))

    def joined(self, table: Table) -> Source:
        keys, action = self._keys(table), self._action(table)
        if not table.rows:
            raise DataError(f"{table.name} has no rows. Export it again.")
        if not keys:
            return self._fixed(table, action)
        rest = [column for column in table.named_columns if self.log.find(column) not in keys]
        if action:
            return self._long(table, keys, action, [name for name in rest if name != action])
        named = dict(zip(rest, self.actions_named(rest), strict=True))
        self._check_copies(table, [column for column in rest if not named[column]])
        rest = [column for column in rest if named[column] or not self.log.find(column)]
        if any(named.values()):  # beside columns for actions, one without numbers is a note
            rest = [column for column in rest if named[column] or holds_numbers(table, column)]
        if not rest or (len(rest) == 1 and fold(rest[0]) in _PROBABILITIES):
            raise DataError(
                f"{table.name} needs a column per action, or 'action' and 'probability'."
            )
        if len(rest) == 1 and not self.of_values and not named[rest[0]]:
            return self._long(table, keys, rest[0], [])
        actions = action_names([named[column] or column for column in rest], table.name)
        joined = join_numbers(self.log, table, keys, rest, self.scratch)
        return WideTable(joined, keys, actions, Cells(table, rest))

    def actions_named(self, headers: Sequence[object]) -> list[str | None]:
        """The log's action that each header names, whatever its letter case, as for any column."""
        names, log, study = label_names(headers), self.log, self.study
        wanted, known = set(names), set(label_names(study.actions))
        listing = [column for column in (study.action, study.eligible) if column in log.columns]
        for batch in () if study.continuous else log.batches([str(column) for column in listing]):
            if wanted <= known:
                break
            for column in listing:
                read = Labels.of if column == study.action else Lists.of
                known.update(read(batch.frame[column]).names)
        alike = defaultdict(list)
        for action in known - wanted:
            alike[action.casefold()].append(action)
        sole = {folded: twins[0] for folded, twins in alike.items() if len(twins) == 1}
        return [name if name in known else sole.get(name.casefold()) for name in names]

    def _is_note(self, table: Table, column: str) -> bool:
        """Whether it holds neither numbers nor actions, and so can be no part of a candidate."""
        cells = Labels.of(next(table.batches([column])).frame[column]).names
        return not holds_numbers(table, column) and not any(self.actions_named(list(cells)))

    def _check_copies(self, table: Table, columns: list[str]) -> None:
        """Probabilities that lose a column fail by their sum. Scores have no such check."""
        if not (self.of_values and (key := self.study.id) and table.find(key)):
            return
        for column in filter(self.log.find, columns):
            if not is_copy(table, column, self.log, key):
                raise DataError(
                    f"{table.name} and the log both have a column {column!r}, with different "
                    "values. If it is an action, list every action with --actions; if it holds "
                    "the scores, name it 'score'; otherwise take it out."
                )

    def _keys(self, table: Table) -> list[str]:
        if self.study.id and table.find(self.study.id):
            return [self.study.id]
        roles = set(map(fold, (*self.study.outcomes, "action", *_PROBABILITIES, *_SCORES)))
        shared = [name for name in table.named_columns if fold(name) not in roles]
        shared = [name for name in shared if self.log.find(name)]
        if shared and not self._action(table):
            named = zip(shared, self.actions_named(shared), strict=True)
            shared = [name for name, action in named if not (action and holds_numbers(table, name))]
        return [self.log.require(name) for name in shared]

    def _action(self, table: Table) -> str | None:
        found = {table.find(self.study.action), table.find("action")} - {None}
        if len(found) > 1:
            raise DataError(
                f"{table.name} has both {self.study.action!r} and 'action'. Keep the one that "
                "holds the candidate's choice."
            )
        return found.pop() if found else None

    def _fixed(self, table: Table, action: str | None) -> Source:
        """A value for each action, whatever the row."""
        rest = [column for column in table.named_columns if column != action]
        batch = next(table.batches(table.named_columns))
        if action and len(rest) == 1 and batch.frame[action].nunique() == table.rows:
            actions = action_names(batch.frame[action].to_numpy(), table.name)
            return Fixed(actions, batch.numbers(rest[0]), Cells(table, rest))
        raise DataError(
            f"{table.name} shares no column with the log, and rows are never matched by their "
            f"order. Give both an id column and name it with --id. It has {listing(table.columns)}."
        )

    def _long(self, table: Table, keys: list[str], action: str, rest: list[str]) -> Source:
        value = self._value_column(table, rest)

        def payload(batch: Batch) -> pd.DataFrame:
            names = Labels.of(batch.frame[action]).spelled()
            return pd.DataFrame({"action": names, "value": batch.numbers(value) if value else 1.0})

        width = 4 * -(-table.rows // max(1, self._distinct_keys(table, keys)))
        joined = join(self.log, table, keys, payload, self.scratch)
        return LongTable(joined, keys, width, Cells(table, [value]) if value else None)

    def _value_column(self, table: Table, rest: list[str]) -> str | None:
        """None if the table only names the chosen action."""
        names = (*_SCORES, *_PROBABILITIES) if self.of_values else (*_PROBABILITIES, *_SCORES)
        if named := [column for name in names if (column := table.find(name))]:
            return named[0]
        # Columns named as in the log are mere copies, unless nothing else can hold the values.
        alike = self.study.outcomes if self.of_values else {self.study.propensity}
        options = [column for column in rest if not self.log.find(column)]
        if not self.of_values or len(options) > 1:
            options = [name for name in options if not self._is_note(table, name)]
        options = options or [column for column in rest if self.log.find(column) in alike]
        pairs = zip(rest, self.actions_named(rest), strict=True)
        wide = [column for column, action in pairs if action and holds_numbers(table, column)]
        if wide or len(options) > 1:
            options = list(dict.fromkeys([*wide, *options]))
            raise DataError(
                f"{table.name} names an action in each row, and any of {listing(options)} could "
                f"hold its {names[0]}. Name the right one {names[0]!r}; or, if those are actions, "
                "take out the column that names one."
            )
        if not options:
            self._check_copies(table, rest)
        return options[0] if options else None

    def _distinct_keys(self, table: Table, keys: list[str]) -> int:
        if keys == [self.study.id]:
            return min(table.rows, self.log.rows)
        first = next(table.batches([table.require(key) for key in keys])).frame
        return int(len(first.drop_duplicates()) * table.rows / len(first))


def holds_numbers(table: Table, column: str) -> bool:
    return any(np.isfinite(batch.numbers(column)).any() for batch in table.batches([column]))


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
