"""Errors that are the user's to fix, and help in wording them."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ope_lib.result import Result


class DataError(ValueError):
    """Input that cannot be used. The message says where, what value, and what to do."""


class ReadError(DataError):
    """A read that failed for a reason that may pass, such as a dropped connection."""


class GateError(DataError):
    """The data gate failed. `result` holds every check, and no estimates."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "\n".join(check.text for check in self.result.gate.failures)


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
    close = nearest(name, options)
    return f"Did you mean {close!r}?" if close else f"The choices are {listing(options)}."
