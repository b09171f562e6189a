"""Each step of the pipeline as a task, which says what it found."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ope_lib import pipeline
from ope_lib.conclude.candidate import ScoredLog
from ope_lib.gate.rule import Validator
from ope_lib.log.table import Job, Table
from ope_lib.models.crossfit.nuisances import Nuisances
from ope_lib.models.crossfit.training import Training
from ope_lib.pipeline import CrossFit, Gated, P, R, Runner, Validators
from ope_lib.report.findings import gate_note, rows_note
from ope_lib.result import GateError, Result
from ope_lib.result_fields import PolicyResult
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.totals import Totals
from ope_lib.settings.setting import Setting
from ope_lib.study import Study
from ope_lib.tasks.fold_cache import FoldCache
from ope_lib.tasks.steps import say, step
from ope_lib.words.formatting import with_span
from ope_lib.words.text import counted


class Tasks(Runner):
    """Runs a step as the task of its name, and the gate through Great Expectations."""

    def __init__(self) -> None:
        self.cache = FoldCache()

    def __call__(self, work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        tasks: dict[Any, Callable[..., Any]] = {
            pipeline.read: read,
            pipeline.validate: validate,
            pipeline.sample: lambda gated: self.cache.open(sample(gated)),
            pipeline.fit_fold: self._fit_fold,
            pipeline.gather_models: gather_models,
            pipeline.score_shard: score_shard,
            pipeline.estimate: estimate,
            pipeline.write_scores: write_scores,
        }
        task = tasks.get(work) or step(work.__name__.replace("_", " "))(work)
        result: R = task(*args, **kwargs)
        return result

    def _fit_fold(self, setting: Setting, training: Training, fold: int) -> Nuisances:
        return step("fit fold {fold}", **self.cache.options)(fit_fold)(setting, training, fold)

    def validator(self, study: Study) -> Validator:
        return pipeline.great_expectations(study)


@step("read")
def read(study: Study, scratch: Path) -> Table:
    log = pipeline.read(study, scratch)
    say(
        f"Found {counted(log.rows, 'row')} and {counted(len(log.columns), 'column')} in {log.name}."
    )
    return log


@step("validate")
def validate(study: Study, log: Table, scratch: Path, validator: Validators) -> Gated:
    try:
        gated = pipeline.validate(study, log, scratch, validator)
    except GateError as failure:
        say_gate(failure.result)
        raise
    say_gate(gated.result)
    return gated


@step("sample")
def sample(gated: Gated) -> Training:
    training = pipeline.sample(gated)
    features = counted(len(training.design.context.names), "feature")
    say(f"Drew {counted(len(training.sample or ()), 'row')} to train on, with {features}.")
    return training


def fit_fold(setting: Setting, training: Training, fold: int) -> Nuisances:
    models = pipeline.fit_fold(setting, training, fold)
    rows = counted(len(training.rows_for(fold)), "row")
    say(f"Fitted {counted(len(models), 'model')} on {rows} of the other folds.")
    return models


@step("gather models")
def gather_models(gated: Gated, training: Training, folds: list[Nuisances]) -> CrossFit:
    say(f"Has the models of {counted(len(folds), 'fold')}.")
    return pipeline.gather_models(gated, training, folds)


@step("score shard {number}")
def score_shard(setting: Setting, scorer: Scorer, shard: Job, number: int) -> Totals:
    totals = pipeline.score_shard(setting, scorer, shard, number)
    rows = counted(sum(placed.part.rows for placed in shard), "row")
    say(f"Scored {rows} for {counted(len(setting.study.policies), 'candidate')}.")
    return totals


@step("estimate {candidate}")
def estimate(scored: ScoredLog, candidate: str) -> dict[str, PolicyResult]:
    found = pipeline.estimate(scored, candidate)
    for metric, policy in found.items():
        doubts = " ".join(check.message for check in policy.audit if check.status != "pass")
        say(f"On {metric!r}: {policy.verdict}, {with_span(policy.lift, signed=True)}. {doubts}")
    return found


@step("write scores")
def write_scores(gated: Gated, scorer: Scorer, path: Path) -> None:
    pipeline.write_scores(gated, scorer, path)
    say(f"Wrote the scores of {counted(gated.checked.profile.used, 'row')} to {path}.")


def say_gate(result: Result) -> None:
    say(f"{gate_note(result)} {rows_note(result)}")
    for check in result.stored().gate.checks:
        if check.status != "pass":
            say(check.text)
