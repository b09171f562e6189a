"""Put the Result together."""

from __future__ import annotations

import numpy as np

from ope_lib.audit.audit import audit_candidate, enough_events
from ope_lib.audit.balance import balanced_predictions
from ope_lib.audit.overlap import MEAN_WEIGHT, drift_matters
from ope_lib.conclude import breakdown
from ope_lib.conclude.contrast import Contrasts
from ope_lib.conclude.verdict import Goal, apply_guardrails, decide, overturning_odds
from ope_lib.errors import listing
from ope_lib.inference.intervals import simultaneous
from ope_lib.parallel import one_blas_thread
from ope_lib.provenance import fingerprint
from ope_lib.result import (
    Check,
    Diagnostics,
    Estimate,
    Interval,
    MetricResult,
    PolicyResult,
    Result,
)
from ope_lib.scoring.scene import Stage
from ope_lib.scoring.tally import PERIODS, Tally
from ope_lib.study import describe

Audits = dict[str, tuple[Diagnostics, list[Check]]]

_UNCHOSEN = Check(
    name="estimator chosen",
    status="fail",
    message="Continuous actions have no unbiased estimator, so none decides unless you choose it.",
    remedy="Pass --estimator kernel-dr to accept its smoothing bias.",
)


def assemble(started: Result, stage: Stage, tally: Tally) -> Result:
    study = stage.plan.study
    goals = {m: Goal.of(study, m, stage.survey.rewards[m].largest) for m in study.metrics}
    with one_blas_thread():
        audits = {name: audit_candidate(stage, tally, name) for name in study.policies}
        metrics = {
            name: _metric(Contrasts(stage, tally, name), goal, audits)
            for name, goal in goals.items()
        }
    apply_guardrails(metrics, goals)
    result = started.model_copy(deep=True)
    result.metrics, result.interval, result.baseline = metrics, study.interval, study.baseline
    if stage.plan.stated_propensity is not None:
        result.propensity = "estimated" if stage.plan.estimates_propensity else "stated"
    result.rows.trained = stage.fitted.trained
    result.notes += _notes(stage)
    result.provenance.fingerprint = fingerprint(tally.checksum, stage.actions)
    return result


def _metric(contrasts: Contrasts, goal: Goal, audits: Audits) -> MetricResult:
    study, metric = contrasts.study, goal.metric
    model = "given" if metric in contrasts.plan.predictions else describe(study.reward_model)
    return MetricResult(
        baseline=contrasts.value(study.baseline, study.level),
        lower_is_better=goal.sign < 0,
        guardrail=metric in study.guardrails,
        margin=study.guardrails.get(metric, goal.margin),
        model=breakdown.model_quality(model.strip("<>"), contrasts.totals),
        policies={name: _policy(contrasts, goal, audits, name) for name in study.contenders},
    )


def _policy(contrasts: Contrasts, goal: Goal, audits: Audits, name: str) -> PolicyResult:
    study, stage, contenders = contrasts.study, contrasts.stage, contrasts.study.contenders
    level = simultaneous(study.level, len(contenders))
    deciding = contrasts.plan.deciding(name)
    estimates = {
        key: _estimate(contrasts, name, key, level)
        for key in contrasts.totals.outcomes[name].scores
    }
    chosen = estimates[deciding.name]
    value = Interval(point=chosen.point, low=chosen.low, high=chosen.high)
    checks = _checks(contrasts, goal, audits, name, chosen)
    decision = decide(goal, chosen.lift, checks, stage.survey.used, level)
    decided = decision.verdict in ("better", "worse")
    odds = _confounding(contrasts, goal, name, chosen.lift) if decided else None

    cuts = {column: segments.labels for column, segments in stage.fitted.segments.items()}
    cuts |= {PERIODS: stage.periods.labels} if stage.periods else {}
    slice_count = sum(map(np.count_nonzero, contrasts.tally.slice_rows.values()))
    slice_level = simultaneous(study.level, int(slice_count) * len(contenders) * len(study.metrics))
    sliced = {
        cut: breakdown.slices(contrasts, name, cut, labels, slice_level)
        for cut, labels in cuts.items()
    }
    pair_level = simultaneous(study.level, len(contenders) * (len(contenders) - 1) // 2)
    covered = all(check.status != "fail" for check in checks if check.name == MEAN_WEIGHT)
    return PolicyResult(
        estimator=deciding.name,
        value=value,
        lift=chosen.lift,
        relative_lift=contrasts.relative(name, chosen.lift, level),
        verdict=decision.verdict,
        reasons=[*decision.reasons, *_qualifications(contrasts, name, odds)],
        next_step=decision.next_step,
        rows_needed=decision.rows_needed,
        confounding=odds,
        estimates=estimates,
        diagnostics=audits[name][0],
        audit=checks,
        versus={
            other: contrasts.difference(name, other, pair_level)
            for other in contenders
            if other != name
        },
        clipping=breakdown.clipping(contrasts, name),
        periods=sliced.pop(PERIODS, []),
        segments=sliced,
        actions=breakdown.action_shifts(contrasts, name),
        exploration=breakdown.exploration(contrasts.tally, contrasts.tally.overlap[name], covered),
    )


def _estimate(contrasts: Contrasts, name: str, key: str, level: float) -> Estimate:
    estimator, baseline = contrasts.plan.estimators[key], contrasts.study.baseline
    if key == "dm":  # its sampling error says nothing of its bias
        point = contrasts.score(name, key).value
        base = contrasts.score(baseline, contrasts.counterpart(name, baseline, key)).value
        value, lift = Interval(point=point), Interval(point=point - base)
    else:
        value = contrasts.value(name, contrasts.study.level, key)
        lift = contrasts.difference(name, baseline, level, key)
    tuned = contrasts.tuned[name, key] if estimator.parameter is None else None
    return Estimate(**dict(value), lift=lift, caveat=estimator.caveat, tuned=tuned)


def _checks(
    contrasts: Contrasts, goal: Goal, audits: Audits, name: str, chosen: Estimate
) -> list[Check]:
    study = contrasts.study

    def findings(policy: str) -> list[Check]:
        unbalanced = _predictions_balanced(contrasts, policy, chosen)
        return [*audits[policy][1], *filter(None, [unbalanced])]

    checks = [*findings(name), enough_events(goal.metric, contrasts.totals.events[None])]
    if study.baseline is not None:
        checks += [
            check.model_copy(
                update={"message": f"For the baseline {study.baseline!r}: {check.message}"}
            )
            for check in findings(study.baseline)
            if check.status == "fail" and check not in checks
        ]
    if study.continuous and study.estimator is None:
        checks.append(_UNCHOSEN)
    drift, gain = abs((audits[name][0].mean_weight or 0) - 1), goal.gain(chosen.lift)
    if gain is None or not drift_matters(drift, contrasts.at_stake(name), gain):
        return checks
    return [
        check.model_copy(update={"status": "fail"})
        if (check.name, check.status) == (MEAN_WEIGHT, "warn")
        else check
        for check in checks
    ]


def _predictions_balanced(contrasts: Contrasts, name: str, chosen: Estimate) -> Check | None:
    plan, lift = contrasts.plan, chosen.lift
    plain = plan.deciding(name).weighting == "plain" and plan.deciding(name).uses_model
    if not plain or plan.study.slate or plan.study.continuous or plan.estimates_propensity:
        return None
    if not plan.study.features or lift.low is None or lift.high is None:
        return None
    return balanced_predictions(contrasts.tally, contrasts.metric, name, (lift.high - lift.low) / 2)


def _confounding(contrasts: Contrasts, goal: Goal, name: str, lift: Interval) -> float | None:
    if not contrasts.plan.estimates_propensity or (gain := goal.gain(lift)) is None:
        return None
    exposure = contrasts.totals.outcomes[name].exposure
    if (baseline := contrasts.study.baseline) is not None:
        exposure = exposure + contrasts.totals.outcomes[baseline].exposure[::-1]
    against, in_favour = exposure[:: 1 if (lift.point or 0) > 0 else -1] / contrasts.tally.opens
    slack = gain[0] - goal.margin if gain[0] > 0 else -gain[2]
    return overturning_odds(slack, (against, in_favour))


def _qualifications(contrasts: Contrasts, name: str, odds: float | None) -> list[str]:
    plan, deciding = contrasts.plan, contrasts.plan.deciding(name)
    reasons = []
    if plan.estimates_propensity:
        reasons.append(
            "The propensities are estimated, so this holds only if the features "
            "cover all that drove the logger."
        )
    if odds:
        reasons.append(
            f"A hidden cause that changed an action's odds by a factor of {odds:.2f} "
            "could overturn it."
        )
    if deciding.caveat:
        reasons.append(f"The estimate is {deciding.name}. {deciding.caveat}")
    return reasons


def _notes(stage: Stage) -> list[str]:
    notes = [
        f"DM, DR and SNDR are absent for {name!r}: they need its probability of every action, "
        "and it gives only that of the logged one."
        for name, source in stage.plan.policies.items()
        if source.logged_only
    ]
    if 0 < stage.fitted.trained < stage.survey.used:
        notes.append(
            f"Models were trained on a random {stage.fitted.trained:,} of the "
            f"{stage.survey.used:,} rows. Every row was checked and scored."
        )
    if lacking := stage.fitted.actions.lacking:
        notes.append(f"The table of action features has no row for {listing(lacking, 5)}.")
    if stage.plan.study.row_weight:
        notes.append(
            "Row weights are taken as sampling weights, so intervals reflect the rows present. "
            "If they count identical rows, the intervals are too wide: repeat the rows instead."
        )
    if stage.slates:
        notes.append("Values are per slate: the rewards of its slots are summed.")
    return notes
