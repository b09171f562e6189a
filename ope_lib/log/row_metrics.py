"""Work out a metric's expression for each row. A gap in what it reads is a gap in the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.log.labels import Labels, label_names
from ope_lib.study.expressions import Expression

# These also take complex numbers, as the formula of a Score must.
ARITHMETIC: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
ARITHMETIC |= {"**": np.power, "neg": np.negative, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}


def _truth(test: Callable[..., Any]) -> Callable[..., Floats]:
    return lambda *values: np.where(np.isnan(sum(map(np.sign, values))), np.nan, test(*values))


_TESTS: dict[str, Any] = {"<": np.less, "<=": np.less_equal, ">": np.greater}
_TESTS |= {">=": np.greater_equal, "==": np.equal, "!=": np.not_equal, "not": np.logical_not}
_TESTS |= {"and": np.logical_and, "or": np.logical_or}
_OPERATIONS: dict[str, Any] = {
    **ARITHMETIC,
    **{name: _truth(test) for name, test in _TESTS.items()},
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "coalesce": lambda value, instead: np.where(np.isnan(value), instead, value),
    "if": lambda one, test, other: np.where(np.isnan(test), np.nan, np.where(test, one, other)),
}


def row_values(
    expression: Expression, numbers: Callable[[str], Floats], labels: Callable[[str], Labels]
) -> Floats:
    def leaf(node: Expression) -> Floats | None:
        parts = {part.kind: str(part.value) for part in node.parts}
        if "label" in parts:
            same = labels(parts["column"]).codes_in(pd.Index(label_names([parts["label"]]))) == 0
            return np.asarray(same == (node.kind == "=="), float)
        return numbers(str(node.value)) if node.kind == "column" else None

    with np.errstate(all="ignore"):
        return np.asarray(expression.evaluate(leaf, _OPERATIONS), float)
