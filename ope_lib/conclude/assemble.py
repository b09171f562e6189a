"""Put the Result together."""

from __future__ import annotations

from ope_lib.conclude.breakdowns import Calibration
from ope_lib.conclude.candidate import ScoredLog
from ope_lib.conclude.verdict import Goal
from ope_lib.errors import listing
from ope_lib.next_steps import write_next_steps
from ope_lib.provenance import fingerprint
from ope_lib.result import Result
from ope_lib.result_fields import MetricResult, PolicyResult
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.statistics import Counts


def assemble(
    gated: Result, scored: ScoredLog, candidates: dict[str, dict[str, PolicyResult]], trained: int
) -> Result:
    checked, result = scored.scorer.checked, gated.model_copy(deep=True)
    study, schema = checked.study, checked.schema
    for metric in study.metric_names:
        arm, goal = scored.arm(min(candidates), metric), Goal.of(study, metric, 0)
        case = arm.case
        result.metrics[metric] = MetricResult(
            baseline=scored.value(arm.baseline),
            lower_is_better=goal.sign < 0,
            expression=study.metrics.get(metric),
            limit=goal.limit,
            either_way=goal.either_way,
            guardrail=goal.guardrail,
            margin=goal.tolerated if goal.guardrail else goal.margin,
            model=case[Calibration].quality(case) if case.get(Calibration) else None,
            policies={name: judged[metric] for name, judged in candidates.items()},
        )
    result.interval, result.baseline, result.rows.trained = study.interval, study.baseline, trained
    if schema.stated_propensity is not None:
        result.propensity = "estimated" if schema.estimates_propensity else "stated"
    result.notes += _notes(scored.scorer, trained)
    result.provenance.fingerprint = fingerprint(case[Counts].checksum, checked.actions)
    if result.time and (periods := scored.scorer.periods):
        result.time.period = periods.name.removesuffix("s")
    write_next_steps(result)
    return result


def _notes(scorer: Scorer, trained: int) -> list[str]:
    used = scorer.checked.profile.used
    notes = [
        f"Estimators that use a model, such as DR, are absent for {name!r}: they need its "
        "probability of every action, and it gives only that of the logged one."
        for name, source in scorer.checked.inputs.policies.items()
        if source.logged_only
    ]
    for column, cause in scorer.design.context.unused.items():
        notes.append(f"Models could not use the feature {column!r}: {cause}.")
    if 0 < trained < used:
        notes.append(
            f"Models were trained on a random {trained:,} of the {used:,} rows. "
            "Every row was checked and scored."
        )
    if lacking := scorer.design.actions.lacking:
        notes.append(f"The table of action features has no row for {listing(lacking, 5)}.")
    if scorer.checked.study.row_weight:
        notes.append(
            "Row weights are taken as sampling weights, so intervals reflect the rows present. "
            "If they count identical rows, the intervals are too wide: repeat the rows instead."
        )
    return notes
