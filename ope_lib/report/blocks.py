"""What a report is made of. All text is plain: each template escapes it in its own way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ope_lib.words.text import counted, label

if TYPE_CHECKING:
    from ope_lib.report.canvas import Chart


@dataclass(frozen=True)
class Badge:
    """A verdict, the status of a check, or what a guardrail says."""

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
class Cell:
    """What a glance should take in, over smaller lines."""

    text: str = ""
    lines: Sequence[str] = ()
    badge: Badge | None = None
    link: str | None = None  # the anchor of a Group


@dataclass(frozen=True)
class Table:
    headers: Sequence[str | Cell]
    rows: Sequence[Sequence[str | Badge | Cell]]
    words: int = 1  # how many columns hold words; those after them hold numbers
    leads: bool = False  # the page's own table, whose rows are stacked where there is no room


@dataclass(frozen=True)
class Exhibit:
    """A chart, a line on how to read it, and the figures behind it."""

    title: str
    image: Chart | None  # without it, only the figures are shown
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
    anchor: str | None = None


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

    @classmethod
    def of(cls, name: str, subject: str, facts: str, sections: Sequence[Section]) -> Document:
        """A study that was given no name is headed by its subject. Empty sections are dropped."""
        sections = [section for section in sections if section.blocks]
        if name == "study":
            return cls(subject, facts, sections)
        return cls(label(name), f"{subject}. {facts}", sections)


def folded(table: Table) -> Block:
    """A long table stays out of the way of its chart until it is asked for."""
    return table if len(table.rows) <= 8 else Group("The figures", [table], open=False)


def not_shown(total: int, shown: int, noun: str) -> list[Block]:
    if total <= shown:
        return []
    return [Text(f"Not shown: {counted(total - shown, f'more {noun}')}. See result.json.", "quiet")]
