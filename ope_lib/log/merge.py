"""Summaries of two sets of rows merge into the summary of both."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import reduce
from typing import Any, TypeVar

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


def merge(a: Any, b: Any) -> Any:
    """Numbers and arrays add, sets and spans unite, and containers merge item by item."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, Span):
        return Span(min(a.low, b.low), max(a.high, b.high))
    if isinstance(a, set):
        return a | b
    if isinstance(a, dict):
        return {key: merge(a.get(key), b.get(key)) for key in a | b}
    if isinstance(a, tuple):
        return tuple(map(merge, a, b))
    if is_dataclass(a) and not isinstance(a, type):
        summed = (field.name for field in fields(a) if field.compare)
        return replace(a, **{name: merge(getattr(a, name), getattr(b, name)) for name in summed})
    return a + b


def merge_all(summaries: Iterable[T]) -> T:
    """None if there are no summaries."""
    merged: T = reduce(merge, summaries, None)
    return merged
