"""From the sample to a policy, and to those that it is compared with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ope_lib.arrays import Bools
from ope_lib.errors import DataError
from ope_lib.learning.budget import Mix, spend_of, steep_price, within
from ope_lib.learning.options import BEST_ACTION, LEARNED
from ope_lib.learning.policy import Policy
from ope_lib.learning.rules import Greedy, Predicted, Ranked, Trees
from ope_lib.learning.scored_sample import ScoredSample
from ope_lib.learning.search import GREEDY, PolicySearch
from ope_lib.learning.trees import Tree
from ope_lib.learning.trees.conditions import read_numbers
from ope_lib.log.decisions import Schema
from ope_lib.models.stack.stacking import Stack
from ope_lib.study import name_of

CURVE_POINTS = 11
LIKENESS = 0.7  # a sketch that agrees less often would mislead


@dataclass(frozen=True, eq=False)
class FittedPolicies:
    policies: dict[str, Policy]
    policy_class: str
    tried: dict[str, float]  # each class's value, less that of the simplest, if `auto` chose
    curve: list[Policy]  # that give actions in order of gain for their cost, up to each spend
    sketch: tuple[Tree, float] | None  # of a greedy policy, with how often it picks the same
    blind: Sequence[Policy] = ()  # that spend the same at random


def fit_policies(
    sample: ScoredSample,
    schema: Schema,
    blank: Policy,
    models: list[Predicted],
    ranking: str | None,
) -> tuple[FittedPolicies, Callable[[float], Policy]]:
    """Also gives the best way to spend any amount without reading features.

    `models` are the one fitted on all the sample, and the one that left out its first fold.
    """
    study, seen = schema.study, sample.situation
    choice = study.policy_class if isinstance(study.policy_class, str) else GREEDY
    budget = _left_for_rules(sample, study.budget, study.explore)
    quick = not choice.startswith("tree")
    search = PolicySearch(sample, study.features, blank.actions, schema.clock, budget, quick)
    choice, tried = search.choose() if choice == "auto" else (choice, {})

    def of_trees(mix: Mix[Tree], explore: float = study.explore) -> Policy:
        trees, shares = Trees([costed.rule for _, costed in mix]), [share for share, _ in mix]
        return replace(blank, rules=trees, shares=shares, explore=explore)

    def of_prices(mix: Mix[float], explore: float = study.explore) -> Policy:
        rules, shares = (
            Greedy(scores, [costed.rule for _, costed in mix]),
            [share for share, _ in mix],
        )
        return replace(blank, rules=rules, shares=shares, explore=explore)

    scores: Predicted | Ranked = _ranked(sample, ranking) if ranking else models[0]
    rows: Bools | slice = slice(None)
    # Kernels and users' models can all but recall a row, so their price is set on other rows.
    smooth = isinstance(models[0].model, Stack) and models[0].model.kernels is None
    if budget is not None and not (ranking or smooth):
        scores, rows = models[1], sample.fold == sample.fold.min()
    values = scores.values(seen) if blank.costs else sample.predicted
    by_price, steep = search.prices(values, rows), steep_price(values, seen.cost)

    if choice.startswith("tree"):
        trees = search.simplified(search.tree(int(choice[5:])))
        if budget is not None and spend_of(trees) > budget * (1 + 1e-9):
            raise DataError(f"No {choice} keeps the budget. Raise it, or use the class greedy.")
        learned, sketch = of_trees(trees), None
    else:
        learned = of_prices(within(budget, by_price, steep))
        sketch = search.sketch(learned.probabilities(seen))
    single = replace(learned, rules=Trees([search.best_action()]), shares=[1.0])
    curve, blind = [], search.trees(0)
    if blank.costs and (least := by_price(steep).spend) < (most := by_price(0.0).spend):
        spends = np.linspace(least, most, CURVE_POINTS).tolist()
        curve = [of_prices(within(spend, by_price, steep), 0) for spend in spends]
    simplest = next(iter(tried.values()), 0.0)
    fitted = FittedPolicies(
        {LEARNED: learned, BEST_ACTION: single},
        choice if isinstance(study.policy_class, str) else name_of(study.policy_class),
        {name: value - simplest for name, value in tried.items()},
        curve,
        sketch if sketch and sketch[1] >= LIKENESS and not ranking else None,
    )
    return fitted, lambda spend: of_trees(within(spend, blind, search.steep, in_full=True), 0)


def _left_for_rules(sample: ScoredSample, budget: float | None, explore: float) -> float | None:
    if budget is None:
        return None
    cost, eligible = sample.situation.cost, sample.situation.eligible
    exploring = explore * float(sample.weight @ cost.mean(1, where=eligible))
    cheapest = float(sample.weight @ cost.min(1, initial=np.inf, where=eligible))
    if (least := exploring + (1 - explore) * cheapest) > budget * (1 + 1e-9):
        raise DataError(
            f"The budget is {budget:g} a decision, and the cheapest policy costs {least:.4g}"
            f"{', with its exploration' if explore else ''}. Raise the budget."
        )
    return max((budget - exploring) / (1 - explore), cheapest)


def _ranked(sample: ScoredSample, column: str) -> Ranked:
    """The score hands out the action that gains most, on average, for what it costs."""
    seen, weight = sample.situation, sample.weight
    score = read_numbers(seen.batch, column, None)
    cheapest = np.where(seen.eligible, seen.cost, np.inf).argmin(1)[:, None]
    gain, extra = (
        weight @ ((table - np.take_along_axis(table, cheapest, 1)) * seen.eligible)
        for table in (sample.scores, seen.cost)
    )
    if not extra.any() or not len(score := score[np.isfinite(score)]):
        raise DataError(f"To rank by {column!r}, it needs numbers, and the actions unequal costs.")
    returns = np.divide(gain, extra, out=np.full(len(gain), -np.inf), where=extra > 0)
    return Ranked(column, int(returns.argmax()), float(score.min() - (np.ptp(score) or 1)))
