"""Reach the configured Prefect server or, if there is none, an embedded one of our own."""

from __future__ import annotations

import atexit
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import httpx
from prefect import get_client
from prefect.settings import get_current_settings, temporary_settings

from ope_lib.errors import DataError
from ope_lib.flows.server.supervisor import Server, bypass_proxy, new_password
from ope_lib.redact import redact

_STARTING = threading.Lock()


def configured_url() -> str | None:
    return get_current_settings().api.url


def warm_up() -> None:
    """For a command: import the gate while the server boots. Each takes seconds."""
    if not configured_url():
        _embedded()
    gc.disable()
    import_module("ope_lib.gate.gx.validator")
    gc.freeze()
    gc.enable()


@contextmanager
def connected() -> Iterator[None]:
    if url := configured_url():
        bypass_proxy(url)
        _greet(url)
        yield
        return
    with _STARTING:
        server = _embedded()
    server.wait()
    with using(server):
        yield


@contextmanager
def using(server: Server) -> Iterator[None]:
    settings: Any = server.client_settings
    with temporary_settings(settings):
        yield


@cache
def _embedded() -> Server:
    server = Server(get_current_settings().home, new_password(), temporary=True)
    atexit.register(server.stop)  # Prefect sends its last logs and events before this runs
    return server


def _greet(url: str) -> None:
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except httpx.HTTPError as error:
        refused = isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 401
        raise DataError(
            f"The Prefect server at {redact(url)} wants a password. Set PREFECT_API_AUTH_STRING."
            if refused
            else f"No Prefect server answers at {redact(url)}. Start it, or unset PREFECT_API_URL "
            "to use the embedded one."
        ) from None
