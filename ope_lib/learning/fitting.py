"""From the evidence to a policy, and to those that it is compared with."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ope_lib.arrays import Bools
from ope_lib.errors import DataError
from ope_lib.learning.budget import Mix, spend_of, steep_price, within
from ope_lib.learning.evidence import Evidence
from ope_lib.learning.options import BEST_ACTION, LEARNED, RANDOM
from ope_lib.learning.policy import Policy
from ope_lib.learning.rules import Greedy, Predicted, Ranked, Trees
from ope_lib.learning.search import GREEDY, Search
from ope_lib.learning.trees import Tree
from ope_lib.learning.trees.conditions import read_numbers
from ope_lib.log.decisions import Schema
from ope_lib.models.stack.stacking import Stack
from ope_lib.study import describe

CURVE_POINTS = 11


@dataclass(frozen=True, eq=False)
class Fitted:
    policies: dict[str, Policy]
    policy_class: str
    tried: dict[str, float]  # each class's value, less that of the simplest, if `auto` chose
    curve: list[tuple[Policy, Policy]]  # at each spend: by rank, and at random


def fit_policies(
    evidence: Evidence, schema: Schema, blank: Policy, models: list[Predicted], ranking: str | None
) -> Fitted:
    """`models` are the one fitted on all the evidence, and the one that left out its first fold."""
    study, seen = schema.study, evidence.situation
    choice = study.policy_class if isinstance(study.policy_class, str) else GREEDY
    budget = _left_for_rules(evidence, study.budget, study.explore)
    quick = not choice.startswith("tree")
    search = Search(evidence, study.features, blank.actions, schema.clock, budget, quick)
    choice, tried = search.choose() if choice == "auto" else (choice, {})

    def of_trees(mix: Mix[Tree], explore: float = study.explore) -> Policy:
        trees, shares = Trees([plan.rule for _, plan in mix]), [share for share, _ in mix]
        return replace(blank, rules=trees, shares=shares, explore=explore)

    def of_prices(mix: Mix[float], explore: float = study.explore) -> Policy:
        rules, shares = Greedy(scores, [plan.rule for _, plan in mix]), [share for share, _ in mix]
        return replace(blank, rules=rules, shares=shares, explore=explore)

    scores: Predicted | Ranked = _ranked(evidence, ranking) if ranking else models[0]
    rows: Bools | slice = slice(None)
    # Kernels and users' models can all but recall a row, so their price is set on other rows.
    smooth = isinstance(models[0].model, Stack) and models[0].model.kernels is None
    if budget is not None and not (ranking or smooth):
        scores, rows = models[1], evidence.fold == evidence.fold.min()
    values = scores.values(seen) if blank.costs else evidence.predicted
    by_price, at_random, steep = (
        search.prices(values, rows),
        search.trees(0),
        steep_price(values, seen.cost),
    )

    if choice.startswith("tree"):
        trees = search.simplified(search.tree(int(choice[5:])))
        learned, spend = of_trees(trees), spend_of(trees)
    else:
        prices = within(budget, by_price, steep)
        learned, spend = of_prices(prices), spend_of(prices)
    if budget is not None and spend > budget * (1 + 1e-9) and choice.startswith("tree"):
        raise DataError(f"No {choice} keeps the budget. Raise it, or use --policy-class greedy.")
    single = Trees([search.best_action()])
    policies = {LEARNED: learned, BEST_ACTION: replace(learned, rules=single, shares=[1.0])}
    if budget is not None:
        policies[RANDOM] = of_trees(within(spend, at_random, search.steep, in_full=True))
    curve = []
    if blank.costs and (least := by_price(steep).spend) < (most := by_price(0.0).spend):
        for amount in np.linspace(least, most, CURVE_POINTS).tolist():
            ranked = within(amount, by_price, steep)
            random = within(spend_of(ranked), at_random, search.steep, in_full=True)
            curve.append((of_prices(ranked, 0), of_trees(random, 0)))
    simplest = next(iter(tried.values()), 0.0)
    name = (
        choice if isinstance(study.policy_class, str) else describe(study.policy_class).strip("<>")
    )
    return Fitted(policies, name, {key: value - simplest for key, value in tried.items()}, curve)


def _left_for_rules(evidence: Evidence, budget: float | None, explore: float) -> float | None:
    if budget is None:
        return None
    cost, eligible = evidence.situation.cost, evidence.situation.eligible
    exploring = explore * float(evidence.weight @ cost.mean(1, where=eligible))
    cheapest = float(evidence.weight @ cost.min(1, initial=np.inf, where=eligible))
    if (least := exploring + (1 - explore) * cheapest) > budget * (1 + 1e-9):
        raise DataError(
            f"The budget is {budget:g} a decision, and the cheapest policy costs {least:.4g}"
            f"{', with its exploration' if explore else ''}. Raise the budget."
        )
    return max((budget - exploring) / (1 - explore), cheapest)


def _ranked(evidence: Evidence, column: str) -> Ranked:
    """The score hands out the action that gains most, on average, for what it costs."""
    seen, weight = evidence.situation, evidence.weight
    score = read_numbers(seen.batch, column, None)
    cheapest = np.where(seen.eligible, seen.cost, np.inf).argmin(1)[:, None]
    gain, extra = (
        weight @ ((table - np.take_along_axis(table, cheapest, 1)) * seen.eligible)
        for table in (evidence.scores, seen.cost)
    )
    if not extra.any() or not len(score := score[np.isfinite(score)]):
        raise DataError(f"To rank by {column!r}, it needs numbers, and the actions unequal costs.")
    returns = np.divide(gain, extra, out=np.full(len(gain), -np.inf), where=extra > 0)
    return Ranked(column, int(returns.argmax()), float(score.min() - (np.ptp(score) or 1)))
