"""A learned policy: what it does for any rows, in production or as a candidate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.errors import DataError, suggest
from ope_lib.learning.rules import Greedy, Situation, Trees, mixed
from ope_lib.learning.trees import Tree
from ope_lib.learning.trees.conditions import as_batch
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.lists import Lists
from ope_lib.log.table import Table
from ope_lib.policies.action_dist import Lookup
from ope_lib.policies.resolve import Resolver
from ope_lib.policies.source import ActionValues, Opening, Source
from ope_lib.redact import private
from ope_lib.study import Study


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """It follows each of its rules on a share of rows, and explores on the rest."""

    actions: list[str]
    rules: Trees | Greedy = field(default_factory=lambda: Trees([]))
    shares: list[float] = field(default_factory=list)
    explore: float = 0.0
    costs: dict[str, float | str] = field(default_factory=dict)  # an amount or a column, by action
    eligible: str | None = None  # the column
    pair_features: list[str | None] = field(default_factory=list)  # prefixes; None for a table
    trained_until: str | None = None  # ISO; just after the last row of its log
    time: str | None = None  # the column that said so
    learned_from: Opening | None = None

    def __repr__(self) -> str:
        kind = "greedy" if isinstance(self.rules, Greedy) else "tree"
        return f"<Policy: {kind}, over {len(self.actions)} actions>"

    @property
    def tree(self) -> Tree | None:
        """If the policy is one tree."""
        single = len(self.shares) == 1
        return self.rules.trees[0] if isinstance(self.rules, Trees) and single else None

    def predict_proba(self, frame: Any, pair_features: Any = None) -> pd.DataFrame:
        """Each action's probability in each row. Pair features that were tables are given again."""
        frame = as_batch(frame).frame
        study = Study.build(pair_features=pair_features, actions=self.actions)
        table = np.empty((len(frame), len(self.actions)))
        with TemporaryDirectory(prefix="ope-") as scratch:
            log = Table.from_frame(frame, "the frame")
            source = self.as_source(Resolver(log, study, Path(scratch)))
            for batch in log.batches(source.columns, source.width):
                table[batch.rows] = source.choose(Decisions(Schema(study), batch)).values
        labels = pd.Index(self.actions)
        whole = labels.str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
        return pd.DataFrame(table, frame.index, labels.astype("int64") if whole else labels)

    def decide(
        self, frame: Any, seed: int | None = None, pair_features: Any = None
    ) -> pd.DataFrame:
        """An `action` drawn for each row, and the `propensity` to log with it."""
        table = self.predict_proba(frame, pair_features)
        passed = (values := table.to_numpy()).cumsum(1)
        drawn = np.random.default_rng(seed).random((len(table), 1)) * passed[:, -1:]
        chosen = (passed <= drawn).sum(1)
        propensity = values[np.arange(len(table)), chosen].clip(max=1)
        return pd.DataFrame(
            {"action": table.columns[chosen], "propensity": propensity}, table.index
        )

    def predict(self, frame: Any, seed: int | None = None, pair_features: Any = None) -> np.ndarray:
        """An action for each row. Where the policy randomises, it is a draw."""
        return np.asarray(self.decide(frame, seed, pair_features)["action"])

    def to_sql(self) -> str | None:
        """None unless it is one tree that neither explores nor minds eligibility."""
        return self.tree.to_sql() if self.tree and not (self.explore or self.eligible) else None

    def probabilities(self, seen: Situation, explore: float = 0) -> Floats:
        return mixed(self.rules.choices(seen), self.shares, explore, seen.eligible)

    def as_source(self, resolver: Resolver) -> Applied:
        study, log = resolver.study, resolver.log
        if study.policies and not study.time and self.time in log.columns:
            raise DataError(
                f"It was trained until {self.trained_until}. Pass --time {self.time}, so that "
                "earlier rows are left out."
            )
        greedy = isinstance(self.rules, Greedy)
        priced = isinstance(self.rules, Greedy) and self.rules.reads_costs
        pairs: Sequence[Any] = [f"probs:{prefix}" for prefix in self.pair_features if prefix]
        if greedy and None in self.pair_features:
            pairs = study.pair_features
            if len(pairs) != len(self.pair_features):
                raise DataError("The policy reads tables of pair features. Give the same again.")
        eligible, costs = study.eligible or self.eligible, self.costs if priced else {}
        source = Applied(
            replace(self, eligible=eligible, costs=costs),
            [resolver.values(each, "Pair features") for each in pairs if greedy],
        )
        for column in source.columns:
            if column not in log.columns:
                hint = suggest(column, log.columns)
                raise DataError(f"The policy reads {column!r}, which {log.name} lacks. {hint}")
        return source


class Applied(Source):
    """A policy on one log."""

    def __init__(self, policy: Policy, pairs: Sequence[Source], own_log: bool = False) -> None:
        self.policy, self.pairs, self.actions = policy, pairs, pd.Index(policy.actions, dtype="str")
        self.width = len(self.actions) * (3 + len(pairs))
        self.learned_from = policy.learned_from
        self.always_valid = self.explores = own_log
        until = policy.trained_until
        self.trained_until = datetime.fromisoformat(until) if until else None
        self.columns = [
            *policy.rules.columns,
            *filter(None, [policy.eligible]),
            *(cost for cost in policy.costs.values() if isinstance(cost, str)),
            *(column for source in pairs for column in source.columns),
        ]

    def choose(self, decisions: Decisions) -> ActionValues:
        table = self.policy.probabilities(self.situation(decisions), self.policy.explore)
        return ActionValues.dense(self.actions, table)

    def situation(self, decisions: Decisions) -> Situation:
        batch, count = decisions.batch, len(self.actions)
        eligible = np.ones((len(batch), count), bool)
        if column := self.policy.eligible:
            eligible = Lists.of(batch.frame[column]).marks(self.actions)
            if len(stuck := np.flatnonzero(~eligible.any(1))):
                raise DataError(
                    f"Column {column!r} holds {private(decisions.cell(column, stuck[0]))}, which "
                    "has none of the policy's actions. Learn it again, or leave such rows out."
                )
        cost = np.zeros((len(batch), count))
        for action, given in self.policy.costs.items():
            place = self.policy.actions.index(action)
            amounts = batch.numbers(given) if isinstance(given, str) else given
            cost[:, place] = np.where(eligible[:, place], amounts, 0)
            if len(bad := np.flatnonzero(~np.isfinite(cost[:, place]) | (cost[:, place] < 0))):
                raise DataError(
                    f"Column {given!r} holds {private(decisions.cell(str(given), bad[0]))} where "
                    f"{action!r} is eligible. Give each such row a cost of 0 or more."
                )
        every = np.arange(count)[None]
        pair = [Lookup(decisions.ask(s), self.actions).at(slice(None), every) for s in self.pairs]
        return Situation(batch, eligible, cost, np.stack(pair, -1) if pair else None)
