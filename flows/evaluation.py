"""From a log to a published verdict, and the gate on its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ope_lib import pipeline
from ope_lib.flows.tracked import tracked_flow
from ope_lib.outputs import OutputFolder
from ope_lib.result import GateError, Result
from ope_lib.study import Study
from ope_lib.tasks.evaluation import Tasks
from ope_lib.tasks.publishing import publish, save


@tracked_flow("ope-evaluate")
def evaluate_flow(
    study: Study, out: str | Path | None = None, scores: str | Path | None = None
) -> Result:
    """Would each candidate beat production?

    `out` receives result.json, report.html and gate-suite.json, and `scores` each row's scores.
    """
    tasks = Tasks()
    with tasks.cache.until_done():
        with failures_delivered(study, out):
            result = pipeline.evaluate(study, tasks, scores)
        return _deliver(result, out)


@tracked_flow("ope-validate")
def validate_flow(study: Study, out: str | Path | None = None) -> Result:
    """Can the log be used? If not, the run fails with a GateError."""
    with failures_delivered(study, out), pipeline.workspace(study) as scratch:
        result = pipeline.gate(study, scratch, Tasks()).result
    return _deliver(result, out, "gate")


@contextmanager
def failures_delivered(study: Study, out: str | Path | None) -> Iterator[None]:
    if out:
        OutputFolder.claim(out, inputs=dict(study))
    try:
        yield
    except GateError as failure:
        _deliver(failure.result, out, "gate")
        raise


def _deliver(result: Result, out: str | Path | None, label: str = "") -> Result:
    if out:
        save(result, out)  # first, so that the result is on disk even if publishing fails
    publish(result, out, label)
    return result
