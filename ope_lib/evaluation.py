"""The stages in order. The Prefect flow runs the same ones, each as a task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ope_lib.check.gate import Checked, check
from ope_lib.check.rule import Judge
from ope_lib.conclude.assemble import assemble
from ope_lib.data.table import Table
from ope_lib.errors import DataError, GateError
from ope_lib.fitting.crossfit import fit_models
from ope_lib.fitting.fitted import Fitted
from ope_lib.fitting.training import prepare_training
from ope_lib.read import read_table
from ope_lib.result import Result
from ope_lib.scoring.counting import set_stage, tally_log
from ope_lib.study import Study
from ope_lib.study_file import make_study


def evaluate(
    log: Any = None,
    policies: Mapping[str, Any] | None = None,
    *,
    judge: Judge | None = None,
    **options: Any,
) -> Result:
    """Estimate each candidate's value and its lift over the logging policy, with a verdict.

    `log` is a DataFrame, a path or a list of paths. `policies` maps names to candidates.
    `options` are the fields of `Study`; `study=` gives a Study, or a study file, to start from.
    Raises DataError for input that cannot be used, and its subclass GateError for bad rows.
    """
    study = make_study(log=log, policies=policies, **options)
    require_candidates(study)
    with workspace(study) as scratch:
        checked = check(study, read_log(study, scratch), scratch, judge)
        return estimate(checked, fit_models(checked, prepare_training(checked)))


def validate(
    log: Any = None,
    policies: Mapping[str, Any] | None = None,
    *,
    judge: Judge | None = None,
    **options: Any,
) -> Result:
    """Run the gate alone. The result's `gate` says whether it passed."""
    study = make_study(log=log, policies=policies, **options)
    with workspace(study) as scratch:
        try:
            return check(study, read_log(study, scratch), scratch, judge).result
        except GateError as failure:
            return failure.result


def require_candidates(study: Study) -> None:
    if not study.policies:
        raise DataError("There is no candidate to evaluate. Give one, as in --policy new=uniform.")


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


def read_log(study: Study, scratch: Path) -> Table:
    if not study.log:
        raise DataError("There is no log to read. Name one, or a study file that does.")
    return read_table(study.log, study, scratch)


def estimate(checked: Checked, fitted: Fitted) -> Result:
    stage = set_stage(checked, fitted)
    return assemble(checked.result, stage, tally_log(checked, stage))
