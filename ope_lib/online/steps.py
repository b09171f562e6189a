"""The steps of a replay: the shared gate and models, the replay itself, and then its audit."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ope_lib import pipeline
from ope_lib.conclude.candidate import ScoredLog
from ope_lib.conclude.verdict import Goal, decide
from ope_lib.inference.intervals import within
from ope_lib.models.crossfit.nuisances import Nuisances
from ope_lib.models.crossfit.training import Training
from ope_lib.next_steps import INSTRUCTIONS
from ope_lib.online.checks import replay_checks
from ope_lib.online.copies import prototype
from ope_lib.online.fields import Stage
from ope_lib.online.options import Replaying, check_study
from ope_lib.online.result import Replay
from ope_lib.online.sampler import Sampler
from ope_lib.online.stream import Stream
from ope_lib.outputs import REPLAY_FILES, OutputFolder
from ope_lib.parallel import one_blas_thread
from ope_lib.pipeline import IN_PROCESS, Gated, Runner
from ope_lib.result import Result
from ope_lib.result_fields import Interval
from ope_lib.settings.estimators import choose_estimators
from ope_lib.study import Study, describe
from ope_lib.words.formatting import point

LEARNER = "learner"  # its name as a candidate
STAGES = 8

_UNTIMED = "No column of times is named, so the rows were replayed in a random order."
_UNUSUAL = "That is where its steps fell. Against production's {} over the whole log, it fails."
_NEXT = {
    "better": INSTRUCTIONS["test"],
    "worse": "Do not deploy it for so few steps. The curve shows whether it catches up.",
    "inconclusive": "Replay it on more rows, or with more --runs of fewer steps.",
}
_ONE_RUN = "The interval is of this run alone, and another may learn better or worse."


def replay_log(
    study: Study, how: Replaying, run: Runner = IN_PROCESS, out: str | Path | None = None
) -> Replay:
    if out:
        OutputFolder.claim(out, REPLAY_FILES, dict(study))
    check_study(study)
    source = prototype(how.learner, bool(study.lower_is_better))
    with pipeline.workspace(study) as scratch:
        gated = pipeline.gate(study, scratch, run)
        check_study(gated.checked.study)  # with what the log's format implies
        training, folds = pipeline.fit_folds(gated, run)
        sampler = run(replay_rows, gated, training, folds, source, how)
        judged = _with_learner(gated, sampler)
        training = replace(training, checked=judged.checked)
        fit = run(pipeline.gather_models, judged, training, folds)
        found = run(judge_learner, sampler, *pipeline.conclude(judged, fit, run))
    if out:
        found.save(out)
    return found


def replay_rows(
    gated: Gated, training: Training, folds: list[Nuisances], source: Any, how: Replaying
) -> Sampler:
    scorer = gated.setting.scorer(training, folds, gated.log.placed_parts, gated.scratch)
    with one_blas_thread():
        return Sampler(Stream(scorer, gated.log, gated.scratch), source, how).run()


def judge_learner(sampler: Sampler, result: Result, scored: ScoredLog) -> Replay:
    checked, how, (metric,) = scored.scorer.checked, sampler.how, result.metrics
    level, arm, rows = checked.study.level, scored.arm(LEARNER, metric), result.rows.used
    whole, possible = sampler.totals.common(sampler.taken, how.steps), scored.range(arm)
    noise, lift_noise = arm.least_variance(), arm.least_variance(arm.baseline)
    value, production, lift, bias = Interval(), Interval(), Interval(), 0.0
    if steps := int(whole.edges[-1]):
        found, values = whole.mean(1, 0, level, noise), sampler.stream.values
        # A rare fate may be in no run: allow for one more, stuck on the worst or the best action.
        gaps = np.array([found.point - values[:-2].min(), values[:-2].max() - found.point]).clip(0)
        luck = (gaps / (sampler.runs + 1)) ** 2 * (sampler.runs > 1)
        production = within(whole.mean(0, 1, level, arm.baseline.least_variance()), *possible)
        bias = sampler.capping.bias(np.r_[values, found.ends, production.ends])
        value = within(whole.mean(1, 0, level, noise, bias, luck), *possible)
        lift = whole.mean(1, -1, level, lift_noise, bias, luck)
    tests = filter(None, map(arm.case.get, scored.diagnostics))
    audit = [check for test in tests for check in test.checks(arm.case, lift)]
    audit += replay_checks(sampler, steps)
    goal, usual = Goal.of(checked.study, metric, arm.largest), result.metrics[metric].baseline
    decision = decide(goal, lift, audit, rows, level)
    # More rows make the runs longer, and so change the question.
    verdict, reasons = decision.verdict, [text for kind, text in decision.reasons if kind != "step"]
    remedy = next((check.remedy or "" for check in audit if check.status == "fail"), "")
    next_step = _NEXT.get(verdict) or f"{INSTRUCTIONS['mend']} {remedy}".strip()
    # Steps are densest where the logger explored most, which is where it may have been weakest.
    gap = (production.point or 0) - (usual.point or 0)
    overall = Interval(**{end: x + gap for end, x in lift if x is not None})
    if verdict != "unreliable" and how.runs == 1:
        verdict, next_step = "inconclusive", "For a verdict, replay it with more --runs."
        reasons.insert(1, _ONE_RUN)
    elif decision.slack and decide(goal, overall, audit, rows, level).verdict != verdict:
        verdict, next_step = "inconclusive", "Replay the latest period alone, with --start."
        reasons.insert(1, _UNUSUAL.format(point(usual)))
    result.provenance.study |= how.model_dump(mode="json", exclude_defaults=True)
    return Replay(
        name=result.name,
        learner=describe(how.learner).strip("<>"),
        metric=metric,
        verdict=verdict,
        reasons=reasons,
        next_step=next_step,
        level=level,
        value=value,
        production=production,
        lift=lift,
        curve=[
            Stage(
                first=int(part.edges[0]) + 1,
                last=int(part.edges[-1]),
                value=within(part.mean(1, 0, level, noise, bias), *possible),
                lift=part.mean(1, -1, level, lift_noise, bias),
            )
            for part in whole.parts(STAGES)
        ],
        runs=sampler.runs,
        steps=steps,
        rows=result.rows,
        kept=sum(sampler.taken),
        plain_kept=round(rows * sampler.stream.least_propensity),
        max_capped=how.max_capped,
        capped=sampler.capping.share,
        bias_bound=bias,
        audit=audit,
        gate=result.gate.checks,
        notes=result.notes + [_UNTIMED] * (not checked.study.time),
        provenance=result.provenance,
    )


def _with_learner(gated: Gated, sampler: Sampler) -> Gated:
    checked, kind = gated.checked, type(gated.setting)
    study = checked.study.but(policies={LEARNER: LEARNER})
    inputs = replace(checked.inputs, policies={LEARNER: sampler.recorded})
    checked = replace(checked, schema=replace(checked.schema, study=study), inputs=inputs)
    setting = kind(study, choose_estimators(kind, study, inputs.policies))
    return replace(gated, checked=checked, setting=setting)
