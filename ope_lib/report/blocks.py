"""What a report is made of. All text is plain: each template escapes it in its own way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ope_lib.words.text import counted


@dataclass(frozen=True)
class Badge:
    """A verdict, or the status of a check."""

    word: str


@dataclass(frozen=True)
class Text:
    text: str
    tone: str = "normal"  # or "quiet", or "caution"


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str | Badge]]
    words: int = 1  # how many columns hold words; those after them hold numbers


@dataclass(frozen=True)
class Exhibit:
    """A chart, a line on how to read it, and the figures behind it."""

    title: str
    image: str  # a data: address
    alt: str
    reading: str
    beside: Sequence[Block] = ()


@dataclass(frozen=True)
class Card:
    badge: Badge
    title: str
    blocks: Sequence[Block]
    action: str | None = None  # what to do next


@dataclass(frozen=True)
class Group:
    """Blocks under a heading, which a reader can fold away."""

    title: str
    blocks: Sequence[Block]
    open: bool = True


Block = Text | Bullets | Code | Table | Exhibit | Card | Group


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: Sequence[Section]


def folded(table: Table) -> Block:
    """A long table stays out of the way of its chart until it is asked for."""
    return table if len(table.rows) <= 8 else Group("The figures", [table], open=False)


def left_out(total: int, shown: int, noun: str) -> list[Block]:
    if total <= shown:
        return []
    return [Text(f"Not shown: {counted(total - shown, f'more {noun}')}. See result.json.", "quiet")]
