"""Find the unit in the data: groups of rows that share one draw far beyond their propensities."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, filterfalse, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.gate.draws import Draws, Sharing, agreement, chained, crossed, without_giants
from ope_lib.lazy import lazy
from ope_lib.log.decisions import Schema
from ope_lib.log.found_unit import DAY, HOUR, MINUTE, FoundUnit, wall_time
from ope_lib.log.kinds import cell_width
from ope_lib.log.numbers import to_numbers
from ope_lib.log.table import BATCH_CELLS, Table
from ope_lib.log.times import likely_formats, to_times
from ope_lib.policies.inputs import Inputs

MOST_COLUMNS, MOST_PAIRED, MOST_CLOCKS = 48, 6, 2
WIDEST = 64  # values in a cell; prompts and embeddings name no unit, and would fill the memory
FEWEST_ROWS = 40
FEWEST_DRAWS = 8  # groups × their share: fewer are a category, such as an outcome
MANY_GROUPS, LARGE_GROUP = 20, 10
FEWEST_AMOUNTS = 100  # fewer distinct fractions are a list of prices
FAINT, MOST, WHOLE, EXACT = 0.05, 0.5, 0.9, 0.99  # shares of pairs
SMOOTH = 0.3  # a correlation between neighbouring values
SPANS = (
    *(MINUTE * count for count in (1, 2, 5, 10, 15, 20, 30, 45, 90)),
    *(HOUR * count for count in (1, 2, 3, 4, 6, 8, 12)),
    *(DAY * count for count in (1, 2, 3, 7)),
)


def find_unit(schema: Schema, inputs: Inputs, log: Table, rows: int) -> FoundUnit | None:
    """None unless the draws refute the study's own unit. Each find is tested in its turn, so
    sessions give way to their users."""
    if rows < FEWEST_ROWS:
        return None
    draws = _read(schema, log, rows, columns := _columns(schema, inputs, log))
    columns = [column for column in columns if column in draws.frame]
    units = pd.factorize(draws.unit)[0] if schema.study.unit else None
    alone = len(draws) + np.arange(len(draws))  # a group for each row
    found, search = None, _Search(draws, columns, units)
    while better := [each for each in search.finds() if not found or each.count < found.count]:
        found = max(better, key=lambda each: (min(each.share, EXACT), -each.count))
        search = _Search(draws, columns, np.where(found.groups < 0, alone, found.groups))
    return found.unit if found else search.runs(rows)


def _columns(schema: Schema, inputs: Inputs, log: Table) -> list[str]:
    """Those with no other role. Of numbered families, such as x1 to x900, the first come first."""
    study, met = schema.study, Counter[str]()
    taken = {*study.outcomes, *study.columns.values(), *study.embedding}
    taken |= {name for source in inputs.gated if len(source.columns) > 1 for name in source.columns}
    taken -= {study.id} if study.trials else set()  # all the trials of a row may be one draw
    features = set(study.features)
    if schema.estimates_propensity or schema.amounts:  # the features may explain any sharing
        taken |= features

    def rank(name: str) -> tuple[int, bool]:
        met[family := re.sub(r"\d+", "", name)] += 1
        return met[family], name in features

    free = [name for name in log.named_columns if name not in taken]
    return sorted(free, key=rank)[:MOST_COLUMNS]


def _read(schema: Schema, log: Table, rows: int, columns: list[str]) -> Draws:
    """The study needs none of these columns, so one that some file lacks is passed over."""
    with suppress(DataError):
        first = next(log.batches(columns, width=BATCH_CELLS // 32)).frame if columns else {}
        columns = [column for column in columns if cell_width(first[column]) <= WIDEST]
        return Draws.of(schema, log.placed_parts, rows, columns)
    readable = []
    for column in columns:
        with suppress(DataError):
            for placed in log.placed_parts:
                next(placed.part.frames([column], 1), None)
            readable.append(column)
    return Draws.of(schema, log.placed_parts, rows, readable)


@dataclass(frozen=True, eq=False)
class _Find:
    unit: FoundUnit
    groups: Ints
    share: float

    @lazy
    def count(self) -> int:
        return len(np.unique(self.groups[self.groups >= 0]))


@dataclass(frozen=True, eq=False)
class _Search:
    draws: Draws
    columns: Sequence[str]
    units: Ints | None  # the groups of rows that are known to belong together

    def finds(self) -> list[_Find]:
        """Of equals, the first is taken."""
        found = [*self._single(), *self._spans(), *self._paired()]
        found = [each for each in found if self._keeps_decisions_whole(each.groups)]
        plain = [each for each in found if not any(map(self._fractions, each.unit.columns))]
        return [*plain, *self._repeats(), *found]

    @lazy
    def _groups(self) -> dict[str, Ints]:
        """Of the columns in which values recur."""
        found = {column: _recurring(self.draws.frame[column]) for column in self.columns}
        return {column: groups for column, groups in found.items() if groups is not None}

    @lazy
    def _alone(self) -> dict[str, Sharing]:
        return {name: self._sharing(without_giants(g)) for name, g in self._groups.items()}

    def _sharing(self, groups: Ints, order: Ints | None = None) -> Sharing:
        return self.draws.across(groups, self.units, order)

    @lazy
    def _contexts(self) -> dict[str, Sharing]:
        """The columns that say little of the draw by themselves, those that say most first."""
        whole = {name: self.draws.across(groups, None) for name, groups in self._groups.items()}
        ranked = sorted(whole.items(), key=lambda item: -item[1].errors)
        return {name: found for name, found in ranked if found.share < MOST}

    @lazy
    def _paired_columns(self) -> list[str]:
        varied = (name for name in self._contexts if self._groups[name].max() > 0)
        return list(islice(filterfalse(self._fractions, varied), MOST_PAIRED))

    def _single(self) -> Iterator[_Find]:
        least = FAINT if self.draws.propensity is self.draws.given else MOST
        for column, shared in self._alone.items():
            if not (shared.clear and shared.share >= least):
                continue
            groups = without_giants(self._groups[column])
            find = _Find(FoundUnit((column,)), groups, shared.share)
            near_draws, smoothness = self.draws.between_neighbours(self._ranks(column, groups))
            ordered = near_draws > shared.share / 2  # as are ids that were given out arm by arm
            if ordered and (shared.share < EXACT or smoothness > SMOOTH):
                continue
            if self._is_unit(find, doubtful=ordered):
                yield _Find(find.unit, self._groups[column], find.share)

    def _paired(self) -> Iterator[_Find]:
        """Such as a store and a day."""
        for pair in combinations(sorted(self._paired_columns, key=self.columns.index), 2):
            shared = self._sharing(groups := crossed(*(self._groups[name] for name in pair)))
            find = _Find(FoundUnit(pair), groups, shared.share)
            if shared.clear and shared.share >= EXACT and self._is_unit(find, doubtful=True):
                yield find

    def _is_unit(self, find: _Find, doubtful: bool) -> bool:
        """Outcomes and properties of the action share its draws too. Where the draws leave doubt,
        groups count only if their rewards go together, since only then do they matter."""
        draws, groups, count = self.draws, find.groups, find.count
        arms = draws.action[groups >= 0][np.unique(groups[groups >= 0], return_index=True)[1]]
        several = count > 4 and np.bincount(arms, minlength=draws.action.max() + 1).min() > 1
        exact = find.share >= EXACT and (draws.lopsided or several)
        if count * find.share < FEWEST_DRAWS and not exact:
            return False
        fractions = any(map(self._fractions, find.unit.columns))
        measured = fractions or agreement(pd.factorize(draws.reward)[0], groups) == 1
        named = all(np.isnan(self._numbers(name)).all() for name in find.unit.columns)
        if measured and count < (MANY_GROUPS if named else FEWEST_AMOUNTS):
            return False
        if self._follows_action(groups, fractions):
            return False
        cuts_units = self.units is not None and 0 < agreement(groups, self.units) < WHOLE
        doubtful |= cuts_units or find.share < WHOLE or count < MANY_GROUPS
        # Items within an action look just like units, but for the even split of the rows. The
        # sample must be large enough to show any clustering that would matter in the whole log.
        large = len(draws) >= LARGE_GROUP * count and draws.fraction * count**0.5 > 4
        doubtful |= large and not draws.lopsided
        return not doubtful or draws.rewards_cluster(groups, self.units)

    def _follows_action(self, groups: Ints, fractions: bool) -> bool:
        """Alone, or with a context, as a price does by country."""
        draws = self.draws
        contexts = [self._groups[name] for name, s in self._contexts.items() if s.share < 0.2]
        contexts = [context for context in contexts if agreement(groups, context) < WHOLE]
        contexts += [pd.factorize(draws.propensity)[0]] if fractions else []
        givens = [draws.action, *(crossed(draws.action, context) for context in contexts)]
        return draws.actions_recur and any(agreement(groups, given) > WHOLE for given in givens)

    def _spans(self) -> Iterator[_Find]:
        """Of time, alone or within each value of a column."""
        least = MOST if self.units is None else MOST / 2  # spans that straddle the true ones grow
        for (clock, spelling), wall in self._clocks.items():
            order = np.argsort(wall)[: np.isfinite(wall).sum()]
            for within in [(), *((name,) for name in self._paired_columns if name != clock)]:
                outer = self._groups[within[0]] if within else np.zeros(len(wall), np.int64)
                if not self._sharing(outer, order).clear:
                    continue
                one, other = chained(outer, order)
                switches = self.draws.action[one] != self.draws.action[other]
                times, finds = (wall[one] + wall[other])[switches] / 2, []
                for span in sorted(SPANS, reverse=True):
                    unit = FoundUnit(within, clock, span, _offset(times, span), spelling)
                    groups = crossed(outer, pd.factorize(unit.spans(wall))[0])
                    shared = self._sharing(groups)
                    if shared.clear and shared.share >= (WHOLE if within else least):
                        finds.append(_Find(unit, groups, shared.share))
                yield from (f for f in finds if not within or self._is_unit(f, doubtful=False))
                if finds and not within:
                    break

    @lazy
    def _clocks(self) -> dict[tuple[str, str | None], Floats]:
        """By column and format. Day and month are taken in the order that reads more cells."""
        draws, study = self.draws, self.draws.schema.study
        times: dict[tuple[str, str | None], Floats] = {}
        times |= {} if draws.time is None else {(str(study.time), None): draws.time}
        for column in self.columns:
            if len(times) < MOST_CLOCKS and (formats := likely_formats(draws.frame[column])):
                with suppress(DataError, ValueError, TypeError):
                    read = {f: to_times(draws.frame[column], f, study.timezone) for f in formats}
                    best = min(read, key=lambda each: np.isnan(read[each]).sum())
                    times[column, best] = read[best]
        return {key: wall_time(seconds, study.timezone) for key, seconds in times.items()}

    def _repeats(self) -> Iterator[_Find]:
        """Copies of a row, as a join makes. They are known by all that they have in common or,
        where the join added columns, by a reward that takes many values."""
        draws, study = self.draws, self.draws.schema.study
        if self.units is not None or study.id or study.trials:
            return
        reward = _recurring(pd.Series(draws.reward))
        if reward is None:
            return
        rich = []
        outcomes = [name for name in (study.action, *study.reward_columns) if name in draws.frame]
        if reward.max() >= FEWEST_AMOUNTS:
            cells = (draws.frame[name] for name in outcomes[1:])
            rich = [reward, *(pd.factorize(each, use_na_sentinel=False)[0] for each in cells)]
        neutral = [self._groups[name] + 1 for name, s in self._contexts.items() if s.share < FAINT]
        neutral += [] if draws.time is None else [pd.factorize(draws.time)[0]]
        same = [*self._groups, *filter(None, [study.time])]
        most_copies = 10 + len(draws) / 100
        for columns, marks in ((same, [*neutral, *rich]), ([], rich)):
            if marks and np.bincount((groups := crossed(*marks)) + 1).max() <= most_copies:
                shared = self._sharing(groups)
                find = _Find(FoundUnit((*columns, *outcomes), repeats=True), groups, shared.share)
                if shared.clear and shared.share >= MOST and self._is_unit(find, doubtful=False):
                    yield find
                    return

    def runs(self, rows: int) -> FoundUnit | None:
        """Consecutive rows share draws and rewards, and no column says why."""
        draws, block = self.draws, min(rows // 100, 256)
        if block < 8 or draws.schema.groups or draws.schema.pieces:
            return None
        row = draws.row
        one = np.flatnonzero((np.diff(row) == 1) & (draws.unit[:-1] != draws.unit[1:]))
        near = draws.sharing((one, one + 1))
        if not (near.clear and near.share >= MOST / 2):
            return None
        # In a log that is sorted by action, distant rows match as well.
        far = draws.sharing((np.arange(len(row)), row.searchsorted(row + block // 2) % len(row)))
        clustered = draws.rewards_cluster(pd.factorize(draws.row // 4)[0], self.units)
        return FoundUnit(block=block) if clustered and far.share < near.share / 4 else None

    def _keeps_decisions_whole(self, groups: Ints) -> bool:
        """But for a few, which go by their first row."""
        if not self.draws.schema.groups:
            return True
        one, other = chained(pd.factorize(self.draws.decision)[0])
        return bool(np.sum(groups[one] == groups[other]) >= WHOLE * len(one))

    def _numbers(self, column: str) -> Floats:
        cells = self.draws.frame[column]
        if cells.dtype.kind in "mM":
            return np.full(len(cells), np.nan)
        return to_numbers(cells, self.draws.decimal)

    def _fractions(self, column: str) -> bool:
        return bool(np.mean(np.nan_to_num(self._numbers(column), posinf=0, neginf=0) % 1 > 0) > 0.1)

    def _ranks(self, column: str, groups: Ints) -> Ints:
        """Numbers by size, and other values by their spelling."""
        values = self._numbers(column)
        if np.isnan(values[groups >= 0]).any() or np.abs(values[groups >= 0]).max() > 2**53:
            values = self.draws.frame[column].astype(object).map(str)
        return np.where(groups < 0, -1, pd.factorize(values, sort=True)[0])


def _recurring(cells: pd.Series) -> Ints | None:
    """Each row's group, with -1 for an empty cell. None if hardly any value is met twice."""
    if cells.dtype == np.float64:  # most are measurements, and sorting is the quickest way to tell
        ordered = np.sort(cells.to_numpy())
        if np.count_nonzero(ordered[1:] == ordered[:-1]) < 10:
            return None
    try:
        groups, values = pd.factorize(cells)
    except (TypeError, ValueError, pa.ArrowException):  # lists, maps and the like
        return None
    if values.dtype.kind in "OU" or pd.api.types.is_string_dtype(values.dtype):
        groups[np.isin(groups, np.flatnonzero(values == ""))] = -1
    return groups if np.count_nonzero(groups >= 0) - len(values) >= 10 else None


def _offset(switches: Floats, span: int) -> int:
    """Where spans start, if the times at which the action switches point to one place."""
    phase = np.exp(2j * np.pi / span * (switches % span)).sum()
    step = DAY if span > DAY else HOUR / 2 if span > HOUR else 5 * MINUTE
    if abs(phase) < max(0.5 * len(switches), 2):
        return 0
    return int(round(np.angle(phase) / (2 * np.pi) * span / step) * step % span)
