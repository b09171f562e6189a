"""The stages of an evaluation, each a task."""

from __future__ import annotations

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from ope_lib import evaluation
from ope_lib.check.gate import Checked, check
from ope_lib.data.table import Table
from ope_lib.fitting.crossfit import Fitted, fit_models, prepare_training
from ope_lib.result import Result
from ope_lib.study import Study
from ope_lib.tasks.expectations import GXJudge

# Prefect would otherwise hash, and perhaps store, every table that a task is given.
step = task(cache_policy=NO_CACHE, persist_result=False)


@step
def read_log(study: Study, scratch: Path) -> Table:
    return evaluation.read_log(study, scratch)


@step
def check_log(study: Study, log: Table, scratch: Path) -> Checked:
    return check(study, log, scratch, GXJudge())


@step
def cross_fit(checked: Checked) -> Fitted:
    return fit_models(checked, prepare_training(checked))


@step
def estimate(checked: Checked, fitted: Fitted) -> Result:
    return evaluation.estimate(checked, fitted)
