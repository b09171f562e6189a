"""Find runs that died unseen. A run holds a lock, which the system frees if its process dies."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import BaseFileLock, FileLock, Timeout
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Crashed

from ope_lib.history.private import KEEP_SECONDS, private_folder, remove

_held: dict[UUID, BaseFileLock] = {}


def own_folder(name: str) -> Path:
    return private_folder(private_folder(get_current_settings().home / "ope") / name)


def sign_in(flow: Any, flow_run: Any, state: Any) -> None:
    mark = own_folder("running") / f"{flow_run.id}.run"
    if flow_run.id not in _held:
        _held[flow_run.id] = _lock(mark)
        _held[flow_run.id].acquire()
        mark.touch()
    crash_dead_runs()


def sign_out(flow: Any, flow_run: Any, state: Any) -> None:
    if lock := _held.pop(flow_run.id, None):
        _forget(own_folder("running") / f"{flow_run.id}.run")
        lock.release()


def crash_dead_runs() -> None:
    for mark in own_folder("running").glob("*.run"):
        with suppress(Timeout, FileNotFoundError), _lock(mark):
            if _end(UUID(mark.stem)) or time.time() - mark.stat().st_mtime > KEEP_SECONDS:
                _forget(mark)


def _end(run_id: UUID) -> bool:
    """False if the run belongs to another server."""
    with get_client(sync_client=True) as client:
        try:
            state = client.read_flow_run(run_id).state
        except ObjectNotFound:
            return False
        if state and (state.is_running() or state.is_cancelling()):
            client.set_flow_run_state(run_id, Crashed(message="Its process died."), force=True)
    return True


def _lock(mark: Path) -> BaseFileLock:
    return FileLock(mark.with_suffix(".lock"), blocking=False, thread_local=False)


def _forget(mark: Path) -> None:
    remove(mark)
    remove(mark.with_suffix(".lock"))
