"""From a log to a published verdict, and the gate on its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ope_lib.check.gate import Checked
from ope_lib.errors import GateError, ReadError
from ope_lib.evaluation import require_candidates, workspace
from ope_lib.fitting.kept import KeptFit
from ope_lib.flows.tracked import tracked_flow
from ope_lib.outputs import OutputFolder
from ope_lib.result import Result
from ope_lib.study import Study
from ope_lib.tasks.publishing import publish, save
from ope_lib.tasks.stages import check_log, cross_fit, estimate, read_log


@tracked_flow("ope-evaluate")
def evaluate_flow(study: Study, out: str | Path | None = None) -> Result:
    """Would each candidate beat production? `out` receives result.json and report.html."""
    _claim(study, out)
    require_candidates(study)
    with workspace(study) as scratch:
        checked = _gate(study, scratch, out)
        fitted, kept = cross_fit(checked)
        with only_for_a_retry(kept):
            result = estimate(checked, fitted)
    _deliver(result, out)
    kept.discard()
    return result


@tracked_flow("ope-validate")
def validate_flow(study: Study, out: str | Path | None = None) -> Result:
    """Can the log be used? If not, the run fails with a GateError."""
    _claim(study, out)
    with workspace(study) as scratch:
        result = _gate(study, scratch, out).result
    _deliver(result, out, "gate")
    return result


@contextmanager
def only_for_a_retry(kept: KeptFit) -> Iterator[None]:
    """Models hold the features' labels, so they outlive only a fault that may pass."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, ReadError | OSError | MemoryError):
            kept.discard()
        raise


def _claim(study: Study, out: str | Path | None) -> None:
    if out:
        OutputFolder.claim(out, inputs=dict(study))


def _gate(study: Study, scratch: Path, out: str | Path | None) -> Checked:
    try:
        return check_log(study, read_log(study, scratch), scratch)
    except GateError as failure:
        _deliver(failure.result, out, "gate")
        raise


def _deliver(result: Result, out: str | Path | None, label: str = "") -> None:
    if out:
        save(result, out)  # first, so that the result is on disk even if publishing fails
    publish(result.stored(), out, label)
