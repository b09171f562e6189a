"""Lengths of time, as options spell them."""

from __future__ import annotations

import re
from datetime import timedelta

from ope_lib.errors import DataError

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = re.compile(r"(\d{1,5}(?:\.\d+)?) ?(m|mins?|minutes?|h|hours?|d|days?|w|weeks?)")


def duration(option: str, text: str) -> timedelta:
    if text.strip() == "0":
        return timedelta(0)
    if text.strip().endswith("M"):
        raise DataError(f"The {option} {text!r} may be months or minutes. Write it as 30d or 30m.")
    if not (match := _DURATION.fullmatch(text.strip().lower())):
        raise DataError(f"The {option} {text!r} is no length of time. Write it as 30m, 6h or 2d.")
    return timedelta(**{_UNITS[match[2][0]]: float(match[1])})
