"""What every flow of ours has in common."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import httpx
from prefect import Flow, get_client, get_run_logger
from prefect.exceptions import ObjectNotFound
from prefect.filesystems import WritableFileSystem
from prefect.flow_engine import run_flow
from prefect.states import Failed, Pending
from prefect.utilities.callables import get_call_parameters

from ope_lib.errors import DataError, discreet, discreetly, in_full
from ope_lib.flows.server.connection import connected
from ope_lib.flows.server.liveness import attempt, sign_in, sign_out, tell_of_crash
from ope_lib.history.wording import without_flags
from ope_lib.redact import redact, throughout
from ope_lib.tasks.steps import graph

P = ParamSpec("P")
R = TypeVar("R")

LONGEST_PARAMETER = 4_000  # characters of one option; the server takes 512 KB in all


_served: ContextVar[bool] = ContextVar("served", default=False)


def _plainly(record: logging.LogRecord) -> bool:
    """In a run's log, bad input gets its message alone, and a served study hears of no flags."""
    if record.exc_info and isinstance(error := record.exc_info[1], DataError):
        if record.name == "prefect.engine" or record.msg.startswith("Engine"):  # it has been said
            return False
        record.msg, record.args, record.exc_info = str(error), None, None
    if _served.get():
        record.msg, record.args = without_flags(record.getMessage()), None
    return True


for _name in ("flow_runs", "task_runs", "engine"):
    logging.getLogger(f"prefect.{_name}").addFilter(_plainly)


class _Nowhere(WritableFileSystem):
    """Whatever `persist_result` says, Prefect pickles the error of a failed run. It goes here."""

    def _resolve_path(self, path: str) -> Path:
        return Path(path)

    async def read_path(self, path: str) -> bytes:
        raise ValueError("The results of ope's runs are not stored in Prefect.")

    async def write_path(self, path: str, content: bytes) -> None:
        pass


class TrackedFlow(Flow[P, R]):
    """With no server configured, Prefect would start one that has no password. This starts ours."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.result_storage = _Nowhere()  # as an option, only a saved block would be taken

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._marked() as marked:
            return Flow.__call__(marked, *args, **kwargs)

    def under(self, deployment: str, **parameters: Any) -> Any:
        """The state of a run in this process. It is listed under the deployment, if that exists."""
        with self._marked() as marked, get_client(sync_client=True) as client:
            run = None
            with suppress(ObjectNotFound):
                found = client.read_deployment_by_name(f"{self.name}/{deployment}")
                run = client.create_flow_run_from_deployment(found.id, state=Pending())
            whole = get_call_parameters(self.fn, (), parameters)
            return run_flow(marked, run, whole, return_type="state")

    @contextmanager
    def _marked(self) -> Iterator[Flow[P, R]]:
        marked = copy(self)
        with connected(), attempt() as marked.version, in_full():
            try:
                yield marked
            except httpx.TransportError:
                raise DataError("The Prefect server stopped answering during the run.") from None

    def with_options(self, **options: Any) -> Flow[P, R]:
        changed = super().with_options(**{"result_storage": None} | options)
        changed.__class__ = type(self)
        changed.result_storage = changed.result_storage or _Nowhere()
        return changed

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the UI shows of them. The run itself gets them whole."""
        shown = throughout(super().serialize_parameters(parameters), redact)
        return {
            name: {k: _abridged(v) for k, v in value.items()}
            if isinstance(value, dict)
            else _abridged(value)
            for name, value in shown.items()
        }


def _abridged(value: object) -> object:
    text = json.dumps(value)
    return value if len(text) <= LONGEST_PARAMETER else f"{text[:200]}… ({len(text):,} characters)"


def tracked_flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    return lambda steps: TrackedFlow(
        discreetly(graph()(steps)),
        name=name,
        persist_result=False,
        on_running=[sign_in],
        on_completion=[sign_out],
        on_failure=[sign_out],
        on_crashed=[sign_out, tell_of_crash],
    )


def served_flow(name: str) -> Callable[[Callable[P, Any]], TrackedFlow[P, Any]]:
    """Of a served study. Bad input fails it with a plain message, in the terms of its form."""

    def decorate(steps: Callable[P, Any]) -> TrackedFlow[P, Any]:
        @wraps(steps)
        def worded(*args: P.args, **kwargs: P.kwargs) -> Any:
            token = _served.set(True)
            try:
                return steps(*args, **kwargs)
            except DataError as error:
                get_run_logger().error("%s", stored := discreet(error))
                return Failed(data=stored, message=without_flags(str(stored)))
            finally:
                _served.reset(token)

        return cast("TrackedFlow[P, Any]", tracked_flow(name)(worded))

    return decorate
