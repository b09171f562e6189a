"""Let a run that is told to stop remove its scratch folder, which holds a copy of the log."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import NoReturn


class Stopped(KeyboardInterrupt):
    """Its argument is the signal. Libraries know to let an interrupt through."""


@contextmanager
def stoppable() -> Iterator[None]:
    """For runs without Prefect, which has handlers of its own. What nohup ignores stays ignored."""
    signals = [
        each
        for each in signal.Signals
        if each.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(each) == signal.SIG_DFL
        and current_thread() is main_thread()
    ]

    def stop(number: int, frame: object) -> NoReturn:
        for each in signals:  # a second one must not cut the cleaning short
            signal.signal(each, signal.SIG_IGN)
        raise Stopped(number)

    for each in signals:
        signal.signal(each, stop)
    try:
        yield
    finally:
        for each in signals:
            signal.signal(each, signal.SIG_DFL)
