"""Tell the columns that follow the action from those that were known before it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ope_lib.draft import names
from ope_lib.draft.columns import FEWEST_ROWS, Column
from ope_lib.draft.roles import Choice
from ope_lib.draft.sample import Sample
from ope_lib.log.times import likely_formats


class Outcomes:
    """Weighted by 1/p, the action is independent of all that came before it."""

    def __init__(self, sample: Sample, roles: dict[str, Choice], picks: list[str]) -> None:
        self.sample, self.roles = sample, roles
        self.action = action = sample.columns.get(roles["action"].column or "")
        self.chances = chances = sample.columns.get(roles["propensity"].column or "")
        fit = action and chances and action.chosen_with(chances.numbers)
        self.weights = chances.weights if fit and chances else None
        taken = {name for choice in roles.values() for name in (choice.column, *choice.others)}
        taken |= {*picks, *(column.name for column in sample.named["propensity"])}
        tables = tuple(sample.tables(action)) if action else ()
        self.spare = [
            column
            for column in dict.fromkeys(sample.examined + sample.named["reward"])
            if column.name not in taken and not column.name.startswith(tables)
            if len(sample.batch) < FEWEST_ROWS or np.ptp(column.labels.codes)
        ]
        self.later = [c for c in self.spare if action and c.place > action.place]
        self.varying = [c for c in self.spare if action and c.varies_with(action, self.weights)]
        self.fixed = [c for c in self.spare if action and c.is_fixed_by(action)]  # such as a price

    @cached_property
    def found(self) -> list[Column]:
        """What is named as a reward, what the action moves, and what goes with one of those."""
        moved = [c for c in self.varying if not c.is_code and c not in self.fixed]
        if self.weights is None:  # so what varies may as well be a cause
            moved = [c for c in moved if c.is_event and c in self.later and not self._is_context(c)]
        found = [column for column in self.sample.named["reward"] if column.is_numeric] + moved
        nested = [c for c in self.spare for o in found if c.is_nested_with(o) or o.is_fixed_by(c)]
        return list(dict.fromkeys(found + [c for c in nested if c not in self.fixed]))

    @cached_property
    def reward(self) -> Choice:
        if implied := self.sample.implied("reward"):
            return Choice.first_of(implied)
        sure = [column for column in self.found if column.is_numeric]
        if sure and sure[0] in self.sample.named["reward"]:
            return Choice.first_of([column.name for column in sure])
        likely = [c for c in self.later if c.is_event or (c.is_numeric and c.is_named(names.AFTER))]
        likely += [column for column in self.spare if column.is_event and column.is_rare]
        possible = list(dict.fromkeys(sure + [c for c in likely if c not in self.fixed]))
        alone = len(possible) == len(sure) == 1 and self.weights is not None
        if alone and (sure[0].is_event or sure[0] in self.later):
            return Choice(sure[0].name, why="how it moves with the action")
        return Choice(None, [column.name for column in possible])

    def others(self) -> dict[str, list[str]]:
        """The columns with no role, as `before` the action, `after` it, an `id` or `unsure`."""
        groups: dict[str, list[str]] = {"before": [], "unsure": [], "after": [], "id": []}
        for column in self.spare:
            if column.name != self.reward.column:
                groups[self._group(column)].append(column.name)
        return groups

    def _group(self, column: Column) -> str:
        if column in self.found or column in self.fixed:
            return "after"
        if column.is_named(names.AN_ID) or (column.is_code and not self._is_context(column)):
            return "id"
        if column.is_named(names.AFTER) or column.name in self.reward.others:
            return "unsure"
        if self._is_context(column):
            return "before"
        # An outcome that the action barely moves passes every test, so its place has to vouch.
        doubtful = column.is_rare or column in self.varying or likely_formats(column.cells)
        return (
            "before" if self._in_order and column not in self.later and not doubtful else "unsure"
        )

    def _is_context(self, column: Column) -> bool:
        """By its name. Those such as x7 say nothing where the action may have one too."""
        own_series = self.action is not None and not self.action.is_named(names.SERIES)
        return column.is_named(names.BEFORE) or (own_series and column.is_named(names.SERIES))

    @cached_property
    def _in_order(self) -> bool:
        """The columns seem to stand as things happened: ids and context, the action, outcomes."""
        action, chances = self.action, self.chances
        stems = [name.lower().rstrip("0123456789") for name in self.sample.columns]
        by_name = len(set(stems)) > 2 and stems == sorted(stems)
        if not action or by_name or (chances and abs(chances.place - action.place) > 2):
            return False
        keys = {self.roles[role].column for role in ("id", "unit", "time") if role in self.roles}
        later = (column for column in self.sample.examined if column.place > action.place)
        if any(c.name in keys or c.is_code or self._is_context(c) for c in later):
            return False
        # A propensity beside the action vouches for the order where no outcome is certain.
        outcomes = self.found + [column for column in self.later if chances and column.is_event]
        return bool(outcomes) and all(column.place > action.place for column in outcomes)
