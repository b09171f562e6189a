"""Find runs that died unseen. A run holds a lock, which the system frees if its process dies."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from filelock import BaseFileLock, FileLock, Timeout
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Crashed

from ope_lib.history.served import STUDIES
from ope_lib.private_folders import KEEP_SECONDS, remove, remove_stale
from ope_lib.tasks.announcing import announce_crash
from ope_lib.tasks.steps import own_folder

_held: dict[UUID, BaseFileLock] = {}


@contextmanager
def attempt() -> Iterator[str]:
    """A version for a flow, by which its run is found if it dies before it can sign in."""
    _hold(key := uuid4())
    try:
        yield str(key)
    finally:
        _release(key)


def sign_in(flow: Any, flow_run: Any, state: Any) -> None:
    _hold(flow_run.id)
    remove(own_folder("crashed") / str(flow_run.id))  # it is being retried
    crash_dead_runs()


def sign_out(flow: Any, flow_run: Any, state: Any) -> None:
    _release(flow_run.id)


def crash_dead_runs() -> None:
    for mark in own_folder("running").glob("*.run"):
        with suppress(Timeout, FileNotFoundError), _lock(mark):
            if _end(mark) or time.time() - mark.stat().st_mtime > KEEP_SECONDS:
                _forget(mark)


def tell_of_crash(flow: Any, flow_run: Any, state: Any, studies: str = "") -> None:
    """Once, though Prefect and we may both notice it. A worker may not know the run's studies."""
    if isinstance(study := flow_run.parameters.get("study"), str):  # so it is a served one
        with suppress(FileNotFoundError):
            studies = studies or (own_folder("running") / f"{flow_run.id}.run").read_text()
        remove_stale(told := own_folder("crashed"))
        with suppress(FileExistsError):
            (told / str(flow_run.id)).touch(exist_ok=False)
            announce_crash(study, studies, state.message)


def crash(run: FlowRun, why: str, studies: str = "") -> None:
    """Forcing a state runs no hooks, so this announces it too."""
    state: Any = Crashed(message=why)
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run.id, state, force=True)
    tell_of_crash(None, run, state, studies)


def _hold(key: UUID) -> None:
    if key not in _held:
        mark = own_folder("running") / f"{key}.run"
        _held[key] = _lock(mark)
        _held[key].acquire()
        mark.write_text(os.environ.get(STUDIES, ""))  # so that any finder knows whom to tell


def _release(key: UUID) -> None:
    if lock := _held.pop(key, None):
        _forget(Path(lock.lock_file).with_suffix(".run"))
        lock.release()


def _end(mark: Path) -> bool:
    """False if this server does not know the run."""
    key = UUID(mark.stem)
    either = {"operator": "or_", "id": {"any_": [key]}, "flow_version": {"any_": [str(key)]}}
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_run_filter=FlowRunFilter(**either))
    for run in runs:
        if run.state and not (run.state.is_final() or run.state.is_scheduled()):
            crash(run, "Its process died.", mark.read_text())
    return bool(runs)


def _lock(mark: Path) -> BaseFileLock:
    return FileLock(mark.with_suffix(".lock"), blocking=False, thread_local=False)


def _forget(mark: Path) -> None:
    remove(mark)
    remove(mark.with_suffix(".lock"))
