"""Reduce a window's evaluation to totals that add up across windows, and hold no rows."""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.conclude.assemble import assemble
from ope_lib.conclude.contrast import Contrasts
from ope_lib.fitting.fitted import Fitted
from ope_lib.history.admission import Admitted
from ope_lib.history.records import Bets, Evidence, Record, Totals
from ope_lib.history.sequences import wealth_by_stake
from ope_lib.result import PolicyResult, Result
from ope_lib.scoring.counting import set_stage, tally_log

KEPT_BUCKETS = 256  # divides BUCKETS, so a unit's bucket is the same in small windows and large


def evaluate_window(admitted: Admitted, fitted: Fitted) -> tuple[Result, Record]:
    visit, checked = admitted.visit, admitted.checked
    stage = set_stage(checked, fitted)
    tally = tally_log(checked, stage)
    result = assemble(checked.result, stage, tally)
    if visit.accumulates:
        result.notes.append(
            f"This is the window {visit.label} alone. Of many windows some look decided by "
            "chance, so act on the verdict across them: see `ope history`, or the trend."
        )
    evidence = []
    if visit.trial:
        result.notes.append(f"This run is no part of the study's history: {visit.trial}.")
    else:  # the study's file and the log may spell a metric differently
        for metric, column in zip(visit.study.metrics, result.metrics, strict=False):
            contrasts = Contrasts(stage, tally, column)
            evidence += [
                _evidence(admitted, metric, contrasts, name, policy)
                for name, policy in result.metrics[column].policies.items()
            ]
    return result, admitted.record.model_copy(update={"status": "evaluated", "evidence": evidence})


def _evidence(
    admitted: Admitted, metric: str, contrasts: Contrasts, name: str, policy: PolicyResult
) -> Evidence:
    visit, editions = admitted.visit, admitted.record.editions
    adds_up = visit.accumulates and policy.lift.point is not None
    plan, study = contrasts.plan, contrasts.study
    names = [each for each in (name, study.baseline) if each]
    sources, identities = [plan.policies[each] for each in names], map(visit.served.identity, names)
    spreads = plan.stated_propensity == "uniform" or any(source.explores for source in sources)
    return Evidence(
        series=visit.served.series(name, metric),
        edition="".join(editions[each].since for each in identities if each in editions),
        lift=policy.lift,
        verdict=policy.verdict,
        reason=policy.reasons[0],
        counts_actions=spreads and not (study.actions or study.eligible),
        totals=_totals(contrasts, name) if adds_up else None,
    )


def _totals(contrasts: Contrasts, name: str) -> Totals:
    baseline, size = contrasts.study.baseline, contrasts.tally.opens
    lift = contrasts.score(name, wary=True) - contrasts.score(baseline, wary=True)
    below, above = np.nan_to_num(contrasts.least_variance(name, baseline)) * size**2
    return Totals(
        size=size,
        lift=lift.value * size,
        deviations=_folded(contrasts, np.nan_to_num(lift.influence()) * size),
        least_variance=(below, above),
        excess_weight=_folded(contrasts, contrasts.weight(name) - contrasts.weight(baseline)),
        at_stake=contrasts.at_stake(name),
        largest=contrasts.stage.survey.rewards[contrasts.metric].largest,
        bets=_bets(contrasts, name),
    )


def _folded(contrasts: Contrasts, by_bucket: Floats) -> list[float]:
    members = contrasts.stage.buckets.members
    keys = np.arange(len(by_bucket), dtype=np.uint64) if members is None else members
    places = (keys % np.uint64(KEPT_BUCKETS)).astype(np.int64)
    return [float(total) for total in np.bincount(places, by_bucket, KEPT_BUCKETS)]


def _bets(contrasts: Contrasts, name: str) -> Bets | None:
    """Only for bounded rewards, known propensities, and rows that are independent."""
    plan, study, count = contrasts.plan, contrasts.study, contrasts.tally.count
    special = study.unit or study.slate or study.row_weight or study.continuous
    chosen = study.estimator is not None and plan.deciding(name).name != "ips"
    if study.reward_range is None or plan.estimates_propensity or special or chosen:
        return None
    least, most = study.reward_range

    def won(policy: str | None) -> Floats:
        """Σ w r, with r scaled to lie from 0 to 1."""
        return (contrasts.weighted_reward(policy) - least * contrasts.weight(policy)) / (
            most - least
        )

    def bet_on(winner: str | None, loser: str | None) -> list[float]:
        # w r + w' (1 − r) − 1 is at least −1, and its mean is the lift of w over w'.
        return wealth_by_stake(won(winner) + contrasts.weight(loser) - won(loser) - count, count)

    return Bets(
        total=float((won(name) - won(study.baseline)).sum()),
        rising=bet_on(name, study.baseline),
        falling=bet_on(study.baseline, name),
    )
