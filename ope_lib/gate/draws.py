"""A bounded sample of the log's draws, and tests of whether groups of them are really one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints, Keys
from ope_lib.lazy import lazy
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.numbers import to_numbers
from ope_lib.log.table import Job

# In any order of N rows, a random 16 √N hold about 128 pairs for each other row of a unit.
ROWS_PER_ROOT, FEWEST_ROWS, MOST_ROWS = 16, 8_192, 65_536
MOST_READ = 2_000_000
HEAVIEST = 20.0  # of a pair's weights
CLEAR = 4.5  # standard errors: luck gets this far in one of 300,000 tests
GIANT = 0.25  # of the rows: a value that is so common stands for "none"

Pairs = tuple[Ints, Ints]


@dataclass(frozen=True)
class Sharing:
    share: float = 0.0  # of the pairs that have one draw between them
    errors: float = 0.0  # how many standard errors that is above none

    @property
    def clear(self) -> bool:
        return self.errors > CLEAR


def sharing(
    action: Ints, propensity: Floats, pairs: Pairs, counted: Floats | float = 1.0
) -> Sharing:
    """If two rows are drawn apart, 1[same action] / p has a mean of at most 1, whatever the logger
    looked at. Propensities may be wrong, so pairs must also match more than strangers do."""
    one, other = pairs
    if len(one) < 2:
        return Sharing()

    def matches(partner: Ints) -> tuple[Floats, Floats]:
        weight = 1 / np.maximum(np.maximum(propensity[one], propensity[partner]), 1 / HEAVIEST)
        return weight * (action[one] == action[partner]), weight

    (found, most), (strangers, _) = matches(other), matches(other[_shuffled(len(other))])
    chance = max(1.0, float(strangers.mean()))
    excess, room = counted * (found - chance), np.sum(counted * (most - chance))
    if room <= 1e-9:
        return Sharing()
    error = np.sqrt(np.maximum(excess @ excess, chance * room))
    return Sharing(excess.sum() / room, excess.sum() / error)


@lru_cache(maxsize=8)
def _shuffled(count: int) -> Ints:
    return np.random.default_rng(0).permutation(count)


def chained(groups: Ints, order: Ints | None = None) -> Pairs:
    """Each row with the next of its group, in the given order or a random one. -1 is no group."""
    order = _shuffled(len(groups)) if order is None else order
    order = order[groups[order] >= 0]
    narrow = groups[order].astype(np.min_scalar_type(groups.max(initial=0)))
    order = order[narrow.argsort(kind="stable")]
    same = groups[order[1:]] == groups[order[:-1]]
    return order[:-1][same], order[1:][same]


def crossed(*groups: Ints) -> Ints:
    """The groups of rows that agree in all of these."""
    joint = groups[0]
    for more in groups[1:]:
        known = (joint >= 0) & (more >= 0)
        joint = np.where(known, pd.factorize(joint * (more.max() + 2) + more)[0], -1)
    return joint


def agreement(groups: Ints, given: Ints) -> float:
    """How often rows of one `given` group are in one group."""
    one, other = chained(np.where(groups < 0, -1, given))
    return float(np.mean(groups[one] == groups[other])) if len(one) >= 10 else 0.0


def without_giants(groups: Ints) -> Ints:
    sizes = np.bincount(groups + 1)
    return np.where(sizes[groups + 1] > GIANT * len(groups), -1, groups)


@dataclass(frozen=True, eq=False)
class Draws:
    """Random rows, in the log's order."""

    schema: Schema
    frame: pd.DataFrame
    row: Ints
    decision: Keys
    unit: Keys
    opens: Bools  # one row of each decision
    reward: Floats
    given: Floats | None  # the propensities or densities, unless they are estimated
    time: Floats | None
    decimal: str | None
    fraction: float  # of the log

    @classmethod
    def of(cls, schema: Schema, parts: Job, rows: int, columns: Sequence[str]) -> Draws:
        study, random = schema.study, np.random.default_rng(schema.study.seed)
        sampled = _sampled(schema, parts, rows, columns, random)
        taken = sorted(sampled, key=lambda each: each.batch.rows[0])

        def joined(values: Iterator[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(values))

        opens = (e.group["opens"] if schema.groups else np.ones(len(e), bool) for e in taken)
        return cls(
            schema,
            pd.concat([each.batch.frame for each in taken], ignore_index=True),
            joined(each.batch.rows for each in taken),
            joined(each.group_keys for each in taken),
            joined(each.unit_keys for each in taken),
            joined(opens),
            joined(each.rewards[study.row_metrics[0]] for each in taken),
            None if schema.estimates_propensity else joined(each.propensity for each in taken),
            joined(each.time for each in taken) if study.time else None,
            taken[0].batch.decimal,
            sum(map(len, taken)) / rows,
        )

    def __len__(self) -> int:
        return len(self.row)

    @lazy
    def action(self) -> Ints:
        codes: Ints = pd.factorize(self.frame[self.schema.study.action], use_na_sentinel=False)[0]
        return codes

    @lazy
    def propensity(self) -> Floats:
        """Where none is known, each action's share of the rows stands in."""
        return self._frequency if self.given is None or self.schema.amounts else self.given

    @lazy
    def _frequency(self) -> Floats:
        return np.bincount(self.action)[self.action] / len(self)

    @lazy
    def actions_recur(self) -> bool:
        """Whether separate draws would meet the same actions as often as these rows do. For amounts
        that were rounded, the chance of each is its density times the step."""
        chance = self.propensity
        if self.schema.amounts and self.given is not None:
            amounts = np.unique(to_numbers(self.frame[self.schema.study.action], self.decimal))
            chance = self.given * np.diff(amounts).min(initial=np.inf)
        return bool(np.mean(self._frequency / chance) < 4)

    @lazy
    def lopsided(self) -> bool:
        """Whether the commonest action's share is beyond what separate draws would give."""
        excess = (self.action == np.bincount(self.action).argmax()) / self.propensity - 1
        return bool(abs(excess.sum()) > 2.5 * np.linalg.norm(excess))

    @lazy
    def residual(self) -> Floats:
        """The reward less its action's mean, which rare actions share."""
        known = np.isfinite(self.reward)
        reward = np.where(known, self.reward, 0) / (np.abs(self.reward[known]).max(initial=0) or 1)
        arm = np.where(self._frequency < 0.02, 0, self.action + 1)
        means = np.bincount(arm, reward) / np.maximum(np.bincount(arm, known), 1)
        residual: Floats = known * (reward - means[arm])
        return residual

    def sharing(self, pairs: Pairs) -> Sharing:
        return sharing(self.action, self.propensity, pairs)

    def across(self, groups: Ints, units: Ints | None, order: Ints | None = None) -> Sharing:
        """Among the rows of a group, but for those that `units` join already."""
        groups = np.where(self.opens, groups, -1)
        if units is not None:
            groups[pd.Index(crossed(groups, units)).duplicated()] = -1
        return self.sharing(chained(groups, order))

    def between_neighbours(self, ranks: Ints) -> tuple[float, float]:
        """The share of draws, and the correlation of rewards or counts, between next values.
        Ids have neither. Measurements have both, since near values mean nearly the same."""
        rows = np.flatnonzero((ranks >= 0) & self.opens)
        rows = rows[ranks[rows].argsort(kind="stable")]
        _, first, group, size = np.unique(ranks[rows], True, True, True)
        means = np.bincount(group, self.residual[rows]) / size
        means = (means - np.average(means, weights=size)) * np.sqrt(np.minimum(size, 64))
        place = np.arange(first[-1])
        own = group[place]
        partner = first[own + 1] + (place - first[own]) % size[own + 1]
        pairs, counted = (rows[place], rows[partner]), np.minimum(16 / size[own], 1)
        draws = sharing(self.action, self._frequency, pairs, counted)
        series = means, np.sqrt(size) - np.sqrt(size).mean()
        return draws.share, max(float(x[1:] @ x[:-1] / (x @ x + 1e-9)) for x in series)

    def rewards_cluster(self, groups: Ints, units: Ints | None) -> bool:
        """Whether a group's rewards move together, beyond their actions and the `units` in it."""
        cells = crossed(groups, np.arange(len(self)) if units is None else units)
        known = cells >= 0
        sums = np.bincount(cells[known], self.residual[known] - self.residual[known].mean())
        owner = np.zeros(len(sums), np.int64)
        owner[cells[known]] = groups[known]
        total, squares, fourth = (np.bincount(owner, sums**power) for power in (1, 2, 4))
        products, variance = np.sum(total**2 - squares), 2 * np.sum(squares**2 - fourth)
        return bool(products > 2.5 * np.sqrt(max(variance, 1e-300)))


def _sampled(
    schema: Schema, parts: Job, rows: int, columns: Sequence[str], random: np.random.Generator
) -> Iterator[Decisions]:
    left = min(rows, MOST_READ)
    share = np.clip(ROWS_PER_ROOT * rows**0.5, FEWEST_ROWS, MOST_ROWS) / left
    for decisions in schema.decisions([parts[i] for i in random.permutation(len(parts))], columns):
        count = len(decisions)
        if share < 1:
            kept = np.sort(random.choice(count, int(np.ceil(share * count)), False, shuffle=False))
            decisions = decisions.take(kept)
        yield decisions
        if (left := left - count) <= 0:
            return
