"""What the parsers of DSJSON and Vowpal Wabbit's formats yield, and its features as columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn
from zlib import crc32

import numpy as np
import pyarrow as pa

from ope_lib.errors import DataError
from ope_lib.log.table import fold

Features = dict[str, float | str]

NAMED_COLUMNS = 200
HASHED_COLUMNS = 50


def add_feature(features: Features, name: str, value: float | str) -> None:
    """As in VW, a repeated number adds up, and a second word under one name is a flag."""
    if name not in features:
        features[name] = value
    elif isinstance(value, str):
        add_feature(features, f"{name}={value}", 1.0)
    elif isinstance(before := features[name], str):
        features[name] = value
        add_feature(features, name, before)
    else:
        features[name] = before + value


class FeatureColumns:
    """The first features seen get a column each, and the rest share some by their hash."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.numeric: dict[str, bool] = {}  # by column
        self.hashed = False
        self._taken = {fold(name) for name in reserved}
        self._columns: dict[str, str] = {}
        self._cells: defaultdict[str, dict[int, float | str]] = defaultdict(dict)

    def add(self, row: int, features: Features) -> None:
        for name, value in features.items():
            column = self._columns.get(name) or self._admit(name, value)
            if column and self.numeric[column] != isinstance(value, str):
                self._cells[column][row] = value
            elif column and not isinstance(value, str):
                self._cells[column][row] = repr(value).removesuffix(".0")
            elif column:
                self.add(row, {f"{name}={value}": 1.0})
            elif isinstance(value, str):
                self._hash(row, f"{name}={value}", 1.0)
            else:
                self._hash(row, name, value)

    def take(self, rows: int) -> dict[str, pa.Array]:
        """The columns of the rows added since the last call. An absent number is 0."""
        arrays = {}
        for column, cells in self._cells.items():
            values = np.zeros(rows) if self.numeric[column] else np.full(rows, None)
            values[list(cells)] = list(cells.values())
            arrays[column] = pa.array(values)
        self._cells.clear()
        return arrays

    def _admit(self, name: str, value: float | str) -> str | None:
        if len(self._columns) == NAMED_COLUMNS:
            return None
        column = name.replace("^", ".").strip() or "_"
        while fold(column) in self._taken:
            column = f"_{column}"
        self._taken.add(fold(column))
        self._columns[name] = column
        self.numeric[column] = not isinstance(value, str)
        return column

    def _hash(self, row: int, name: str, value: float) -> None:
        column = f"|hashed_{crc32(name.encode()) % HASHED_COLUMNS}"
        self.hashed = self.numeric[column] = True
        cells = self._cells[column]
        cells[row] = float(cells.get(row, 0.0)) + value


@dataclass(frozen=True)
class Action:
    id: str | None
    features: Features
    labels: dict[str, str] = field(default_factory=dict, compare=False)  # kept by the Catalogue


@dataclass(frozen=True)
class Slot:
    position: int  # from 1
    open: Sequence[int]  # the places, among the event's actions, from which it was filled


@dataclass(slots=True)
class Decision:
    line: int
    actions: Sequence[Action]  # in the file's order
    chosen: int  # a place in `actions`
    propensity: float | None
    reward: float | None
    context: Features
    lists_actions: bool = True  # False if `actions` holds only the chosen one
    id: str | None = None
    time: str | None = None
    weight: float | None = None
    original_reward: float | None = None
    slot: Slot | None = None  # of a slate, whose decisions share their id
    comment: int | None = None  # the line of one among its actions


@dataclass(frozen=True)
class Ignored:
    """An example that is no decision, though VW would predict for it."""

    kind: str | None = None  # None if it has been counted


class Malformed(Exception):
    """Says what is wrong with a line. The parser's loop knows where it is."""


class Overlooked(Malformed):
    """A fault in a DSJSON event that VW lets pass, so that it predicts for the event."""


def refuse(kind: str, where: str) -> NoReturn:
    what = {
        "ccb": "a conditional contextual bandit (CCB) event",
        "slates": "a slate event",
        "ca": "a continuous action",
    }[kind]
    remedy = "a table, and pass --continuous" if kind == "ca" else "DSJSON, or as a row per slot"
    raise DataError(f"{where} holds {what}, which is not read in this form. Export it as {remedy}.")
