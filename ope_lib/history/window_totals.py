"""Reduce a window's evaluation to totals that add up across windows, and hold no rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.conclude.candidate import ScoredLog
from ope_lib.history.admission import Admitted
from ope_lib.history.records import Bets, Evidence, Record, Totals
from ope_lib.history.sequences import wealth_by_stake
from ope_lib.history.series import candidate_id, series_id
from ope_lib.log.found_unit import DAY, wall_time
from ope_lib.result import Result
from ope_lib.result_fields import PolicyResult
from ope_lib.scoring.compound import Compound
from ope_lib.scoring.contrasts import Arm
from ope_lib.scoring.statistics import Counts
from ope_lib.settings.episodes.single_steps import stepwise

KEPT_BUCKETS = 256  # divides BUCKETS, so a unit's bucket is the same in small windows and large


def record_window(admitted: Admitted, result: Result, found: ScoredLog) -> Record:
    """The result gains notes on its place in the history."""
    visit = admitted.visit
    if visit.accumulates:
        result.notes.append(
            f"This is the window {visit.label} alone. Of many windows some look decided by "
            "chance, so act on the verdict across them: see `ope history`, or the trend."
        )
    evidence = []
    if visit.trial:
        result.notes.append(f"This run is no part of the study's history: {visit.trial}.")
    else:  # the study's file and the log may spell a metric differently
        for metric, column in zip(visit.study.metric_names, result.metrics, strict=False):
            evidence += [
                _evidence(admitted, metric, found.arm(name, column), policy)
                for name, policy in result.metrics[column].policies.items()
            ]
    return admitted.record.model_copy(update={"status": "evaluated", "evidence": evidence})


def _evidence(admitted: Admitted, metric: str, arm: Arm, policy: PolicyResult) -> Evidence:
    visit, editions = admitted.visit, admitted.record.editions
    adds_up = visit.accumulates and policy.lift.point is not None
    checked, study, name = arm.case.scorer.checked, arm.case.study, arm.case.policy
    names = [each for each in (name, study.baseline) if each]
    sources = [checked.inputs.policies[each] for each in names]
    identities = [candidate_id(visit.served, each) for each in names]
    spreads = checked.schema.stated_propensity == "uniform" or any(s.explores for s in sources)
    return Evidence(
        series=series_id(visit.served, name, metric),
        edition="".join(editions[each].since for each in identities if each in editions),
        lift=policy.lift,
        value=policy.value,
        verdict=policy.verdict,
        reason=policy.reasons[0],
        counts_actions=spreads and not (study.actions or study.eligible),
        totals=_totals(arm) if adds_up else None,
    )


def _totals(arm: Arm) -> Totals:
    case, baseline, size = arm.case, arm.baseline, arm.case[Counts].decisions
    lift = arm.score(wary=True) - baseline.score(wary=True)
    below, above = np.nan_to_num(arm.least_variance(baseline)) * size**2
    checked = case.scorer.checked
    members = checked.buckets.members

    def folded(by_bucket: Floats) -> list[float]:
        keys = np.arange(len(by_bucket), dtype=np.uint64) if members is None else members
        places = (keys % np.uint64(KEPT_BUCKETS)).astype(np.int64)
        return [float(total) for total in np.bincount(places, by_bucket, KEPT_BUCKETS)]

    own, other = (replace(each, case=stepwise(each.case)).weight for each in (arm, baseline))
    return Totals(
        size=size,
        lift=lift.value * size,
        deviations=folded(np.nan_to_num(lift.influence()) * size),
        least_variance=(below, above),
        excess_weight=folded(own - other),
        at_stake=arm.at_stake,
        largest=arm.largest,
        bets=_bets(arm),
        day=int(wall_time(np.array([checked.profile.time.low]), case.study.timezone)[0] // DAY),
        unit=checked.schema.found_unit and checked.schema.found_unit.name,
    )


def _bets(arm: Arm) -> Bets | None:
    """Only for bounded rewards, known propensities, and rows that are independent."""
    study, count = arm.case.study, arm.case[Counts].by_bucket
    chosen = study.estimator is not None and arm.estimator.name != "ips"
    chosen |= isinstance(arm, Compound)
    if (
        study.reward_range is None
        or arm.case.scorer.checked.schema.unit_name
        or study.row_weight
        or arm.case.approximate
        or chosen
    ):
        return None
    least, most = study.reward_range

    def won(arm: Arm) -> Floats:
        """Σ w r, with r scaled to lie from 0 to 1."""
        return (arm.weighted_reward - least * arm.weight) / (most - least)

    def bet_on(winner: Arm, loser: Arm) -> list[float]:
        # w r + w' (1 − r) − 1 is at least −1, and its mean is the lift of w over w'.
        return wealth_by_stake(won(winner) + loser.weight - won(loser) - count, count)

    return Bets(
        total=float((won(arm) - won(arm.baseline)).sum()),
        rising=bet_on(arm, arm.baseline),
        falling=bet_on(arm.baseline, arm),
    )
