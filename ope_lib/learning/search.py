"""Fit each class of policy to the evidence, and choose among them on rows that they did not see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.lazy import lazy
from ope_lib.learning.budget import Mix, Plan, R, spend_of, steep_price, within
from ope_lib.learning.evidence import Evidence
from ope_lib.learning.rules import Situation, best_at, mixed
from ope_lib.learning.trees import Grid, Tree, best_tree
from ope_lib.log.kinds import Clock, Kinds
from ope_lib.log.table import Batch
from ope_lib.models.crossfit.people import FEWEST_PEOPLE

SINGLE, GREEDY = "tree:0", "greedy"
SMALLEST_LEAF = 0.005  # of the rows
TRIAL_BINS, TRIAL_EFFORT = 64, 1e8  # `auto` searches many times
EFFORT, PRICED_EFFORT = 2e10, 2e9
TIE = 0.5  # standard errors


@dataclass(frozen=True, eq=False)
class Search:
    evidence: Evidence
    features: list[str]
    actions: list[str]
    clock: Clock
    budget: float | None  # what is left for the rules, once exploration is paid for
    quick: bool

    @lazy
    def steep(self) -> float:
        return steep_price(self.evidence.scores, self.evidence.situation.cost)

    def tree(self, depth: int, rows: Bools | slice = slice(None)) -> Mix[Tree]:
        return within(self.budget, self.trees(depth, rows), self.steep)

    def trees(self, depth: int, rows: Bools | slice = slice(None)) -> Callable[[float], Plan[Tree]]:
        """The best at any price."""
        evidence, seen = self.evidence, _where(self.evidence.situation, rows)
        grid = self._grid.take(np.arange(len(evidence.weight))[rows])
        scores = np.where(seen.eligible, evidence.scores[rows], np.nan)
        effort = TRIAL_EFFORT if self.quick else EFFORT if self.budget is None else PRICED_EFFORT
        leaf = max(self._crowd, int(SMALLEST_LEAF * len(scores)))

        @cache
        def best(price: float) -> Plan[Tree]:
            net, weights = scores - price * seen.cost, evidence.weight[rows]
            tree = best_tree(grid, net, depth, weights=weights, min_leaf=leaf, effort=effort)
            tree.actions = self.actions
            return self.plan(tree, tree.predict(seen.batch, seen.eligible), evidence.scores, rows)

        return best

    def best_action(self) -> Tree:
        """Of those that keep the budget, if any does."""
        seen, weight = self.evidence.situation, self.evidence.weight
        over = np.maximum(weight @ seen.cost - (np.inf if self.budget is None else self.budget), 0)
        net = np.where(seen.eligible, self.evidence.scores - self.steep * over, np.nan)
        tree = best_tree(self._grid, net, 0, weights=weight)
        return tree.model_copy(update={"actions": self.actions})

    def prices(
        self, values: Floats, rows: Bools | slice = slice(None)
    ) -> Callable[[float], Plan[float]]:
        """A greedy rule on `values`, at any price."""
        seen, own = _where(self.evidence.situation, rows), values[rows]
        return cache(lambda price: self.plan(price, best_at(price, own, seen), values, rows))

    def plan(self, rule: R, chosen: Ints, values: Floats, rows: Bools | slice) -> Plan[R]:
        mean, cost = self.evidence.mean, self.evidence.situation.cost
        return Plan(rule, mean(values, chosen, rows), mean(cost, chosen, rows))

    def choose(self) -> tuple[str, dict[str, float]]:
        """The simplest class that ties with the best, and each one's value out of sample."""
        evidence = self.evidence
        tried: dict[str, tuple[Floats, Floats]] = {}  # each row's score, and its prediction

        def value(name: str) -> float:
            return float(evidence.weight @ tried[name][0]) if name in tried else -np.inf

        for name in (SINGLE, "tree:1", "tree:2", "tree:3", GREEDY):
            if name == "tree:3" and value("tree:2") <= max(value(SINGLE), value("tree:1")):
                continue
            if (table := self._out_of_fold(name)) is not None:
                tried[name] = (
                    np.vecdot(table, evidence.scores),
                    np.vecdot(table, evidence.predicted),
                )
        return self._pick(tried), {name: value(name) for name in tried}

    def _pick(self, tried: dict[str, tuple[Floats, Floats]]) -> str:
        weight = self.evidence.weight
        best = max(tried, key=lambda name: float(weight @ tried[name][0]))
        for name in tried:
            loss = tried[best][0] - tried[name][0]
            error = np.linalg.norm(
                np.bincount(self.evidence.bucket, weight * (loss - weight @ loss))
            )
            if weight @ loss <= TIE * error:
                return name
        return best

    def _out_of_fold(self, name: str) -> Floats | None:
        """Each row's probabilities, by rules fitted on other folds. None if they overspend."""
        evidence, seen = self.evidence, self.evidence.situation
        if name == GREEDY:
            mix = within(self.budget, self.prices(evidence.predicted), self.steep)
            choices = [best_at(plan.rule, evidence.predicted, seen) for _, plan in mix]
            return mixed(choices, [share for share, _ in mix], 0, seen.eligible)
        table = np.empty(seen.cost.shape)
        for fold in np.unique(evidence.fold):
            own = _where(seen, held := evidence.fold == fold)
            if not evidence.weight[~held].any():
                return None
            trees = self.tree(int(name[5:]), ~held)
            if self.budget is not None and spend_of(trees) > self.budget * (1 + 1e-9):
                return None
            choices = [plan.rule.predict(own.batch, own.eligible) for _, plan in trees]
            table[held] = mixed(choices, [share for share, _ in trees], 0, own.eligible)
        return table

    @lazy
    def _crowd(self) -> int:
        """So many rows cannot all be of a few people."""
        return 1 + int(np.sort(np.bincount(self.evidence.bucket))[1 - FEWEST_PEOPLE :].sum())

    @lazy
    def _grid(self) -> Grid:
        batch = self.evidence.situation.batch
        kinds = Kinds.of([batch], self.features, self.clock).by_column
        frame = batch.frame[[name for name in self.features if kinds[name] != "list"]]
        bins = TRIAL_BINS if self.quick else 256
        return Grid.of(
            Batch(frame, batch.rows, batch.decimal), bins, clock=self.clock, min_label=self._crowd
        )


def _where(seen: Situation, rows: Bools | slice) -> Situation:
    if isinstance(rows, slice):
        return seen
    return Situation(seen.batch.where(rows), seen.eligible[rows], seen.cost[rows])
