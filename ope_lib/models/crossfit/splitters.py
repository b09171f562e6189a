"""Which fold each row is in, and which rows the model that scores a fold may train on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints, Keys
from ope_lib.gate.gate import Checked
from ope_lib.log.decisions import Decisions
from ope_lib.log.labels import scramble
from ope_lib.log.merge import Span
from ope_lib.log.table import Job
from ope_lib.study import Study


class Splitter(Protocol):
    def fold_of(self, decisions: Decisions) -> Ints: ...

    def trains(self, folds: Ints, scored: int) -> Bools: ...


@dataclass(frozen=True, eq=False)
class ByUnit:
    """Random folds that keep each unit whole. A few units are dealt out evenly."""

    folds: int
    seed: int
    units: Keys | None  # sorted, if they are few

    def fold_of(self, decisions: Decisions) -> Ints:
        if self.units is None:
            marks = scramble(decisions.unit_keys, self.seed) >> np.uint64(1)
            return marks.view(np.int64) % self.folds
        dealt = np.argsort(scramble(np.arange(len(self.units)), self.seed)) % self.folds
        return dealt.take(self.units.searchsorted(decisions.unit_keys), mode="clip")

    def trains(self, folds: Ints, scored: int) -> Bools:
        return np.not_equal(folds, scored)


@dataclass(frozen=True, eq=False)
class ForwardInTime:
    """Each fold has as many rows as all before it, so few rows are scored with no model."""

    starts: Floats  # of each fold but the first

    @classmethod
    def of(cls, times: Floats, folds: int) -> ForwardInTime:
        return cls(np.quantile(times, 2.0 ** np.arange(1 - folds, 0)))

    def fold_of(self, decisions: Decisions) -> Ints:
        return self.at(decisions.time)

    def at(self, times: Floats) -> Ints:
        return self.starts.searchsorted(times, "right")

    def trains(self, folds: Ints, scored: int) -> Bools:
        return folds < scored


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Sets aside a random share of the units or, in a split by time with none, the latest rows."""

    seed: int
    lowest: int  # of the held units' scrambled keys
    since: float | None

    @classmethod
    def of(cls, checked: Checked, log: Job, share: float) -> HeldOut:
        study, units, since = checked.study, checked.buckets.members, None
        seed, lowest = 2**30 + study.seed, int((1 - share) * 2**64)
        if units is not None:  # so that the share is exact
            lowest = int(np.sort(scramble(units, seed))[int((1 - share) * len(units))])
        if study.split == "time" and checked.schema.unit_name is None:
            step = 1 + checked.profile.used // 100_000
            times = [rows.time[::step].copy() for rows in checked.schema.decisions(log)]
            since = float(np.quantile(np.concatenate(times), 1 - share))
        return cls(seed, lowest, since)

    def holds(self, decisions: Decisions) -> Bools:
        if self.since is not None:
            return decisions.time >= self.since
        return scramble(decisions.unit_keys, self.seed) >= np.uint64(self.lowest)


def choose_splitter(study: Study, units: Keys | None, time: Span) -> Splitter:
    if study.split == "time":
        return ForwardInTime.of(np.array([time.low, time.high]), study.folds)
    return ByUnit(study.folds, study.seed, units)
