"""What every flow of ours has in common."""

from __future__ import annotations

import json
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow
from prefect.filesystems import WritableFileSystem

from ope_lib.errors import DataError, discreetly, in_full
from ope_lib.flows.server.connection import connected
from ope_lib.flows.server.liveness import attempt, sign_in, sign_out, tell_of_crash
from ope_lib.redact import redact, throughout
from ope_lib.tasks.steps import graph

P = ParamSpec("P")
R = TypeVar("R")

LONGEST_PARAMETER = 4_000  # characters of one option; the server takes 512 KB in all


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
        marked = copy(self)
        with connected(), attempt() as marked.version, in_full():
            try:
                return Flow.__call__(marked, *args, **kwargs)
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
