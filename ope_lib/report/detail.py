"""How much of each candidate's evidence is drawn and unfolded, so that a page stays quick."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ope_lib.next_steps import goals, next_steps
from ope_lib.report.blocks import Block, Exhibit, Group, Text
from ope_lib.result_fields import ResultFields
from ope_lib.words.text import counted, quoted

MOST_DRAWN, MOST_TABULATED = 8, 100  # candidates × metrics
MOST_UNFOLDED = 3  # with more candidates, not even the first is


@dataclass(frozen=True)
class Detail:
    names: list[str]
    metrics: list[str]  # that are broken down
    drawn: list[str]  # the candidates that get charts beside their tables
    remarks: list[Block]

    @classmethod
    def of(cls, result: ResultFields) -> Detail:
        names = list(next_steps(result))
        metrics = goals(result)[: max(1, MOST_TABULATED // len(names))]
        drawn = names[: max(1, MOST_DRAWN // len(metrics))]
        remarks = []
        if drawn != names:
            remarks.append(
                f"Charts are drawn for the first {len(drawn)} of the {len(names)} candidates. The "
                "others have the same tables, and Result.figures draws their charts."
            )
        if metrics != goals(result):
            first = counted(len(metrics), "metric")
            remarks.append(f"Lifts are broken down on the first {first}; result.json has the rest.")
        return cls(names, metrics, drawn, [Text(text, "quiet") for text in remarks])

    def group(self, name: str, blocks: list[Block], anchor: str | None = None) -> Group:
        """One candidate's blocks, under its name."""
        if name not in self.drawn:
            blocks = [replace(b, image=None) if isinstance(b, Exhibit) else b for b in blocks]
        unfolded = name == self.names[0] and len(self.names) <= MOST_UNFOLDED
        return Group(quoted(name), blocks, unfolded, anchor)
