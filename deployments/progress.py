"""Show on standard error how far a long run has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress_bar() -> Iterator[None]:
    from ope_lib.parallel import on_progress

    with _bar() if sys.stderr.isatty() else _lines() as report:
        token = on_progress.set(report)
        try:
            yield
        finally:
            on_progress.reset(token)


@contextmanager
def _bar() -> Iterator[Callable[[str, int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        # One step short of full, since a finished bar stops its clock.
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total + 0.01
        )


@contextmanager
def _lines() -> Iterator[Callable[[str, int, int], None]]:
    """For a log file: a line now and then, and none for a short run."""
    last = time.monotonic()

    def report(stage: str, done: int, total: int) -> None:
        nonlocal last
        if done and time.monotonic() - last > SECONDS_BETWEEN_LINES:
            print(f"{stage}: {done / total:.0%}", file=sys.stderr)
            last = time.monotonic()

    yield report
