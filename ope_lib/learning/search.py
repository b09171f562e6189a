"""Fit each class of policy to the sample, and choose among them on rows that they did not see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.lazy import lazy
from ope_lib.learning.budget import Costed, Mix, R, spend_of, steep_price, within
from ope_lib.learning.choosing import pick
from ope_lib.learning.rules import Situation, best_at, mixed
from ope_lib.learning.scored_sample import ScoredSample
from ope_lib.learning.trees import Grid, Tree, best_tree
from ope_lib.learning.trees.conditions import Below
from ope_lib.learning.trees.grid import Ordered
from ope_lib.log.kinds import Clock, Kinds
from ope_lib.log.table import Batch
from ope_lib.models.crossfit.people import FEWEST_PEOPLE

SINGLE, GREEDY = "tree:0", "greedy"
SMALLEST_LEAF = 0.005  # of the rows
TRIAL_BINS, TRIAL_EFFORT = 64, 1e8  # `auto` searches many times
EFFORT, PRICED_EFFORT = 2e10, 2e9
ONE_TREE = 0.9  # the share of a mix's gain that a single tree must keep, to take its place


@dataclass(frozen=True, eq=False)
class PolicySearch:
    sample: ScoredSample
    features: list[str]
    actions: list[str]
    clock: Clock
    budget: float | None  # what is left for the rules, once exploration is paid for
    quick: bool

    @lazy
    def steep(self) -> float:
        return steep_price(self.sample.scores, self.sample.situation.cost)

    def tree(self, depth: int, rows: Bools | slice = slice(None)) -> Mix[Tree]:
        return within(self.budget, self.trees(depth, rows), self.steep)

    def trees(
        self, depth: int, rows: Bools | slice = slice(None)
    ) -> Callable[[float], Costed[Tree]]:
        """The best at any price."""
        sample, seen = self.sample, _where(self.sample.situation, rows)
        grid = self._grid.take(np.arange(len(sample.weight))[rows])
        scores = np.where(seen.eligible, sample.scores[rows], np.nan)
        effort = TRIAL_EFFORT if self.quick else EFFORT if self.budget is None else PRICED_EFFORT
        leaf = max(self._crowd, int(SMALLEST_LEAF * len(scores)))

        @cache
        def best(price: float) -> Costed[Tree]:
            net, weights = scores - price * seen.cost, sample.weight[rows]
            tree = best_tree(grid, net, depth, weights=weights, min_leaf=leaf, effort=effort)
            tree.actions = self.actions
            return self.costed(tree, tree.predict(seen.batch, seen.eligible), sample.scores, rows)

        return best

    def simplified(self, mix: Mix[Tree]) -> Mix[Tree]:
        """One tree in place of a mix of two, if moving a threshold meets the budget as well."""
        if len(mix) == 1:
            return mix
        moved = (
            self._moved(costed.rule, place)
            for _, costed in mix
            for place in range(len(costed.rule.splits))
        )
        best = max([mix[0][1], *filter(None, moved)], key=lambda costed: costed.value)
        cheapest = self.trees(0)(self.steep).value
        gain = sum(share * costed.value for share, costed in mix) - cheapest
        return [(1.0, best)] if best.value - cheapest >= ONE_TREE * gain else mix

    def _moved(self, tree: Tree, place: int) -> Costed[Tree] | None:
        """With the best threshold for one split that keeps the budget."""
        tree, sample, seen = tree.model_copy(deep=True), self.sample, self.sample.situation
        condition = tree.splits[place].condition
        at = tree.features.index(condition.column)
        feature, codes = self._grid.features[at], self._grid.codes[at]
        if not (isinstance(condition, Below) and isinstance(feature, Ordered) and feature.size > 2):
            return None
        sums = []  # by bin: of the scores and the costs, were all rows below, and were none
        for condition.threshold in (None, -1e308):
            chosen = tree.predict(seen.batch, seen.eligible)[:, None]
            taken = (np.take_along_axis(t, chosen, 1)[:, 0] for t in (sample.scores, seen.cost))
            sums.append([np.bincount(codes, sample.weight * each, feature.size) for each in taken])
        below, above = np.array(sums)
        value, spend = ((below - above).cumsum(1) + above.sum(1, keepdims=True))[:, 1:-1]
        cut = int(np.where(spend <= self.budget, value, -np.inf).argmax())
        condition.threshold = feature.threshold(cut)
        tree.recount(seen.batch, sample.weight)
        tree.shortcuts = [*tree.shortcuts, "A threshold was moved to meet the budget."]
        fits = spend[cut] <= self.budget and min(n.rows for _, n in tree.leaves) >= self._crowd
        return Costed(tree, float(value[cut]), float(spend[cut])) if fits else None

    def sketch(self, table: Floats) -> tuple[Tree, float]:
        """The small tree that is most like a policy, and the share of rows on which they agree."""
        seen, weight = self.sample.situation, self.sample.weight
        own = np.where(seen.eligible, table, np.nan)
        leaf = max(self._crowd, len(table) // 20)
        tree = best_tree(self._grid, own, 2, weights=weight, min_leaf=leaf, effort=TRIAL_EFFORT)
        tree.actions = self.actions
        return tree, self.sample.mean(table, tree.predict(seen.batch, seen.eligible))

    def best_action(self) -> Tree:
        """Of those that keep the budget, if any does."""
        seen, weight = self.sample.situation, self.sample.weight
        over = np.maximum(weight @ seen.cost - (np.inf if self.budget is None else self.budget), 0)
        net = np.where(seen.eligible, self.sample.scores - self.steep * over, np.nan)
        tree = best_tree(self._grid, net, 0, weights=weight)
        return tree.model_copy(update={"actions": self.actions})

    def prices(
        self, values: Floats, rows: Bools | slice = slice(None)
    ) -> Callable[[float], Costed[float]]:
        """A greedy rule on `values`, at any price."""
        seen, own = _where(self.sample.situation, rows), values[rows]
        return cache(lambda price: self.costed(price, best_at(price, own, seen), values, rows))

    def costed(self, rule: R, chosen: Ints, values: Floats, rows: Bools | slice) -> Costed[R]:
        mean, cost = self.sample.mean, self.sample.situation.cost
        return Costed(rule, mean(values, chosen, rows), mean(cost, chosen, rows))

    def choose(self) -> tuple[str, dict[str, float]]:
        """The simplest class that ties with the best, and each one's value out of sample."""
        sample = self.sample
        tried: dict[str, tuple[Floats, Floats]] = {}  # each row's score, and its prediction

        def value(name: str) -> float:
            return float(sample.weight @ tried[name][0]) if name in tried else -np.inf

        for name in (SINGLE, "tree:1", "tree:2", "tree:3", GREEDY):
            if name == "tree:3" and value("tree:2") <= max(value(SINGLE), value("tree:1")):
                continue
            if (table := self._out_of_fold(name)) is not None:
                tried[name] = (
                    np.vecdot(table, sample.scores),
                    np.vecdot(table, sample.predicted),
                )
        seen = sample.situation
        highest = seen.cost.max(0, initial=0, where=seen.eligible)
        costs_differ = self.budget is not None and bool(
            ((seen.cost < highest) & seen.eligible).any()
        )
        return pick(sample, tried, costs_differ), {name: value(name) for name in tried}

    def _out_of_fold(self, name: str) -> Floats | None:
        """Each row's probabilities, by rules fitted on other folds. None if they overspend."""
        sample, seen = self.sample, self.sample.situation
        if name == GREEDY:
            mix = within(self.budget, self.prices(sample.predicted), self.steep)
            choices = [best_at(costed.rule, sample.predicted, seen) for _, costed in mix]
            return mixed(choices, [share for share, _ in mix], 0, seen.eligible)
        table = np.empty(seen.cost.shape)
        for fold in np.unique(sample.fold):
            own = _where(seen, held := sample.fold == fold)
            if not sample.weight[~held].any():
                return None
            trees = self.tree(int(name[5:]), ~held)
            if self.budget is not None and spend_of(trees) > self.budget * (1 + 1e-9):
                return None
            choices = [costed.rule.predict(own.batch, own.eligible) for _, costed in trees]
            table[held] = mixed(choices, [share for share, _ in trees], 0, own.eligible)
        return table

    @lazy
    def _crowd(self) -> int:
        """So many rows cannot all be of a few people."""
        return 1 + int(np.sort(np.bincount(self.sample.bucket))[1 - FEWEST_PEOPLE :].sum())

    @lazy
    def _grid(self) -> Grid:
        batch = self.sample.situation.batch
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
