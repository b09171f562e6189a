"""Numbers as people read them: no more digits than an interval supports, and few exponents."""

from __future__ import annotations

import math

from ope_lib.result_fields import Interval

MISSING = "n/a"

_UNITS = ((12, "T"), (9, "B"), (6, "M"))
_MOST_DIGITS = 12


def number(value: float | None, digits: int = 4) -> str:
    """A number that stands alone, without trailing zeros."""
    if value is None:
        return MISSING
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    needed = len(mantissa.rstrip("0").partition(".")[2])
    return at_place(value, int(exponent) - needed)


def at_place(value: float, place: int, signed: bool = False) -> str:
    """The value rounded to a multiple of 10 ** place, unless that would hide its sign."""
    if value == 0:
        return "0"
    sign, size = "+" if signed else "", magnitude(value)
    place = max(place if round(value, -place) else size, size + 1 - _MOST_DIGITS)
    if not -9 <= size < 15:
        return f"{value:{sign}.{max(size - place, 0)}e}"
    for power, unit in _UNITS:
        if size >= power and place >= power - 3:
            return f"{value / 10**power:{sign}.{max(power - place, 0)}f}{unit}"
    return f"{round(value, -place if place > 2 else max(-place, 0)):{sign},.{max(-place, 0)}f}"


def point(interval: Interval, signed: bool = False, like: Interval | None = None) -> str:
    """`like` lends its precision, so that figures which are read together end alike."""
    if interval.point is None:
        return MISSING
    return at_place(interval.point, _place(like or interval), signed)


def span(interval: Interval, signed: bool = False, like: Interval | None = None) -> str:
    if interval.low is None or interval.high is None:
        return MISSING
    place = _place(like or interval)
    return " to ".join(at_place(end, place, signed) for end in (interval.low, interval.high))


def with_span(interval: Interval, signed: bool = False, like: Interval | None = None) -> str:
    ends = span(interval, signed, like)
    return point(interval, signed, like) + ("" if ends == MISSING else f" ({ends})")


def percent(share: float | None, signed: bool = False) -> str:
    if share is None:
        return MISSING
    place = 0 if abs(share) >= 1 else -1 if abs(share) >= 0.001 else -2
    return at_place(100 * share, place, signed) + "%"


def relative(share: Interval) -> str:
    """Without ends, it is a share of a baseline that could be 0, and says nothing."""
    return percent(None if share.low is None else share.point, signed=True)


def whole(count: float | None) -> str:
    return MISSING if count is None else f"{count:,.0f}"


def magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0


def _place(interval: Interval) -> int:
    """That of the second digit of the interval's reach or, without one, the point's fourth."""
    if interval.low is not None and interval.high is not None and interval.high > interval.low:
        return magnitude((interval.high - interval.low) / 2) - 1
    return magnitude(interval.point or 0) - 3
