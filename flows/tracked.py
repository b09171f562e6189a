"""What every flow of ours has in common."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow

from ope_lib.errors import DataError
from ope_lib.tasks.connection import connected
from ope_lib.tasks.liveness import attempt, sign_in, sign_out

P = ParamSpec("P")
R = TypeVar("R")


class TrackedFlow(Flow[P, R]):
    """With no server configured, Prefect would start one that has no password. This starts ours."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        marked = copy(self)
        with connected(), attempt() as marked.version:
            try:
                return Flow.__call__(marked, *args, **kwargs)
            except httpx.TransportError:
                raise DataError("The Prefect server stopped answering during the run.") from None

    def with_options(self, **options: Any) -> Flow[P, R]:
        changed = super().with_options(**options)
        changed.__class__ = type(self)
        return changed


def tracked_flow(name: str, *on_crashed: Any) -> Callable[[Callable[P, R]], Flow[P, R]]:
    return lambda steps: TrackedFlow(
        steps,
        name=name,
        persist_result=False,
        on_running=[sign_in],
        on_completion=[sign_out],
        on_failure=[sign_out],
        on_crashed=[sign_out, *on_crashed],
    )
