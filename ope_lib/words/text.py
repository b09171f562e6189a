"""Users' text made safe to show, and small turns of phrase."""

from __future__ import annotations

import re

LONGEST_NAME = 1000  # beyond this it is a text, such as a prompt that serves as an action

# Control characters, marks that reverse the text after them, and what XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str, longest: int | None = None) -> str:
    """One line, with anything that could steer a terminal spelled out."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
    if longest is None or len(text) <= longest:
        return text
    # Names often differ only at their ends.
    return f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"


def label(name: str) -> str:
    return plain(name, LONGEST_NAME)


def quoted(name: str) -> str:
    return f"'{label(name)}'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
