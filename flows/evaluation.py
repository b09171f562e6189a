"""From a log to a published verdict, and the gate on its own."""

from __future__ import annotations

from pathlib import Path

from prefect import flow

from ope_lib.check.gate import Checked
from ope_lib.errors import GateError
from ope_lib.evaluation import require_candidates, workspace
from ope_lib.result import Result
from ope_lib.study import Study
from ope_lib.tasks.publishing import publish, save
from ope_lib.tasks.stages import check_log, cross_fit, estimate, read_log


@flow(name="ope-evaluate", persist_result=False)
def evaluate_flow(study: Study, out: str | None = None) -> Result:
    """Would each candidate beat production? `out` receives result.json and report.html."""
    require_candidates(study)
    with workspace(study) as scratch:
        checked = _gate(study, scratch, out)
        return _deliver(estimate(checked, cross_fit(checked)), out)


@flow(name="ope-validate", persist_result=False)
def validate_flow(study: Study, out: str | None = None) -> Result:
    """Can the log be used? If not, the run fails with a GateError."""
    with workspace(study) as scratch:
        return _deliver(_gate(study, scratch, out).result, out)


def _gate(study: Study, scratch: Path, out: str | None) -> Checked:
    try:
        return check_log(study, read_log(study, scratch), scratch)
    except GateError as failure:
        _deliver(failure.result, out)
        raise


def _deliver(result: Result, out: str | None) -> Result:
    save(result, out)  # first, so that the result is on disk even if publishing fails
    publish(result)
    return result
