"""The text form of a candidate, such as `always:A` or `softmax:0.5:file:scores.csv`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ope_lib.errors import DataError, nearest
from ope_lib.limits import MAX_CANDIDATES
from ope_lib.redact import redact

FORMS = {
    "uniform": "uniform",
    "always": "always:ACTION",
    "column": "column:COL",
    "probs": "probs:PREFIX",
    "logged": "logged:COL",
    "file": "file:PATH",
    "greedy": "greedy:SCORES",
    "epsilon-greedy": "epsilon-greedy:EPSILON:SCORES",
    "softmax": "softmax:TEMPERATURE:SCORES",
    "mix": "mix:NAME=SHARE,...",
    "vw": "vw:PATH",
    "skops": "skops:PATH",
    "learned": "learned:DIR",
    "python": "python:FILE.py:NAME",
}
_OVER_SCORES = {"greedy", "epsilon-greedy", "softmax"}
_LIST = re.compile(r"\{([^{},]*,[^{}]*)\}")


def swept(policies: dict[str, Any]) -> dict[str, Any]:
    """With `soft=softmax:{0.1,1}:s_` as the candidates soft[0.1] and soft[1]."""
    found: dict[str, Any] = {}
    for name, given in policies.items():
        named = [(name, given)]
        if isinstance(given, str) and (listed := _LIST.search(given)):
            start, end = given[: listed.start()], given[listed.end() :]
            values = [value.strip() for value in listed[1].split(",")]
            named = [(f"{name}[{redact(value)}]", start + value + end) for value in values]
            if not all(values) or any(_LIST.search(spec) for _, spec in named[:MAX_CANDIDATES]):
                raise ValueError(f"give {name!r} only one list, with no gaps, as in {{0.1,0.3,1}}")
        for each, spec in named:
            if each in found:
                raise ValueError(f"the name {each!r} is given twice")
            if len(found) == MAX_CANDIDATES:
                raise ValueError(f"there may be at most {MAX_CANDIDATES} candidates")
            found[each] = spec
    return found


@dataclass(frozen=True)
class Spec:
    kind: str
    argument: str = ""
    number: str | None = None  # epsilon or temperature, as written

    @classmethod
    def parse(cls, text: str) -> Spec:
        kind, _, argument = text.strip().partition(":")
        if kind.lower() in ("epsilon-greedy", "softmax"):
            number, _, argument = argument.partition(":")
            return cls(kind.lower(), argument.strip(), number)
        return cls(kind.lower() if kind.lower() in FORMS else kind, argument.strip())

    def __str__(self) -> str:
        return ":".join(part for part in (self.kind, self.number, self.argument) if part)

    @property
    def parameter(self) -> float:
        try:
            return 0.0 if self.number is None else float(self.number)
        except ValueError:
            return math.nan

    @property
    def shares(self) -> dict[str, float]:
        """Of a mix, by the name of each candidate in it."""
        share = r"(.+?)= *((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?) *(?:,|$)"
        pairs = re.findall(share, self.argument) if self.kind == "mix" else []
        return {name.strip(): float(number) for name, number in pairs}

    @property
    def innermost(self) -> Spec:
        """The spec that the values come from, under any rule for scores."""
        return Spec.parse(self.argument).innermost if self.kind in _OVER_SCORES else self

    def check(self) -> None:
        shown = redact(str(self))
        if self.kind not in FORMS:
            close = nearest(self.kind, FORMS)
            hint = f"Did you mean {FORMS[close]}?" if close else f"Use {', '.join(FORMS.values())}."
            raise DataError(f"{shown!r} is no spec. {hint}")
        if (self.kind == "uniform") == bool(self.argument):
            raise DataError(f"Write {shown!r} as {FORMS[self.kind]}.")
        if self.kind == "epsilon-greedy" and not 0 <= self.parameter <= 1:
            raise DataError(f"Epsilon is {self.number!r}. Give a number from 0 to 1.")
        if self.kind == "mix" and not math.isclose(sum(self.shares.values()), 1, abs_tol=1e-9):
            raise DataError(f"Give {shown!r} shares that sum to 1, as in mix:old=0.9,new=0.1.")
        if self.kind == "softmax" and not 0 < self.parameter < math.inf:
            raise DataError(f"The temperature is {self.number!r}. Give a number above 0.")

    def with_path(self, change: Callable[[str], str]) -> Spec:
        """The same spec, with the file that it names, if any, changed."""
        if self.kind in _OVER_SCORES:
            return replace(self, argument=str(Spec.parse(self.argument).with_path(change)))
        if self.kind in ("file", "vw", "skops", "learned"):
            return replace(self, argument=change(self.argument))
        home, _, name = self.argument.rpartition(":")
        if self.kind == "python" and home.endswith(".py"):
            return replace(self, argument=f"{change(home)}:{name}")
        return self
