"""The steps of an evaluation, and their order. Python, a flow and a served run differ only in who
runs each step: a `Runner` calls it, or makes it a task."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ParamSpec, TypeVar

import numpy as np

from ope_lib.arrays import Ints
from ope_lib.audit.diagnostic import Diagnostic
from ope_lib.conclude import selection
from ope_lib.conclude.assemble import assemble
from ope_lib.conclude.candidate import ScoredLog, judge_candidate
from ope_lib.errors import DataError
from ope_lib.gate.feature_file import with_features
from ope_lib.gate.gate import Checked, Inspection
from ope_lib.gate.reward_file import metrics_in, read_rewards
from ope_lib.gate.roles import action_columns, assign_roles, required_columns, stated_propensity
from ope_lib.gate.rule import Validator
from ope_lib.gate.rules import log_rules
from ope_lib.gate.schema import make_schema, repeated_ids
from ope_lib.gate.training_time import after_training
from ope_lib.learning.storage import load_policy
from ope_lib.log.formats import read_table
from ope_lib.log.merge import merge_all
from ope_lib.log.table import Job, Table, split
from ope_lib.models.crossfit.nuisances import Nuisances, TrainingFold
from ope_lib.models.crossfit.training import Training
from ope_lib.models.reward import check_choice
from ope_lib.outputs import PLAN_FILES, OutputFolder
from ope_lib.parallel import on_one_worker, one_blas_thread, side_by_side
from ope_lib.planning.pilot import from_log, from_rate
from ope_lib.planning.plan import Plan, make_plan
from ope_lib.policies.inputs import Inputs
from ope_lib.policies.resolve import Resolver
from ope_lib.result import Result
from ope_lib.result_fields import PlanFields, PolicyResult, Selection
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.export import claim_table, score_table, write_tables
from ope_lib.scoring.totals import Totals, total_shard
from ope_lib.settings import choose_setting
from ope_lib.settings.estimators import choose_estimators, suited
from ope_lib.settings.setting import Setting
from ope_lib.study import Study

P = ParamSpec("P")
R = TypeVar("R")

Validators = Callable[[Study], Validator]

MOST_SHARDS = 8
SHARD_ROWS = 250_000  # at the least, so that each keeps every core busy


class Runner:
    def __call__(self, step: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return step(*args, **kwargs)

    def validator(self, study: Study) -> Validator:
        return Validator() if study.suite is None else great_expectations(study)


IN_PROCESS = Runner()


@dataclass(frozen=True, eq=False)
class Gated:
    """A log that passed the gate."""

    log: Table
    setting: Setting
    checked: Checked
    action_features: Table | None
    result: Result  # so far: the gate, the row counts and the notes
    scratch: Path


@dataclass(frozen=True, eq=False)
class CrossFit:
    scorer: Scorer
    totals: Totals  # of the diagnostics that read the sample
    trained: int


def evaluate(study: Study, run: Runner = IN_PROCESS, scores: str | Path | None = None) -> Result:
    """`scores` is a file for each row's."""
    path = claim_table(scores, dict(study)) if scores else None
    with workspace(study) as scratch:
        gated = gate(with_candidates(study), scratch, run)
        fit = cross_fit(gated, run)
        result, _ = conclude(gated, fit, run)
        if path:
            run(write_scores, gated, fit.scorer, path)
    return result


def gate(study: Study, scratch: Path, run: Runner = IN_PROCESS) -> Gated:
    """Raises GateError, with every check in its result, if the log cannot be used."""
    return run(validate, study, run(read, study, scratch), scratch, run.validator)


def cross_fit(gated: Gated, run: Runner = IN_PROCESS) -> CrossFit:
    return run(gather_models, gated, *fit_folds(gated, run))


def fit_folds(gated: Gated, run: Runner) -> tuple[Training, list[Nuisances]]:
    training, study = run(sample, gated), gated.checked.study

    def fit(fold: int) -> Nuisances:
        return run(fit_fold, gated.setting, training, fold)

    folds = side_by_side("Fitting", fit, range(study.folds if training.sample else 0), study)
    return training, list(folds)


def conclude(gated: Gated, fit: CrossFit, run: Runner = IN_PROCESS) -> tuple[Result, ScoredLog]:
    parts = gated.log.placed_parts  # a shard of one would leave all cores but one idle
    shards = split(parts, max(1, min(MOST_SHARDS, gated.log.rows // SHARD_ROWS, len(parts) // 2)))
    totals = (run(score_shard, gated.setting, fit.scorer, each, n) for n, each in enumerate(shards))
    checked, statistics = gated.checked, gated.setting.statistics
    scored = ScoredLog(
        fit.scorer,
        merge_all(chain(totals, [fit.totals])),
        [kind for kind in statistics if issubclass(kind, Diagnostic)],
        {
            metric: gated.setting.value_range(span)
            for metric, span in checked.profile.rewards.items()
        },
    )
    candidates = {name: run(estimate, scored, name) for name in checked.study.contenders}
    with one_blas_thread():
        result = assemble(gated.result, scored, candidates, fit.trained)
    result.notes += gated.setting.notes
    if checked.study.select:
        result.selection = run(select, scored, result)
    if checked.study.detect:
        result.plan, refusal = run(plan_next_log, gated, scored, result)
        result.notes += refusal
    return result, scored


def plan(study: Study, run: Runner = IN_PROCESS, out: str | Path | None = None) -> Plan:
    if out:
        OutputFolder.claim(out, PLAN_FILES, dict(study))
    if study.detect is None:
        raise DataError("Give the lift to detect, as in --detect 5% or --detect 0.01.")
    if not study.log:
        fields = make_plan(from_rate(study))
    elif (result := evaluate(study, run)).plan is None:
        raise DataError(result.notes[-1])
    else:
        fields = result.plan
    found = Plan(**dict(fields))
    if out:
        found.save(out)
    return found


def read(study: Study, scratch: Path) -> Table:
    if not study.log:
        raise DataError("There is no log to read. Name one, or a study file that does.")
    if choose_setting(study).grouping:  # a group's rows may lie on both sides of a window's edge
        study = study.but(start=None, end=None)
    return read_table(study.log, study, scratch)


def validate(
    study: Study,
    log: Table,
    scratch: Path,
    validator: Validators,
    known_ids: Ints | None = None,
) -> Gated:
    """`known_ids` are the rows whose id was met before, outside this log."""
    implied = study.with_defaults(log.defaults)
    at_once = None if implied.episode else choose_setting(implied).grouping  # a step has its own
    log = with_features(log, implied, at_once, scratch)
    inspection = Inspection(study, log, validator(study), scratch)
    study = study.with_defaults(log.defaults)
    kind, rewards = choose_setting(study), read_rewards(study, log, scratch)
    action_features = None
    if study.action_features is not None:
        action_features = read_table([study.action_features], study, scratch, is_log=False)
    study = assign_roles(study, log, [rewards, action_features], kind.grouping and kind.grouping[0])
    by_action = action_columns(study, log, action_features)
    elsewhere = [*metrics_in(rewards, study), *by_action]
    inspection.check_columns(study, required_columns(study, log, elsewhere))
    kind.check_options(study, stated_propensity(study, log))
    check_models(study)
    in_table = action_features.find if action_features else dict[str, str]().get
    study = study.but(embedding=[in_table(name) or log.require(name) for name in study.embedding])
    schema = make_schema(study, log, rewards, scratch, kind.amounts, kind.grouping)
    schema = replace(schema, by_action=by_action)
    if rewards and study.horizon:
        schema = inspection.check_events(schema, rewards)
    inputs = Inputs.resolve(Resolver(log, study, scratch, load_policy=load_policy))
    schema = after_training(schema, log, inputs.policies, inspection.result.notes)
    setting = kind(schema.study, choose_estimators(kind, study, inputs.policies))
    repeated = repeated_ids(schema, log, scratch)
    repeated = repeated if known_ids is None else np.union1d(repeated, known_ids)
    rules = [*setting.rules(schema, inputs), *log_rules(schema, inputs, rewards, repeated)]
    with one_blas_thread():
        checked = inspection.check_rows(schema, inputs, rules, rewards)
    setting = replace(setting, estimators=suited(setting.estimators, checked))
    return Gated(log, setting, checked, action_features, inspection.result, scratch)


def sample(gated: Gated) -> Training:
    return gated.setting.training(gated.checked, gated.log.placed_parts, gated.action_features)


def fit_fold(setting: Setting, training: Training, fold: int) -> Nuisances:
    return on_one_worker(lambda: setting.fit(TrainingFold(training, fold)), setting.study)


def gather_models(gated: Gated, training: Training, folds: list[Nuisances]) -> CrossFit:
    scorer = gated.setting.scorer(training, folds, gated.log.placed_parts, gated.scratch)
    with one_blas_thread():
        totals: Totals = {
            (kind, None, None): found
            for kind in gated.setting.statistics
            if (
                found := kind.of_sample(training, scorer)
                or kind.of_log(scorer, gated.log.placed_parts)
            )
        }
    trained = len(training.sample) if training.sample and any(folds) else 0
    return CrossFit(scorer, totals, trained)


def score_shard(setting: Setting, scorer: Scorer, shard: Job, number: int) -> Totals:
    return total_shard(scorer, setting.statistics, shard)


def estimate(scored: ScoredLog, candidate: str) -> dict[str, PolicyResult]:
    with one_blas_thread():
        return judge_candidate(scored, candidate)


def select(scored: ScoredLog, result: Result) -> Selection:
    with one_blas_thread():
        return selection.select(scored, result)


def plan_next_log(
    gated: Gated, scored: ScoredLog, result: Result
) -> tuple[PlanFields | None, list[str]]:
    """Or else why there is none, which is no reason to withhold the verdicts."""
    try:
        with one_blas_thread():
            return make_plan(from_log(scored, result, gated.log.placed_parts)), []
    except DataError as refusal:
        return None, [f"There is no plan. {refusal}"]


def with_candidates(study: Study) -> Study:
    if not study.policies:
        raise DataError("There is no candidate to evaluate. Give one, as in --policy new=uniform.")
    return study


def write_scores(gated: Gated, scorer: Scorer, path: Path) -> None:
    batches = scorer.batches(gated.log.placed_parts)
    write_tables((score_table(batch, gated.log.index) for batch in batches), path)


def check_models(study: Study) -> None:
    check_choice(study.reward_model, "reward model")
    check_choice(study.propensity_model, "propensity model")


def great_expectations(study: Study) -> Validator:
    from ope_lib.gate.gx.validator import GXValidator

    return GXValidator(study.suite)


@contextmanager
def workspace(study: Study) -> Iterator[Path]:
    """A private folder for one run's temporary files."""
    try:
        folder = TemporaryDirectory(prefix="ope-", dir=study.scratch, ignore_cleanup_errors=True)
    except OSError as error:
        raise DataError(
            f"Cannot make a scratch folder in {study.scratch}: {error.strerror}."
        ) from None
    with folder as path:
        yield Path(path).absolute()
