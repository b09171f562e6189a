"""Tell of what happened: as an event for automations, and through notification blocks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import get_run_logger
from prefect.blocks.core import Block
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.logging import get_logger

from ope_lib.errors import DataError
from ope_lib.history.admission import Admitted, EmptyWindow, hand_over
from ope_lib.history.changes import untold
from ope_lib.history.served import Served
from ope_lib.history.views import sentence
from ope_lib.history.visits import Visit
from ope_lib.redact import redact
from ope_lib.study import Study
from ope_lib.tasks.steps import step

GATE_PASSED = "ope.gate.passed"


def resource_id(study: Study) -> str:
    return f"ope.study.{study.name}"


@step
def announce_pass(admitted: Admitted) -> None:
    visit = admitted.visit
    ticket = hand_over(admitted)
    _emit(visit.study, GATE_PASSED, window=visit.label, rows=admitted.record.rows, ticket=ticket)


@step
def announce_failure(visit: Visit, error: DataError) -> None:
    empty = isinstance(error, EmptyWindow)
    event = "ope.window.empty" if empty else "ope.gate.failed"
    _emit(visit.study, event, window=visit.label, reason=redact(str(error)))
    outcome = "is empty" if empty else "failed the gate"
    _notify(visit.study, f"{visit.study.name}: {visit.label} {outcome}", redact(str(error)))


@step
def announce_verdicts(served: Served) -> None:
    study = served.study
    with untold(served) as changes:
        for series, before in changes:
            found = series.model_dump(include={"candidate", "metric", "verdict", "lift"})
            _emit(study, "ope.verdict.changed", **found, before=before)
        if changes:
            lines = [f"{sentence(now)} Before: {was or 'no verdict'}." for now, was in changes]
            _notify(study, f"{study.name}: a verdict changed", "\n".join(lines))


def announce_fault(study: Study, reason: str) -> None:
    _emit(study, "ope.run.failed", reason=redact(reason))
    _notify(study, f"{study.name}: a run failed", redact(reason))


def announce_crash(flow: Any, flow_run: Any, state: Any) -> None:
    announce_fault(Served.named(flow_run.parameters["study"]).study, f"It crashed. {state.message}")


@contextmanager
def faults_announced(study: Study) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        announce_fault(study, str(error) or type(error).__name__)
        raise


def _emit(study: Study, event: str, **payload: Any) -> None:
    resource = {"prefect.resource.id": resource_id(study), "prefect.resource.name": study.name}
    emit_event(event, resource, payload=payload)


def _notify(study: Study, subject: str, body: str) -> None:
    """One block's failure stops neither the others nor the run."""
    for name in study.notify:
        try:
            block: Any = Block.load(name, _sync=True)  # type: ignore[call-arg]
            block.notify(body, subject, _sync=True)
        except Exception as error:  # whose text may hold the block's secret address
            log = get_run_logger() if FlowRunContext.get() else get_logger()
            log.critical("Could not notify %s (%s). Check the block.", name, type(error).__name__)
