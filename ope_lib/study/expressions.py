"""A metric as an expression, such as `spend - cost` or `sum(revenue) / sum(orders)`.

Python's parser reads it, and nothing ever runs it: only the nodes listed here are walked.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ope_lib.errors import DataError, suggest

LONGEST = 500  # characters

# With the arguments that each takes.
SMOOTH = {"log": 1, "exp": 1, "sqrt": 1}
OF_ROWS = SMOOTH | {"abs": 1, "min": 2, "max": 2, "coalesce": 2}
TAILS = {"quantile": 2, "tail_mean": 2}
OF_THE_LOG = {"sum": 1, "mean": 1, "count": 0, "users": 0} | TAILS
_FUNCTIONS = OF_ROWS | OF_THE_LOG
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_ORDER = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_OPERATORS = _ARITHMETIC | _ORDER | {ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "neg"}
_OF_TOTALS = {"number", "neg", *_ARITHMETIC.values(), *SMOOTH, *OF_THE_LOG}
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`""")


@dataclass(frozen=True)
class Expression:
    """A `column`, a `number`, a `label`, or an operation such as "+" or "sum" on its `parts`."""

    kind: str
    value: str | float = ""
    parts: tuple[Expression, ...] = ()

    @classmethod
    def column(cls, name: str) -> Expression:
        return cls("column", name)

    def walk(self) -> Iterator[Expression]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(str(e.value) for e in self.walk() if e.kind == "column"))

    @property
    def numeric_columns(self) -> list[str]:
        """Without those that are only compared with a label."""
        if any(part.kind == "label" for part in self.parts):
            return []
        own = [str(self.value)] if self.kind == "column" else []
        return list(dict.fromkeys(own + [c for p in self.parts for c in p.numeric_columns]))

    @property
    def labels(self) -> list[tuple[str, str]]:
        """Each column that is compared with a text, and that text."""
        sides = ({part.kind: str(part.value) for part in each.parts} for each in self.walk())
        return [(each["column"], each["label"]) for each in sides if "label" in each]

    @property
    def aggregates(self) -> list[Expression]:
        """There are none in an expression of one row."""
        return list(dict.fromkeys(each for each in self.walk() if each.kind in OF_THE_LOG))

    def evaluate(self, leaf: Callable[[Expression], Any], operations: Mapping[str, Any]) -> Any:
        """`leaf` gives the value of each part that it knows, and None for the others."""
        if (value := self.value if self.kind == "number" else leaf(self)) is not None:
            return value
        return operations[self.kind](*(part.evaluate(leaf, operations) for part in self.parts))

    def spelled(self, spell: Callable[[str], str]) -> Expression:
        value = spell(str(self.value)) if self.kind == "column" else self.value
        return Expression(self.kind, value, tuple(part.spelled(spell) for part in self.parts))

    def counting(self, trials: str | None) -> Expression:
        """The sum of the column of trials is the number of decisions."""
        if self == Expression("sum", parts=(Expression.column(str(trials)),)):
            return Expression("count")
        return Expression(self.kind, self.value, tuple(p.counting(trials) for p in self.parts))

    def __str__(self) -> str:
        if self.kind == "column":
            name = str(self.value)
            return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
        if not self.parts and self.kind not in OF_THE_LOG:
            return repr(self.value).removesuffix(".0")
        if self.kind in _FUNCTIONS:
            return f"{self.kind}({', '.join(map(str, self.parts))})"
        first, *rest = (f"({p})" if p.parts and p.kind not in _FUNCTIONS else p for p in self.parts)
        if self.kind == "if":
            return f"{first} if {rest[0]} else {rest[1]}"
        if rest:
            return f"{first} {self.kind} {rest[0]}"
        return f"-{first}" if self.kind == "neg" else f"{self.kind} {first}"


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    if len(text) > LONGEST:
        raise DataError(f"A metric may have {LONGEST} characters, and this has {len(text):,}.")
    names: dict[str, str] = {}

    def plain(quoted: re.Match[str]) -> str:
        return quoted[1] or names.setdefault(quoted[2], f"_quoted_{len(names)}")

    try:
        tree = ast.parse(_QUOTED.sub(plain, text).strip(), mode="eval").body
        found = _read(tree, {stand_in: name for name, stand_in in names.items()})
        _check(found, within=not found.aggregates)
        if not found.columns:
            raise DataError("It reads no column.")
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        hint = "Compare with ==, and put a name that has spaces or marks in `backticks`."
        cause = error if isinstance(error, DataError) else hint
        raise DataError(f"Cannot read the metric {text!r}. {cause}") from None
    return found


def _read(node: ast.AST, names: dict[str, str]) -> Expression:
    def of(kind: str, *parts: ast.AST) -> Expression:
        return Expression(kind, parts=tuple(_read(part, names) for part in parts))

    match node:
        case ast.Name(id=name):
            return Expression.column(names.get(name, name))
        case ast.Constant(value=str(label)):
            return Expression("label", label)
        case ast.Constant(value=int(number) | float(number)):
            return Expression("number", float(number))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return of(_OPERATORS[type(op)], operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return of(_OPERATORS[type(op)], left, right)
        case ast.BoolOp(op, [*first, last]):
            return of(_OPERATORS[type(op)], ast.BoolOp(op, first) if first[1:] else first[0], last)
        case ast.IfExp(test, body, otherwise):
            return of("if", body, test, otherwise)
        case ast.Call(ast.Name(id=name), arguments, []):
            if (name := name.lower()) not in _FUNCTIONS:
                raise DataError(f"There is no function {name!r}. {suggest(name, _FUNCTIONS)}")
            if len(arguments) != _FUNCTIONS[name]:
                raise DataError(f"{name} takes {_FUNCTIONS[name]} argument(s).")
            return of(name, *arguments)
    raise ValueError


def _check(node: Expression, within: bool) -> None:
    """`within` is whether it stands for one row, and not for the whole log."""
    labels = sorted(part.kind for part in node.parts) == ["column", "label"]
    if within and node.kind in ("==", "!=") and labels:
        return
    if node.kind == "label":
        raise DataError("Text can only be compared with a column, by == or !=.")
    if node.kind in OF_THE_LOG and within:
        raise DataError(f"{node.kind} cannot stand inside another sum, mean or quantile.")
    if not within and node.kind not in _OF_TOTALS:
        raise DataError(f"{node} is of one row. Put it inside sum(), mean() or quantile().")
    if node.kind in TAILS and not (
        node.parts[1].kind == "number" and 0 < float(node.parts[1].value) < 1
    ):
        raise DataError(f"Give {node.kind} a share between 0 and 1, such as 0.95.")
    if node.kind in OF_THE_LOG and node.parts and not node.parts[0].columns:
        raise DataError(f"{node} reads no column. For the number of decisions, write count().")
    for part in node.parts:
        _check(part, within or node.kind in OF_THE_LOG)
