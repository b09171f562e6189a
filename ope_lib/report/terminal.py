"""The result in a terminal: the verdicts, then only what bears on them."""

from __future__ import annotations

from collections import defaultdict

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from ope_lib.redact import redact
from ope_lib.report.findings import (
    ESTIMATED,
    Finding,
    against,
    confidence,
    findings,
    flagged,
    gate_note,
    goals,
    guardrails,
    interval_note,
    left_out,
    metric_title,
    pick_lines,
    rows_note,
)
from ope_lib.report.learned import answer, drawn
from ope_lib.report.plan import plan_sentences
from ope_lib.result_fields import ResultFields
from ope_lib.words import formatting
from ope_lib.words.text import label, plain, some

_STYLES = {
    "better": "bold blue",
    "worse": "bold red",
    "inconclusive": "bold",
    "unreliable": "bold yellow",
    "fail": "bold red",
    "warn": "bold yellow",
}


def print_result(result: ResultFields, console: Console) -> None:
    screen = _Screen(console)
    if result.learning:
        for line in answer(result):
            screen.say(line, "bold")
        for line in [*drawn(result.learning), *result.learning.shortcuts]:
            screen.say(line, indent=2)
        console.line()
    if result.metrics:
        _estimates(result, screen)
    else:
        screen.say(gate_note(result), "bold")
    for place, line in enumerate(pick_lines(result)):
        screen.say(line, "" if place else "bold", gap=not place)
    for place, line in enumerate(plan_sentences(result.plan) if result.plan else []):
        screen.say(line, gap=not place)
    for check in flagged(result):
        screen.say(f"{check.status}: {check.name}", _STYLES[check.status], gap=True)
        screen.say(check.text, indent=2)
    if estimators := {found.policy.estimator for found in findings(result)}:
        screen.say(f"{rows_note(result)} Estimator: {some(sorted(estimators))}.", "dim", gap=True)
        screen.say(interval_note(result), "dim")
    else:
        screen.say(rows_note(result), "dim", gap=True)
    for line in left_out(result):
        screen.say(line)
    for note in result.notes:
        screen.say(f"Note: {note}")


class _Screen:
    """Writes text as text, and wraps it only for a person: scripts search whole lines."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def text(self, words: str, style: str = "") -> Text:
        encoding = self.console.encoding
        return Text(
            plain(redact(words)).encode(encoding, "backslashreplace").decode(encoding), style
        )

    def say(self, words: str, style: str = "", indent: int = 0, gap: bool = False) -> None:
        if gap:
            self.console.line()
        if self.console.is_terminal:
            self.console.print(Padding.indent(self.text(words, style), indent))
        else:
            self.console.print(self.text(" " * indent + words, style), soft_wrap=True)

    def table(self, table: Table) -> None:
        """Only names fold to fit: a figure is never cut, and a pipe gets whole rows."""
        unbounded = self.console.options.update_width(10_000)
        table.width = self.console.measure(table, options=unbounded).maximum
        if self.console.is_terminal and (excess := table.width - self.console.width) > 0:
            names = table.columns[1]
            longest = max(cell_len(str(cell)) for cell in [names.header, *names.cells])
            table.width -= min(excess, longest - cell_len(str(names.header)))
        self.console.print(table, crop=False)


def _estimates(result: ResultFields, screen: _Screen) -> None:
    for place, metric in enumerate([*goals(result), *guardrails(result)]):
        outcome = result.metrics[metric]
        baseline = f"{against(result)} is at {formatting.point(outcome.baseline)}"
        screen.say(f"On {metric_title(metric, outcome)}, {baseline}", "bold", gap=place > 0)
        screen.table(_table(result, metric, screen))
    if result.propensity == "estimated":
        screen.say(ESTIMATED, "yellow", gap=True)
    # Candidates that share a broken log share its reasons, which are said once.
    sharing: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for found in findings(result):
        balance = [found.balance] if result.propensity == "estimated" and found.balance else []
        step = f"Next: {found.next_step}"
        sharing[found.policy.verdict, *found.reasons, *balance, step].append(found)
    for (verdict, *lines), group in sharing.items():
        screen.say(
            f"{_named(group, len(goals(result)) > 1)}: {verdict}", _STYLES[verdict], gap=True
        )
        for line in lines:
            screen.say(line, indent=2)


def _table(result: ResultFields, metric: str, screen: _Screen) -> Table:
    figures = ("Value", "Lift", f"{confidence(result)} interval", "Relative")
    table = Table(
        Column("Verdict", no_wrap=True),
        Column("Candidate", overflow="fold"),
        *(Column(name, justify="right", no_wrap=True) for name in figures),
        box=None,
        pad_edge=False,
        header_style="dim",
    )
    for found in findings(result, [metric]):
        policy = found.policy
        cells = [
            found.value,
            formatting.point(policy.lift, signed=True),
            formatting.span(policy.lift, signed=True),
            formatting.percent(policy.relative_lift.point, signed=True),
        ]
        if not found.trusted:
            cells = [f"({cells[0]})", f"({cells[1]})", "not to be used", ""]
        table.add_row(
            Text(policy.verdict, _STYLES[policy.verdict]),
            screen.text(label(found.name)),
            *(Text(cell, "" if found.trusted else "dim") for cell in cells),
        )
    return table


def _named(group: list[Finding], with_metric: bool) -> str:
    return some([found.title if with_metric else label(found.name) for found in group])
