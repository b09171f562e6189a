"""Run a function over pieces of work, on threads or on a Dask cluster, with results in order."""

from __future__ import annotations

import re
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import Any, TypeVar

import pyarrow as pa
from joblib import Parallel, cpu_count, delayed
from joblib.parallel import ThreadingBackend
from threadpoolctl import ThreadpoolController

from ope_lib.errors import DataError, ReadError
from ope_lib.redact import redact
from ope_lib.study import Study

Piece = TypeVar("Piece")
Out = TypeVar("Out")

# Called with a stage's name, the pieces done and their number.
on_progress: ContextVar[Callable[[str, int, int], None]] = ContextVar(
    "on_progress", default=lambda stage, done, total: None
)


def run(
    stage: str, work: Callable[[Piece], Out], pieces: Sequence[Piece], study: Study
) -> Iterator[Out]:
    """The order is fixed, so sums come out the same whatever the number of cores."""
    runner = _on_cluster if study.cluster else _on_threads
    return _reported(stage, runner(work, pieces, study), len(pieces))


def side_by_side(
    stage: str, work: Callable[[Piece], Out], pieces: Sequence[Piece], study: Study
) -> Iterator[Out]:
    """Always on this machine's threads, and in the caller's context, as a Prefect task needs."""
    context, study = copy_context(), study.but(jobs=len(pieces) or 1) if study.cluster else study
    each = _on_threads(lambda piece: context.copy().run(work, piece), pieces, study)
    return _reported(stage, each, len(pieces))


def on_one_worker(work: Callable[[], Out], study: Study) -> Out:
    """Here, unless the study has a cluster."""
    if not study.cluster:
        return work()
    (out,) = _on_cluster(lambda _: work(), [None], study)
    return out


def _reported(stage: str, results: Iterator[Out], count: int) -> Iterator[Out]:
    report = on_progress.get()
    report(stage, 0, count)
    for done, out in enumerate(results, 1):
        report(stage, done, count)
        yield out
    pa.default_memory_pool().release_unused()  # or the next stage's peak starts from this one's


def one_blas_thread() -> AbstractContextManager[object]:
    """For the whole process. BLAS's own threads would compete with ours, and reorder sums."""
    limit: AbstractContextManager[object] = _pools(len(sys.modules)).limit(
        limits=1, user_api="blas"
    )
    return limit


def _on_threads(
    work: Callable[[Piece], Out], pieces: Sequence[Piece], study: Study
) -> Iterator[Out]:
    threads = max(1, min(study.jobs or _cores(), len(pieces)))
    if study.jobs is None and len(pieces) % threads == 1:
        threads += 1  # sharing the cores beats leaving all but one idle for the last piece
    with one_blas_thread(), _warnings_kept():
        parallel = Parallel(threads, backend=_Threads(), return_as="generator", batch_size=1)
        yield from parallel(delayed(_alone)(work, piece) for piece in pieces)


@contextmanager
def _warnings_kept() -> Iterator[None]:
    """scikit-learn empties and refills the process's filters, so its threads can lose them. It
    then blames the caller's use of joblib. joblib itself complains when bad input stops a run."""
    show = warnings.showwarning

    def others(message: Any, *place: Any) -> None:
        if not re.search("sklearn.utils.parallel.delayed|input task iterator", str(message)):
            show(message, *place)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with warnings.catch_warnings():
        warnings.showwarning = others  # type: ignore[assignment]
        yield


class _Threads(ThreadingBackend):  # type: ignore[misc]
    """Waits on each result. Left alone, joblib looks every 10 ms, which is much of a short run."""

    supports_retrieve_callback = False
    supports_return_generator = True

    def retrieve_result(self, out: Any, timeout: float | None = None) -> Any:
        return self.retrieve_result_callback(out.get(timeout))


def _on_cluster(
    work: Callable[[Piece], Out], pieces: Sequence[Piece], study: Study
) -> Iterator[Out]:
    try:
        from distributed import Client
    except ImportError:
        raise DataError("Running on a cluster needs Dask: install ope with [dask].") from None
    try:
        client: Any = Client(study.cluster, set_as_default=False, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise ReadError(
            f"No Dask scheduler answers at {redact(str(study.cluster))}. Check the address."
        ) from None
    with client:
        # A task, not scattered data, so that the scheduler can rebuild it when a worker dies.
        shared = client.submit(lambda: work, pure=False)
        ahead = 2 * max(1, sum(client.nthreads().values()))
        running: deque[Any] = deque()
        for piece in pieces:
            running.append(client.submit(_alone, shared, piece, pure=False))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _alone(work: Callable[[Piece], Out], piece: Piece) -> Out:
    """OpenMP has a limit for each thread, so it is set where the work runs."""
    with _pools(len(sys.modules)).limit(limits=1, user_api="openmp"):
        return work(piece)


@lru_cache(maxsize=1)
def _pools(modules_loaded: int) -> Any:
    """Finding the native libraries is slow, and only an import can add one."""
    return ThreadpoolController()


@lru_cache(maxsize=1)
def _cores() -> int:
    return int(cpu_count())
