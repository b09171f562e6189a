"""Meet a budget: put a price on cost, and mix the best rules on either side of that price."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ope_lib.arrays import Floats

R = TypeVar("R")

MOST_STEPS = 30
NEGLIGIBLE = 0.002  # the share of a budget that is not worth randomising for


@dataclass(frozen=True)
class Costed(Generic[R]):
    """A rule, with its mean score and cost on the rows that it was fitted on."""

    rule: R
    value: float
    spend: float


Mix = list[tuple[float, Costed[R]]]  # each with its share of rows


def within(
    budget: float | None, best_at: Callable[[float], Costed[R]], steep: float, in_full: bool = False
) -> Mix[R]:
    """Walks the concave hull of value against spend. At the price `steep`, only cost matters.

    If no rule keeps the budget, this is the cheapest. `in_full` spends it even where that harms.
    """
    rich = best_at(0.0)
    if budget is None or (rich.spend <= budget and not in_full):
        return [(1.0, rich)]
    poor, rich = (rich, best_at(-steep)) if rich.spend <= budget else (best_at(steep), rich)
    for _ in range(MOST_STEPS):
        if poor.spend >= (1 - NEGLIGIBLE * (not in_full)) * budget:
            return [(1.0, poor)]
        if rich.spend <= budget:
            return [(1.0, rich)]
        gain, gap = rich.value - poor.value, rich.spend - poor.spend
        found = best_at(gain / gap)
        if found.value - poor.value - gain / gap * (found.spend - poor.spend) <= 1e-9 * abs(gain):
            break
        poor, rich = (found, rich) if found.spend <= budget else (poor, found)
    share = (budget - poor.spend) / (rich.spend - poor.spend)
    return [(1 - share, poor), (share, rich)] if share < 1 else [(1.0, rich)]


def steep_price(values: Floats, cost: Floats) -> float:
    return float(1e6 * (np.ptp(values) or 1) / (cost.max() or 1))


def spend_of(mix: Mix[R]) -> float:
    return sum(share * costed.spend for share, costed in mix)
