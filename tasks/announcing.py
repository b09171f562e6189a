"""Tell of what happened: as an event for automations, and through notification blocks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import httpx
from prefect import get_client, get_run_logger, runtime
from prefect.blocks.core import Block
from prefect.context import FlowRunContext
from prefect.events import Event
from prefect.logging import get_logger

from ope_lib.errors import DataError, discreet
from ope_lib.history import outbox
from ope_lib.history.admission import Admitted, EmptyWindow, hand_over
from ope_lib.history.arrears import untold
from ope_lib.history.outbox import Alert
from ope_lib.history.refusals import Refusals
from ope_lib.history.served import Served
from ope_lib.history.views import sentence, step_lines
from ope_lib.history.wording import without_flags
from ope_lib.redact import throughout
from ope_lib.tasks.steps import step

GATE_PASSED, RUN_FAILED = "ope.gate.passed", "ope.run.failed"

_gathered: ContextVar[Refusals] = ContextVar("gathered")


def resource_id(study: str) -> str:
    return f"ope.study.{study}"


@step("announce the pass")
def announce_pass(admitted: Admitted, runs: list[str]) -> None:
    visit, ticket = admitted.visit, hand_over(replace(admitted, gate_runs=runs))
    payload = {"window": visit.label, "rows": admitted.record.rows, "ticket": ticket}
    _emit(visit.study.name, GATE_PASSED, payload)


@contextmanager
def refusals_announced(served: Served) -> Iterator[Refusals]:
    """An event for each, and one notification for all, as the outermost such block ends."""
    if outer := _gathered.get(None):
        yield outer
        return
    token = _gathered.set(refusals := Refusals(served))
    try:
        yield refusals
    finally:
        _gathered.reset(token)
        events = [
            (
                "ope.window.empty" if isinstance(error, EmptyWindow) else "ope.gate.failed",
                {"window": visit.label, "reason": refusals.reason(visit, error)},
            )
            for visit, error in refusals.found
        ]
        if events:
            _alert(served, refusals.subject, refusals.body, events)


@step("announce verdicts")
def announce_verdicts(served: Served) -> None:
    with untold(served) as (trend, changes):
        if changes:
            lines = [f"{sentence(now)} Before: {was or 'no verdict'}." for now, was in changes]
            moved = {now.candidate for now, _ in changes}
            lines += [line for name, line in step_lines(trend).items() if name in moved]
            shown = {"candidate", "metric", "verdict", "lift"}
            found = [now.model_dump(include=shown) | {"before": was} for now, was in changes]
            events = [("ope.verdict.changed", payload) for payload in found]
            _alert(served, "a verdict changed", "\n".join(lines), events)


def announce_fault(served: Served, reason: str) -> None:
    _alert(served, "a run failed", reason, [(RUN_FAILED, {"reason": reason})])


def announce_crash(study: str, studies: str, why: str) -> None:
    reason = f"It crashed. {why}"
    try:
        announce_fault(Served.named(study, studies), reason)
    except DataError:  # so nobody is known who should be notified
        _emit(study, RUN_FAILED, {"reason": reason})


@contextmanager
def faults_announced(served: Served) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        announce_fault(served, str(discreet(error)))
        raise


def send_again(served: Served) -> None:
    down: dict[str, str] = {}
    for alert in outbox.claimed(served.store):
        body = f"{alert.body}\n(Delayed since {alert.raised:%F %H:%M} UTC.)"
        down |= _send(served, alert, body, down)


def _alert(
    served: Served, subject: str, body: str, events: list[tuple[str, dict[str, Any]]]
) -> None:
    send_again(served)  # so that they arrive in order
    body, events = throughout(throughout([body, events]), without_flags)
    alert = Alert(subject=f"{served.study.name}: {subject}", body=body, events=events)
    for name, cause in _send(served, alert, alert.body, {}).items():
        log = get_run_logger() if FlowRunContext.get() else get_logger()
        log.critical("Could not notify %s (%s). It will be tried again.", name, cause)
        if not alert.events:  # which shows that the server answers
            failure = {"block": name, "cause": cause, "subject": alert.subject}
            _emit(served.study.name, "ope.notification.failed", failure)


def _send(served: Served, alert: Alert, body: str, down: dict[str, str]) -> dict[str, str]:
    """To all who lack it. It is kept for any that it misses, which are returned with why."""
    failures = {}
    try:
        while alert.events:
            _emit(served.study.name, *alert.events[0])
            del alert.events[0]
    except httpx.HTTPError as error:
        failures["the Prefect server"] = type(error).__name__
    for name in [name for name in served.study.notify if name not in alert.reached]:
        if name in down:  # each attempt may wait for a timeout
            failures[name] = down[name]
            continue
        try:
            block: Any = Block.load(name, _sync=True)  # type: ignore[call-arg]
            with getattr(block, "raise_on_failure", nullcontext)():  # or most fail in silence
                block.notify(body, alert.subject, _sync=True)
            alert.reached.append(name)
        except Exception as error:  # whose text may hold the block's secret address
            failures[name] = type(error).__name__
    (outbox.keep if failures else outbox.drop)(served.store, alert)
    return failures


def _emit(study: str, name: str, payload: dict[str, Any]) -> None:
    """By HTTP. Prefect's own way is a websocket, which loses events unseen where it is blocked."""
    resource = {"prefect.resource.id": resource_id(study), "prefect.resource.name": study}
    run = {"prefect.resource.id": f"prefect.flow-run.{runtime.flow_run.id}"}
    related = [run | {"prefect.resource.role": "flow-run"}] if FlowRunContext.get() else []
    event = Event(event=name, resource=resource, related=related, payload=throughout(payload))
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event.model_dump(mode="json")])
