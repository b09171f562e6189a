"""Earlier draws are random, so unless they carry over they cannot predict later rewards."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ope_lib.arrays import Floats, Ints
from ope_lib.audit.diagnostic import Diagnostic, found, passed
from ope_lib.gate.draws import sharing
from ope_lib.log.labels import scramble
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import ScoredBatch, Scores
from ope_lib.scoring.totals import Case
from ope_lib.words import formatting

NAME = "no carry-over"
REMEDY = (
    "Judge each unit's decisions as one series, with --episode and either --step or --time. Or "
    "draw the action once for each unit, and keep it."
)
MOST_ROWS, MOST_ROWS_IN_ALL = 200_000, 1_600_000  # for one candidate and metric, and for all
FEWEST_UNITS = 15
MEMORIES = 1, 4, 10**9  # how many earlier decisions may count
ALARM = 0.003  # in each direction, of which only one can overturn a verdict
STICKY = 0.8  # with this share of draws kept, units are compared whole, carry-over included
REACTS = 3  # standard errors


@dataclass(frozen=True)
class _Effect:
    """What the candidate's earlier choices add to a later reward, to first order in w − 1."""

    size: float
    error: float
    units: int

    @classmethod
    def of(cls, earlier: Floats, later: Floats, unit: Ints) -> _Effect:
        by_unit = np.bincount(unit, earlier * (later - later.mean())) / len(unit)
        return cls(
            by_unit.sum(), by_unit.std() * np.sqrt(len(by_unit)), int(np.count_nonzero(by_unit))
        )

    @property
    def errors(self) -> float:
        return abs(self.size) / self.error if self.error > 0 else 0.0


@dataclass(frozen=True)
class CarryOver(Diagnostic):
    per = "policy and metric"
    rows: list[dict[str, np.ndarray]]  # of a random sample of whole units

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch, rows = scores.batch, scores.audited
        if (shared := batch.once(_sampled, batch)) is None:
            return None
        kept = shared["place"]
        own = {"weight": scores.weight, "reward": rows.reward, "q_logged": rows.q_logged}
        own["q_target"] = rows.q_target
        return cls([shared | {name: column[kept] for name, column in own.items()}])

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        effects, unit = self._effects(case), case.scorer.checked.schema.unit_name
        if not effects:
            return
        plainest = max(effects, key=lambda effect: effect.errors)
        if plainest.errors < stdtrit(plainest.units - 1, 1 - ALARM / len(effects)):
            yield passed(NAME, f"Earlier draws for a {unit!r} do not predict its later rewards.")
            return
        low, high = lift.ends
        side = (low > 0) * 1 - (high < 0) * 1
        # A short memory may show only a part of the effect, so the longer ones bound it.
        most = max(-side * effect.size + 2 * effect.error for effect in effects)
        yield found(
            NAME,
            side * plainest.size < 0 and most >= min(abs(low), abs(high)),
            f"Decisions carry over: the candidate's earlier choices for a {unit!r} "
            f"{'raise' if plainest.size > 0 else 'lower'} its later {case.metric!r} by about "
            f"{formatting.number(abs(plainest.size), 2)} a decision. The lift leaves that out.",
            REMEDY,
        )

    def _effects(self, case: Case) -> list[_Effect]:
        rows = {key: np.concatenate([part[key] for part in self.rows]) for key in self.rows[0]}
        rows = _decisions(rows, case.scorer.checked.schema.groups is not None)
        unit = pd.factorize(rows["unit"], sort=True)[0]
        if np.count_nonzero(np.bincount(unit) > 1) < FEWEST_UNITS:
            return []
        effects = []
        for order in _orders(rows, unit, timed=bool(case.study.time)):
            effects += _in_order({key: column[order] for key, column in rows.items()}, unit[order])
        return [effect for effect in effects if effect.units >= FEWEST_UNITS]


def _sampled(batch: ScoredBatch) -> dict[str, np.ndarray] | None:
    checked, decisions, study = batch.checked, batch.decisions, batch.study
    most = min(MOST_ROWS, MOST_ROWS_IN_ALL // (len(study.policies) * len(study.row_metrics)))
    share, unit = min(most / checked.profile.used, 1), checked.schema.unit_name
    if unit in (None, study.slate) or (
        checked.buckets.members is not None and share * checked.buckets.count < FEWEST_UNITS
    ):
        return None
    place = np.flatnonzero(scramble(decisions.unit_keys, study.seed + 7) <= share * 2.0**64)
    place = place[: int(8 * share * len(batch)) + 100]  # one unit could be most of the log
    action, propensity = batch.draws()
    columns = {
        "unit": decisions.unit_keys,
        "decision": decisions.group_keys,
        "time": decisions.time if study.time else decisions.batch.rows,
        "action": action,
        "propensity": propensity,
    }
    return {"place": place} | {name: column[place] for name, column in columns.items()}


def _decisions(rows: dict[str, np.ndarray], grouped: bool) -> dict[str, np.ndarray]:
    """A line for each decision: a slate's rewards are summed, and its weights averaged."""
    if not grouped:
        return rows
    _, first, group, size = np.unique(rows["decision"], True, True, True)
    summed = "weight", "reward", "q_logged", "q_target"
    sums = {key: np.bincount(group, rows[key]) for key in summed}
    return {key: rows[key][first] for key in rows} | sums | {"weight": sums["weight"] / size}


def _orders(rows: dict[str, np.ndarray], unit: Ints, timed: bool) -> list[Ints]:
    """Any order that is blind to rewards gives a valid test, and the true one gives it power."""
    order = np.lexsort((rows["decision"], rows["time"], unit))
    if timed:
        return [order]
    steps = np.sign(np.diff(rows["reward"][order]))[np.diff(unit[order]) == 0]
    if abs(steps.sum()) > 0.9 * np.abs(steps).sum():  # the log is sorted by reward
        return [np.lexsort((rows["decision"], unit))]
    return [order, order[::-1]]  # the newest may come first


def _in_order(rows: dict[str, np.ndarray], unit: Ints) -> list[_Effect]:
    place, opens = np.arange(len(unit)), np.append(True, np.diff(unit) != 0)
    later, weight = place[~opens], rows["weight"]
    if sharing(rows["action"], rows["propensity"], (later - 1, later)).share > STICKY:
        return []
    first = np.maximum.accumulate(place * opens)
    before = np.append(0, np.cumsum(weight - weight.mean()))
    memories = sorted({min(memory, (place - first).max()) for memory in MEMORIES})
    histories = [before[:-1] - before[np.maximum(place - memory, first)] for memory in memories]
    # A logger that reacts to the past changes later rewards through its own choices. Weights undo
    # that, at some cost in noise.
    reacts = any(
        _Effect.of(history, choice, unit).errors > REACTS
        for history in histories
        for choice in (weight, rows["propensity"].round(9))
        if np.ptp(choice) > 0
    )
    # The prediction is put back, since a feature such as recent use may be what carries over.
    score = rows["q_target"] + np.nan_to_num(rows["reward"] - rows["q_logged"]) * (
        weight if reacts else 1
    )
    return [_Effect.of(history, score, unit) for history in histories]
