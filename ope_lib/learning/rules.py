"""The deterministic rules that a policy is mixed from, and what they see of a row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.learning.trees import Tree
from ope_lib.learning.trees.conditions import read_numbers
from ope_lib.log.table import Batch
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import RewardModel


@dataclass(frozen=True, eq=False)
class Situation:
    """All that is known before the action is taken. The tables are rows × actions."""

    batch: Batch
    eligible: Bools
    cost: Floats
    pair: Floats | None = None  # with one more axis, for the features


@dataclass(frozen=True, eq=False)
class Caution:
    """What is taken off an action's score for the few rows like this one that tried it."""

    scale: float  # were it taken in every row
    logger: Any  # its `predict` gives production's probabilities; or each action's share of the log

    def at(self, context: Floats) -> Floats:
        shares = (
            self.logger if isinstance(self.logger, np.ndarray) else self.logger.predict(context)
        )
        penalty: Floats = self.scale / np.sqrt(shares)
        return penalty


@dataclass(frozen=True, eq=False)
class Predicted:
    encoder: Encoder
    model: RewardModel
    sign: int = 1
    caution: Caution | None = None

    @property
    def columns(self) -> list[str]:
        return self.encoder.plain_columns

    def values(self, situation: Situation) -> Floats:
        context, every = self.encoder.values(situation.batch), np.arange(situation.cost.shape[1])
        reward = self.sign * self.model.predict(context, every[None], situation.pair)
        return reward - self.caution.at(context) if self.caution else reward


@dataclass(frozen=True, eq=False)
class Ranked:
    """Rows get one action in the order of a column, the highest first and the empty never."""

    column: str
    action: int
    floor: float  # below every training row's score

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def values(self, situation: Situation) -> Floats:
        score = np.nan_to_num(read_numbers(situation.batch, self.column, None) - self.floor, nan=-1)
        values, cost = -1e-9 * situation.cost, situation.cost
        # Per unit of cost, so that a price is a threshold on the score alone.
        extra = cost[:, self.action] - cost.min(1, initial=np.inf, where=situation.eligible)
        values[:, self.action] = score.clip(-1e100, 1e100) * extra
        return values


@dataclass(frozen=True, eq=False)
class Greedy:
    """For each price of a unit of cost, the action whose score most exceeds what it costs."""

    scores: Predicted | Ranked
    prices: list[float]

    @property
    def columns(self) -> list[str]:
        return self.scores.columns

    @property
    def reads_costs(self) -> bool:
        return any(self.prices) or isinstance(self.scores, Ranked)

    def choices(self, situation: Situation) -> list[Ints]:
        values = self.scores.values(situation)
        return [best_at(price, values, situation) for price in self.prices]


@dataclass(frozen=True, eq=False)
class Trees:
    trees: list[Tree]

    @property
    def columns(self) -> list[str]:
        return [column for tree in self.trees for column in tree.columns]

    def choices(self, situation: Situation) -> list[Ints]:
        return [tree.predict(situation.batch, situation.eligible) for tree in self.trees]


def best_at(price: float, values: Floats, situation: Situation) -> Ints:
    net = values - price * situation.cost if price else values
    chosen: Ints = np.where(situation.eligible, net, -np.inf).argmax(1)
    return chosen


def mixed(choices: list[Ints], shares: list[float], explore: float, eligible: Bools) -> Floats:
    """Each action's probability, rows × actions."""
    table: Floats = eligible * (explore / eligible.sum(1, keepdims=True))
    for chosen, share in zip(choices, shares, strict=True):
        table[np.arange(len(table)), chosen] += share * (1 - explore)
    return table
