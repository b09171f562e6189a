"""What every task of ours has in common."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings
from prefect.states import Completed
from prefect.utilities.annotations import opaque

from ope_lib.errors import ReadError, UnexpectedError, discreetly, in_full
from ope_lib.private_folders import private_folder
from ope_lib.redact import public

P = ParamSpec("P")
R = TypeVar("R")

RETRY_SECONDS = [1.0, 4.0, 10.0]


class _Graph:
    """Each task follows all those of the step before it. Its arguments do not show that."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._step: object = None
        self._before: list[State[Any]] = []
        self._own: list[State[Any]] = []

    def join(self, step: object) -> tuple[list[State[Any]], list[State[Any]]]:
        """The states that the task follows, and those that it is to add its own to."""
        with self._lock:
            if step is not self._step:
                self._step, self._before, self._own = step, self._own, []
            return self._before, self._own


class _Box:
    """Prefect links a result's parts to later tasks by their addresses, which Python reuses."""

    def __init__(self, value: Any) -> None:
        self.value = value


_graph: ContextVar[_Graph] = ContextVar("graph")


@contextmanager
def graph() -> Iterator[None]:
    token = _graph.set(_Graph())
    try:
        yield
    finally:
        _graph.reset(token)


def step(name: str, **options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A task whose arguments Prefect leaves alone. `name` may hold them, as in "fit fold {fold}".

    By default it would walk through, hash and perhaps store every table that a task is given.
    Of an error it sees only a stand-in, which holds no row or secret.
    """

    def decorate(work: Callable[P, R]) -> Callable[P, R]:
        @wraps(work)
        def boxed(*args: P.args, **kwargs: P.kwargs) -> _Box:
            return _Box(work(*args, **kwargs))

        tracked: Any = task(
            task_run_name=name,
            retries=len(RETRY_SECONDS),
            retry_delay_seconds=RETRY_SECONDS,
            retry_condition_fn=_may_pass,
            **(options or {"cache_policy": NO_CACHE, "persist_result": False}),
        )(discreetly(boxed))

        @wraps(work)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            before, own = _graph.get(_Graph()).join(work)
            named = {key: opaque(value) for key, value in kwargs.items()}
            with in_full():
                state = tracked(*map(opaque, args), **named, wait_for=before, return_state=True)
                # Only its id, which holds no table. A step that failed is followed too.
                own.append(Completed(data=name, state_details=state.state_details))
                result: R = state.result().value
            return result

        return call

    return decorate


def own_folder(name: str) -> Path:
    return private_folder(private_folder(get_current_settings().home / "ope") / name)


def say(message: str) -> None:
    """In the task's log."""
    get_run_logger().info("%s", public(message))


def _may_pass(task: object, task_run: Any, state: State[Any]) -> bool:
    """Bad input fails again. A fault that we do not know gets one more try."""
    unknown = isinstance(state.data, UnexpectedError) and task_run.run_count == 1
    return unknown or isinstance(state.data, ReadError)
