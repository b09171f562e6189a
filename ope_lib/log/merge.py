"""Summaries of two sets of rows merge into the summary of both."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import reduce
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Span:
    """The least and greatest value seen."""

    low: float = float("inf")
    high: float = float("-inf")

    @property
    def largest(self) -> float:
        return max(abs(self.low), abs(self.high))

    @classmethod
    def of(cls, values: Any) -> Span:
        return cls(float(values.min()), float(values.max())) if len(values) else cls()


def merge(a: Any, b: Any, added: dict[tuple[int, int], Any] | None = None) -> Any:
    """Numbers and arrays add, sets and spans unite, and containers merge item by item.

    An array that is in several places is `added` once, and stays one array.
    """
    added = {} if added is None else added
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, np.ndarray):
        if (key := (id(a), id(b))) not in added:
            added[key] = a + b
        return added[key]
    if isinstance(a, Span):
        return Span(min(a.low, b.low), max(a.high, b.high))
    if isinstance(a, set):
        return a | b
    if isinstance(a, dict):
        return {key: merge(a.get(key), b.get(key), added) for key in a | b}
    if isinstance(a, tuple):
        return tuple(map(merge, a, b, repeat(added)))
    if is_dataclass(a) and not isinstance(a, type):
        names = (field.name for field in fields(a) if field.compare)
        return replace(a, **{n: merge(getattr(a, n), getattr(b, n), added) for n in names})
    return a + b


def merge_all(summaries: Iterable[T]) -> T:
    """None if there are no summaries."""
    merged: T = reduce(merge, summaries, None)
    return merged
