"""Errors that are the user's to fix, and help in wording them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import wraps
from typing import Any, ParamSpec, Self, TypeVar

from ope_lib.redact import WITHHELD, public, redact

P = ParamSpec("P")
R = TypeVar("R")


class _Error(Exception):
    whole: Exception | None = None  # the error that this one stands in for

    def __str__(self) -> str:
        return redact(super().__str__())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


class UnexpectedError(_Error):
    """Stands in for an error whose text is not ours, and so may hold anything."""


class DataError(_Error, ValueError):
    """Input that cannot be used. The message says where, what value, and what to do."""

    def stored(self) -> Self:
        return type(self)(public(str(self)))


class ReadError(DataError):
    """A read that failed for a reason that may pass, such as a dropped connection."""


def discreet(error: Exception) -> Exception:
    """A stand-in that may be stored or sent: the same place and cause, with no row or secret."""
    stand_in: _Error
    if isinstance(error, _Error) and error.whole:
        return error
    if isinstance(error, DataError):
        stand_in = error.stored()
    else:
        cause = getattr(error, "strerror", None) or WITHHELD
        stand_in = UnexpectedError(public(f"{type(error).__name__}: {cause}"))
    stand_in.whole = error
    return stand_in.with_traceback(error.__traceback__)


def discreetly(work: Callable[P, R]) -> Callable[P, R]:
    """For a task or a flow, whose errors Prefect stores. Call it inside `in_full`."""

    @wraps(work)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            raise discreet(error) from None

    return guarded


@contextmanager
def in_full() -> Iterator[None]:
    """Raise the error itself in place of its stand-in."""
    try:
        yield
    except _Error as error:
        whole = error.whole or error
        raise whole from whole.__cause__


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {option.casefold(): option for option in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def listing(names: Iterable[str], most: int = 12) -> str:
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to follow "there is no such name"."""
    options = list(known)
    if close := nearest(name, options):
        return f"Did you mean {close!r}?"
    return f"The choices are {listing(options)}." if options else "None is given."
