"""The stages of an evaluation, each a task."""

from __future__ import annotations

from pathlib import Path

from prefect import get_run_logger, runtime

from ope_lib import evaluation
from ope_lib.check.gate import Checked, check
from ope_lib.check.rule import Judge
from ope_lib.data.table import Table
from ope_lib.fitting.crossfit import fit_models
from ope_lib.fitting.fitted import Fitted
from ope_lib.fitting.kept import KeptFit
from ope_lib.fitting.training import prepare_training
from ope_lib.result import Result
from ope_lib.study import Study
from ope_lib.tasks.liveness import own_folder
from ope_lib.tasks.steps import step


def gx_judge(study: Study) -> Judge:
    from ope_lib.tasks.expectations import GXJudge  # takes seconds, and only a gate needs it

    return GXJudge(study.suite)


@step
def read_log(study: Study, scratch: Path) -> Table:
    return evaluation.read_log(study, scratch)


@step
def check_log(study: Study, log: Table, scratch: Path) -> Checked:
    return check(study, log, scratch, gx_judge(study))


@step
def cross_fit(checked: Checked) -> tuple[Fitted, KeptFit]:
    """The models, and the copy that serves a retry until the run discards it."""
    training = prepare_training(checked)
    kept = KeptFit.of(checked, training, own_folder("fits"), str(runtime.flow_run.id))
    if fitted := kept.load():
        get_run_logger().info("Reused the models of an earlier attempt.")
    else:
        kept.save(fitted := fit_models(checked, training))
    return fitted, kept


@step
def estimate(checked: Checked, fitted: Fitted) -> Result:
    return evaluation.estimate(checked, fitted)
