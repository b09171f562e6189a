"""The two deployments of a served study: its gate, and its evaluation."""

from contextlib import nullcontext, suppress
from datetime import date
from typing import Annotated, Any, Literal

from prefect import State, get_client, runtime
from prefect.states import Completed
from pydantic import WithJsonSchema

from ope_lib.errors import DataError, discreet
from ope_lib.flows.tracked import tracked_flow
from ope_lib.history.admission import Admitted, EmptyWindow, opened
from ope_lib.history.arrears import abandoned, missed_before, refused_before
from ope_lib.history.outbox import unsent
from ope_lib.history.records import Record
from ope_lib.history.requests import requested
from ope_lib.history.served import Served
from ope_lib.history.visits import Visit, asked_window, due_window
from ope_lib.history.windows import Window
from ope_lib.pipeline import conclude, cross_fit
from ope_lib.private import remove
from ope_lib.redact import public
from ope_lib.report.findings import summary
from ope_lib.result import GateError
from ope_lib.tasks.announcing import (
    announce_failure,
    announce_fault,
    announce_pass,
    announce_verdicts,
    faults_announced,
    send_again,
)
from ope_lib.tasks.evaluation import Tasks
from ope_lib.tasks.publishing import publish
from ope_lib.tasks.windows import (
    check_window,
    claim_data,
    find_changes,
    publish_trend,
    read_window,
    store_result,
)

EMPTY = "Empty"  # the name of the state in which a run on an empty window completes
UNSENT = "AlertUnsent"

# Typed as text, since the UI's picker of times is in the browser's zone.
Time = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "null"}]})]


@tracked_flow("ope-gate")
def gate_flow(
    study: str,
    start: Time = None,
    end: Time = None,
    first_day: date | None = None,
    last_day: date | None = None,
) -> State[None]:
    """Check a window's data, and any that were missed or have changed.

    Each that passes is then evaluated.

    Args:
        study: The name of a served study.
        first_day: In the study's time zone. Leave both days out for the latest complete window.
        last_day: It is included. Leave it out for the one window at the first day.
        start: In place of days: a time in the study's zone, such as 2026-03-11 06:00.
        end: Use rows before this time. Leave it out for the one window at the start.
    """
    served = Served.named(study)
    asked = asked_window(served, start, end, first_day, last_day)
    window = asked or due_window(served, runtime.flow_run.scheduled_start_time)
    visits = [Visit.of(served, served.study, window)]
    _name_run(visits[0], "gate")
    send_again(served)
    if window and not asked:
        visits[:0] = [Visit.of(served, served.study, w) for w in _arrears(served, window)]
    failures: list[DataError] = []
    for visit in visits:
        try:
            admitted = _gate(visit, failures)
        except DataError as failure:
            failures.append(failure)
            continue
        _pass_on(admitted)
    if real := [failure for failure in failures if not isinstance(failure, EmptyWindow)]:
        raise real[-1]
    if len(failures) == len(visits):
        return Completed(name=EMPTY, message=str(discreet(failures[-1])))
    return _completed(served, "The data passed. Its evaluation is a run of its own.")


@tracked_flow("ope-run")
def run_flow(
    study: str,
    start: Time = None,
    end: Time = None,
    candidates: list[str] | None = None,
    metrics: list[str] | None = None,
    model: Literal["auto", "linear", "boosting"] | None = None,
    ticket: str | None = None,
    first_day: date | None = None,
    last_day: date | None = None,
) -> State[None]:
    """Evaluate candidates on a window. The report appears under the run's Artifacts tab.

    Args:
        study: The name of a served study.
        first_day: In the study's time zone. Leave both days out for the latest complete window.
        last_day: It is included. Leave it out for the one window at the first day.
        start: In place of days: a time in the study's zone, such as 2026-03-11 06:00.
        end: Use rows before this time. Leave it out for the one window at the start.
        candidates: Names of the study's candidates, or others as NAME=SPEC, such as even=uniform.
        metrics: The study's metrics, other columns that it allows, or NAME=EXPRESSION of those.
        model: The kind of reward model.
        ticket: Set by the gate, to evaluate exactly the data that passed it.
    """
    served = Served.named(study)
    send_again(served)
    if ticket:
        with faults_announced(served):
            admitted = claim_data(served, ticket)
        _name_run(admitted.visit, "evaluation")
        return _evaluate(admitted, served)
    asked = asked_window(served, start, end, first_day, last_day)
    window = asked or due_window(served, runtime.flow_run.scheduled_start_time)
    visit = Visit.of(served, requested(served, candidates or [], metrics or [], model), window)
    _name_run(visit, "evaluation")
    try:
        admitted = _gate(visit, [])
    except EmptyWindow as empty:
        return Completed(name=EMPTY, message=str(discreet(empty)))
    try:
        return _evaluate(admitted, served)
    finally:
        remove(admitted.gated.scratch)


def _arrears(served: Served, window: Window) -> list[Window]:
    """Try the refused windows again, and find the others that are due before this one."""
    for refused in refused_before(served, window):
        with suppress(DataError):  # it was announced at the time
            _pass_on(_admit(Visit.of(served, served.study, refused), Record(window=refused)))
    due = missed_before(served, window)
    if lost := abandoned(served, due):
        label = lost[-1].label(served.study.timezone)
        remedy = "Check that the study's other deployment, and its automation, are running."
        announce_fault(served, f"{label} passed the gate, but was never evaluated. {remedy}")
    try:
        due += find_changes(served, window)
    except DataError as error:  # which must not hold up the new window
        announce_fault(served, f"Earlier windows could not be read again. {discreet(error)}")
    return sorted(due, key=lambda each: each.start)


def _completed(served: Served, message: str) -> State[None]:
    if unsent(served.store):
        warning = "An alert could not be sent, and will be tried again: check the `notify` blocks."
        return Completed(name=UNSENT, message=public(f"{warning} {message}"))
    return Completed(message=public(message))


def _admit(visit: Visit, record: Record) -> Admitted:
    with opened(visit, record) as scratch:
        return check_window(visit, record, read_window(visit, scratch), scratch)


def _gate(visit: Visit, announced: list[DataError]) -> Admitted:
    record = Record(window=visit.window)
    try:
        return _admit(visit, record)
    except DataError as failure:
        if not visit.trial and str(failure) not in map(str, announced):
            announce_failure(visit, failure)
        if isinstance(failure, GateError):
            publish(failure.result, visit.store.folder(record), "trial" if visit.trial else "gate")
            _review(visit, visit.served)
        raise


def _pass_on(admitted: Admitted) -> None:
    announce_pass(admitted)
    publish(admitted.gated.result, admitted.visit.store.root, "gate")


def _evaluate(admitted: Admitted, served: Served) -> State[None]:
    visit, gated, tasks = admitted.visit, admitted.gated, Tasks()
    with nullcontext() if visit.trial else faults_announced(served), tasks.cache.until_done():
        result, scored = conclude(gated, cross_fit(gated, tasks), tasks)
        folder = store_result(admitted, result, scored)
        publish(result, folder, "trial" if visit.trial else "")
        _review(visit, served)
    remove(admitted.gated.scratch)
    alone = "This window alone: " if visit.accumulates else ""
    return _completed(served, f"{alone}{' '.join(summary(result))} The report is under Artifacts.")


def _review(visit: Visit, served: Served) -> None:
    if not visit.trial:
        announce_verdicts(served)
        publish_trend(served)


def _name_run(visit: Visit, what: str) -> None:
    name = f"{visit.study.name} {visit.label} {'trial' if visit.trial else what}"
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(runtime.flow_run.id, f"{name} ({runtime.flow_run.name})")
