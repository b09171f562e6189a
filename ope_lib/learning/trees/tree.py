"""A fitted tree, as plain data in the columns' own names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, NonNegativeInt, model_validator

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import DataError, suggest
from ope_lib.learning.trees.conditions import Condition, as_batch, sql_quoted
from ope_lib.log.kinds import NO_CLOCK, Clock
from ope_lib.log.table import Batch
from ope_lib.words.text import counted


class Node(BaseModel):
    action: NonNegativeInt  # the best for all its rows, as a place in `Tree.actions`
    rows: int
    share: float  # of the training rows' weight
    split: Split | None = None

    def descend(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Node]]:
        """Itself and every node below, each with the conditions that lead to it."""
        yield path, self
        if self.split:
            yield from self.split.yes.descend((*path, self.split.condition.text(True)))
            yield from self.split.no.descend((*path, self.split.condition.text(False)))


class Split(BaseModel):
    condition: Condition
    yes: Node
    no: Node


class Tree(BaseModel):
    root: Node
    features: list[str]
    actions: list[str]
    fallback: list[NonNegativeInt]  # where a leaf's action is not eligible, the first that is
    bins: int  # a feature, on the coarsest grid that the search used
    shortcuts: list[str] = []  # each way in which the search fell short of exact
    clock: Clock = NO_CLOCK

    @model_validator(mode="after")
    def _actions_exist(self) -> Self:
        taken = [node.action for _, node in self.root.descend()]
        if max(taken + self.fallback) >= len(self.actions):
            raise ValueError("The tree takes an action that it does not list.")
        return self

    @property
    def exact(self) -> bool:
        """Whether no tree of this depth does better on the grid."""
        return not self.shortcuts

    @property
    def columns(self) -> list[str]:
        """The features that its splits read."""
        return list(dict.fromkeys(split.condition.column for split in self.splits))

    @property
    def splits(self) -> list[Split]:
        return [node.split for _, node in self.root.descend() if node.split]

    @property
    def leaves(self) -> list[tuple[tuple[str, ...], Node]]:
        return [(path, node) for path, node in self.root.descend() if not node.split]

    def predict(self, x: Any, eligible: Bools | None = None) -> Ints:
        """Each row's place in `actions`. `eligible` is rows × actions; a row with none gets -1."""
        batch = as_batch(x, self.features)
        for column in self.columns:
            if column not in batch.frame:
                hint = suggest(column, batch.frame.columns)
                raise DataError(f"The tree reads the column {column!r}, which is missing. {hint}")
        chosen = self._actions(
            self.root, Batch(batch.frame[self.columns], batch.rows, batch.decimal)
        )
        if eligible is None:
            return chosen
        eligible = np.asarray(eligible, bool)
        allowed = eligible[np.arange(len(chosen)), chosen]
        return np.where(allowed, chosen, first_eligible(eligible, self.fallback))

    def recount(self, batch: Batch, share: Floats, node: Node | None = None) -> None:
        """Renew each node's `rows` and `share`, after a change to a condition."""
        node = node or self.root
        node.rows, node.share = len(batch), float(share.sum())
        if node.split:
            holds = node.split.condition.holds(batch, self.clock)
            self.recount(batch.where(holds), share[holds], node.split.yes)
            self.recount(batch.where(~holds), share[~holds], node.split.no)

    def rules(self) -> list[str]:
        return [
            f"{'If ' + ', and '.join(path) if path else 'Always'}: {self.actions[leaf.action]} "
            f"({counted(leaf.rows, 'row')}, {leaf.share:.1%})"
            for path, leaf in self.leaves
        ]

    def to_sql(self) -> str:
        """One CASE expression in standard SQL, whose value is the action's label."""
        if self.root.split:
            return self._sql(self.root, "\n")
        return f"CASE WHEN 1 = 1 THEN {self._sql(self.root, '')} END"

    def _actions(self, node: Node, batch: Batch) -> Ints:
        chosen = np.full(len(batch), node.action)
        if node.split and len(batch):
            holds = node.split.condition.holds(batch, self.clock)
            chosen[holds] = self._actions(node.split.yes, batch.where(holds))
            chosen[~holds] = self._actions(node.split.no, batch.where(~holds))
        return chosen

    def _sql(self, node: Node, margin: str) -> str:
        if not node.split:
            return sql_quoted(self.actions[node.action])
        inner = margin + "  "
        yes, no = self._sql(node.split.yes, inner), self._sql(node.split.no, inner)
        return f"CASE WHEN {node.split.condition.sql()}{inner}THEN {yes}{inner}ELSE {no}{margin}END"


def first_eligible(eligible: Bools, ranking: list[int]) -> Ints:
    return np.where(eligible.any(1), np.array(ranking)[eligible[:, ranking].argmax(1)], -1)
