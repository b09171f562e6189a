"""The two deployments of a served study: its gate, and its evaluation."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import date, time
from functools import partial
from typing import Annotated, Any, Literal

from prefect import State, get_client, runtime
from prefect.states import Completed, Failed
from pydantic import WithJsonSchema

from ope_lib.errors import DataError, discreet
from ope_lib.flows.tracked import served_flow
from ope_lib.history.admission import Admitted, EmptyWindow, opened, ticketed
from ope_lib.history.arrears import abandoned, missed_before, refused_before
from ope_lib.history.outbox import unsent
from ope_lib.history.records import Record
from ope_lib.history.refusals import Refusals
from ope_lib.history.requests import requested
from ope_lib.history.served import Served
from ope_lib.history.visits import Visit, asked_window, due_window
from ope_lib.history.windows import DAY, Window
from ope_lib.history.wording import without_flags
from ope_lib.pipeline import conclude, cross_fit
from ope_lib.private_folders import remove
from ope_lib.redact import public
from ope_lib.report.findings import summary
from ope_lib.result import GateError
from ope_lib.tasks.announcing import (
    announce_fault,
    announce_pass,
    announce_verdicts,
    faults_announced,
    refusals_announced,
    send_again,
)
from ope_lib.tasks.evaluation import Tasks
from ope_lib.tasks.publishing import log_link, publish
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


@served_flow("ope-gate")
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
        last_day: The last day to include. Leave it out for the one window at the first day.
        start: In place of days: a time in the study's zone, such as 2026-03-11 06:00.
        end: Use rows before this time. Leave it out for the one window at the start.
    """
    served = Served.named(study)
    asked = asked_window(served, start, end, first_day, last_day)
    window = asked or due_window(served, runtime.flow_run.scheduled_start_time)
    visit, run = Visit.of(served, served.study, window), runtime.flow_run.id
    _name_run(visit, "gate")
    send_again(served)
    with faults_announced(served), refusals_announced(served) as refusals:
        due = _arrears(served, window, run) if window and not asked else []
        if due and window:
            whole = Window(start=due[0].start, end=window.end)
            _rename(f"{study} {whole.label(served.study.timezone)} catch-up")
            for each in [Visit.of(served, served.study, w) for w in [*due, window]]:
                _apart(each, partial(_gate_and_pass_on, each, refusals, run))
            state = _caught_up(refusals, len(due) + 1)
        else:
            state = _gate_and_pass_on(visit, refusals, run)
    if refusals.found:
        _review(served)
    return _minding_alerts(served, state)


@served_flow("ope-run")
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
        last_day: The last day to include. Leave it out for the one window at the first day.
        start: In place of days: a time in the study's zone, such as 2026-03-11 06:00.
        end: Use rows before this time. Leave it out for the one window at the start.
        candidates: One to a box: a name of the study's, or NAME=SPEC, such as even=uniform.
        metrics: One to a box: the study's, a column that it allows, or NAME=EXPRESSION of those.
            In one of your own more is better, so write a cost as saving=-cost.
        model: The kind of reward model.
        ticket: Set by the gate, to evaluate exactly the data that passed it.
    """
    served = Served.named(study)
    send_again(served)
    asked = asked_window(served, start, end, first_day, last_day)
    chosen = requested(served, candidates or [], metrics or [], model)
    window = asked or due_window(served, runtime.flow_run.scheduled_start_time)
    admitted = None
    if ticket and not asked:  # which is in a copy of a run too, where the form does not show it
        with faults_announced(served):
            if chosen.model_dump() == served.study.model_dump():
                admitted = claim_data(served, ticket)
            window = admitted.visit.window if admitted else ticketed(served, ticket)
    visit = admitted.visit if admitted else Visit.of(served, chosen, window)
    _name_run(visit, "evaluation", _as_in_form(visit, candidates, metrics, model))
    if admitted:
        here = f"/runs/flow-run/{runtime.flow_run.id}"
        log_link(admitted.gate_runs, f"The evaluation of {visit.label}", here)
        return _evaluate(admitted, served)
    with _watched(visit, served), refusals_announced(served) as refusals:
        outcome = _gate(visit, refusals)
    if not isinstance(outcome, Admitted):
        if not visit.trial:
            _review(served)
        return outcome
    try:
        return _evaluate(outcome, served)
    finally:
        remove(outcome.gated.scratch)


def _arrears(served: Served, window: Window, run: str) -> list[Window]:
    """Try the refused windows again, and find the others that are due before this one."""
    for refused in refused_before(served, window):
        with suppress(DataError):  # it was announced at the time
            mended = _admit(Visit.of(served, served.study, refused), Record(window=refused))
            _apart(mended.visit, partial(_pass_on, mended, run))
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


def _apart(visit: Visit, steps: Callable[[], State[Any]]) -> None:
    """As a run of its own, with the window's name and outcome."""

    def window() -> State[Any]:
        _name_run(visit, "gate")
        return steps()

    state = served_flow("ope-gate-window")(window)(return_state=True)
    if not (state.is_completed() or isinstance(state.result(raise_on_failure=False), DataError)):
        state.result()  # a fault of ours or of the server, which ends the whole run


def _caught_up(refusals: Refusals, windows: int) -> State[Any]:
    passed = windows - len(refusals.found)
    counts = ", ".join(filter(None, [f"{passed} of {windows} windows passed", refusals.subject]))
    message = without_flags(f"{counts}. Each is under Subflow Runs.\n{refusals.body}".strip())
    if real := [error for _, error in refusals.found if not isinstance(error, EmptyWindow)]:
        return Failed(data=discreet(real[-1]), message=message)
    return Completed(name="Completed" if passed else EMPTY, message=message)


def _minding_alerts(served: Served, state: State[Any]) -> State[Any]:
    if state.name == "Completed" and unsent(served.store):
        warning = "An alert could not be sent, and will be tried again: check the `notify` blocks."
        return Completed(name=UNSENT, message=f"{warning} {state.message}")
    return state


def _admit(visit: Visit, record: Record) -> Admitted:
    with opened(visit, record) as scratch:
        return check_window(visit, record, read_window(visit, scratch), scratch)


def _gate(visit: Visit, refusals: Refusals) -> Admitted | State[Any]:
    """The data that passed, or else the state that the window's run ends in."""
    record = Record(window=visit.window)
    try:
        return _admit(visit, record)
    except DataError as failure:
        refusals.found += [] if visit.trial else [(visit, failure)]
        reason = without_flags(refusals.reason(visit, failure))
        if isinstance(failure, EmptyWindow):
            return Completed(name=EMPTY, message=reason)
        if isinstance(failure, GateError):
            label = "trial" if visit.trial else "gate"
            publish(failure.result, visit.store.folder(record), label, served=True)
        return Failed(data=discreet(failure), message=reason)


def _gate_and_pass_on(visit: Visit, refusals: Refusals, run: str) -> State[Any]:
    outcome = _gate(visit, refusals)
    return _pass_on(outcome, run) if isinstance(outcome, Admitted) else outcome


def _pass_on(admitted: Admitted, run: str) -> State[Any]:
    announce_pass(admitted, list(dict.fromkeys([run, runtime.flow_run.id])))
    publish(admitted.gated.result, admitted.visit.store.root, "gate", served=True)
    return Completed(message="The data passed. The log links to its evaluation, once that starts.")


def _evaluate(admitted: Admitted, served: Served) -> State[None]:
    visit, gated, tasks = admitted.visit, admitted.gated, Tasks()
    with _watched(visit, served), tasks.cache.until_done():
        result, scored = conclude(gated, cross_fit(gated, tasks), tasks)
        folder = store_result(admitted, result, scored)
        publish(result, folder, "trial" if visit.trial else "", served=True)
        if not visit.trial:
            _review(served)
    remove(admitted.gated.scratch)
    alone = "This window alone: " if visit.accumulates else ""
    message = public(f"{alone}{' '.join(summary(result))} The report is under Artifacts.")
    return _minding_alerts(served, Completed(message=without_flags(message)))


def _watched(visit: Visit, served: Served) -> AbstractContextManager[None]:
    """Whoever started a trial is looking at it, and needs no alert."""
    return nullcontext() if visit.trial else faults_announced(served)


def _review(served: Served) -> None:
    announce_verdicts(served)
    publish_trend(served)


def _as_in_form(
    visit: Visit, candidates: list[str] | None, metrics: list[str] | None, model: str | None
) -> dict[str, Any]:
    """The run's parameters, such that "Copy to new run" shows what it would run."""
    study, span = visit.study, {}
    if visit.window and study.start and study.end:
        span = {"start": study.start.isoformat(" "), "end": study.end.isoformat(" ")}
        if visit.served.by_days and study.start.time() == study.end.time() == time():
            span = {"first_day": f"{study.start:%F}", "last_day": f"{study.end - DAY:%F}"}
    chosen = {"candidates": candidates, "metrics": metrics, "model": model}
    given = {name: value for name, value in chosen.items() if value}
    return visit.served.defaults | given | span


def _name_run(visit: Visit, what: str, parameters: dict[str, Any] | None = None) -> None:
    _rename(f"{visit.study.name} {visit.label} {'trial' if visit.trial else what}", parameters)


def _rename(name: str, parameters: dict[str, Any] | None = None) -> None:
    """Prefect's own name stays at its end, and tells two runs of one window apart."""
    own = runtime.flow_run.name
    with get_client(sync_client=True) as client:
        client.update_flow_run(runtime.flow_run.id, name=f"{name} ({own})", parameters=parameters)
