"""What the parsers of DSJSON and Vowpal Wabbit text yield."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from ope_lib.errors import DataError
from ope_lib.log.formats.features import Features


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
