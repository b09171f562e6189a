"""What every task of ours has in common."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import opaque

from ope_lib.errors import ReadError, discreetly, in_full

P = ParamSpec("P")
R = TypeVar("R")

RETRY_SECONDS = [1.0, 4.0, 10.0]


def step(work: Callable[P, R]) -> Callable[P, R]:
    """A task that retries passing read errors, and whose arguments Prefect leaves alone.

    By default it would walk through, hash and perhaps store every table that a task is given.
    Of an error it sees only a stand-in, which holds no row or secret.
    """
    tracked: Any = task(
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=lambda task, task_run, state: isinstance(state.data, ReadError),
    )(discreetly(work))

    @wraps(work)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        named = {name: opaque(value) for name, value in kwargs.items()}
        with in_full():
            result: R = tracked(*map(opaque, args), **named)
        return result

    return call
