"""Rows that were dropped must have been lost at random, and not by what the logger drew."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from ope_lib.arrays import Floats, Ints
from ope_lib.audit.diagnostic import ROUNDING, Diagnostic, could_mislead, found, passed
from ope_lib.gate.rules import LEAST_PROPENSITY
from ope_lib.inference.score import SumBy, ones
from ope_lib.log.decisions import Decisions
from ope_lib.log.merge import merge_all
from ope_lib.log.table import Job
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.statistics import Counts, Overlap, Production
from ope_lib.scoring.totals import Case

NAME = "rows lost at random"
SUSPICION = 0.01  # laxer than the other alarms, since it also has to matter to the verdict
GROUPS = 256


@dataclass(frozen=True)
class Losses:
    """Of the rows that lack one metric, for one candidate."""

    rows: Floats  # by action
    excess: Floats  # Σ (w − 1), by group of units
    unweighted: Floats  # Σ π(a|x) by action, where the propensity is what was wrong


@dataclass(frozen=True)
class LostRows(Diagnostic):
    """If loss follows nothing but the context, the lost rows' weights average 1 as well."""

    per = "policy and metric"
    losses: dict[tuple[str, str], Losses]

    @classmethod
    def of_log(cls, scorer: Scorer, log: Job) -> Self | None:
        checked = scorer.checked
        if not (checked.profile.lost or checked.profile.gaps):
            return None
        lost = np.concatenate([np.empty(0, np.int64), *checked.profile.lost])
        repeats = np.setdiff1d(checked.schema.dropped, lost)  # whose first copy is still there
        whole = replace(checked.schema, dropped=repeats)
        with np.errstate(all="ignore"):
            sums = merge_all(_losses(scorer, rows, lost) for rows in scorer.decisions(log, whole))
        return cls(sums) if sums else None

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        if (lost := self.losses.get((case.policy, case.metric))) is None or not lost.rows.any():
            return
        counts, checked = case[Counts], case.scorer.checked
        kept = counts.by_action / counts.total
        excess = lost.excess.sum() + lost.unweighted @ np.divide(
            1, kept, where=kept > 0, out=0 * kept
        )
        due = lost.rows.sum() * max(case[Overlap].squares / counts.total - 1, 0)
        spread = max(due, np.square(lost.excess - lost.excess.mean()).sum())
        if abs(excess) <= -ndtri(SUSPICION / 2) * math.sqrt(spread) + ROUNDING * lost.rows.sum():
            yield passed(NAME, "The rows that were dropped do not follow the candidate's actions.")
            return
        span, mean = checked.profile.rewards[case.metric], case[Production].value.value
        steps = counts.total / counts.decisions  # a lost row takes its whole episode along
        bias = (
            abs(excess) / counts.decisions * max(steps * span.high - mean, mean - steps * span.low)
        )
        share = lost.rows / np.maximum(lost.rows + counts.by_action, 1)
        worst = np.argmax(lost.rows - lost.rows.sum() * kept)
        others = np.delete(lost.rows, worst).sum() / max(
            np.delete(lost.rows + counts.by_action, worst).sum(), 1
        )
        yield found(
            NAME,
            could_mislead(bias, lift),
            f"Dropping follows the action: {share[worst]:.1%} of the rows of "
            f"{checked.actions[worst]!r} are lost to {case.metric!r}, and {others:.1%} of the "
            f"others. That could move the lift by {bias:.2g}.",
            "Mend those rows. If an empty reward means none, pass --missing-reward 0.",
            case.metric,
        )


def _losses(scorer: Scorer, rows: Decisions, lost: Ints) -> dict[tuple[str, str], Losses]:
    actions, found = scorer.checked.actions, {}
    wanted = rows.among(lost) | np.isnan(list(rows.rewards.values())).any(0)
    if not len(rows := rows.where(wanted & (rows.action.codes_in(actions) >= 0))):
        return {}
    batch, group = scorer.score(scorer, rows), (rows.unit_keys % np.uint64(GROUPS)).astype(np.int64)
    size = np.nan_to_num(batch.counted(ones(len(rows)))).clip(0)
    known = (batch.propensity >= LEAST_PROPENSITY) & (batch.propensity <= batch.most_propensity)
    by_group = SumBy(group, (GROUPS,), None)
    by_action = SumBy(batch.logged, (len(actions),), None)
    for policy in rows.study.policies:
        weight, probability = batch.audited(policy), batch.agreement(policy)
        for metric, reward in rows.rewards.items():
            counted = size * (rows.among(lost) | np.isnan(reward)) * np.isfinite(probability)
            found[policy, metric] = Losses(
                by_action(counted),
                by_group(counted * (np.nan_to_num(weight) * known - 1)),
                by_action(counted * np.nan_to_num(probability) * ~known),
            )
    batch.forget()
    return found
