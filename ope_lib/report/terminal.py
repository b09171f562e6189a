"""The result as text: the verdicts, the next steps, and then only what bears on them."""

from __future__ import annotations

import io
from collections import defaultdict

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from ope_lib.next_steps import INSTRUCTIONS, change, goals, next_steps
from ope_lib.redact import redact
from ope_lib.report.findings import (
    ESTIMATED,
    Finding,
    against,
    bad_rows,
    baseline_value,
    caveats,
    confidence,
    finding,
    findings,
    gate_note,
    goals_first,
    interval_note,
    metric_title,
    pick_lines,
    rows_note,
    time_note,
    without_luck,
)
from ope_lib.report.learned import answer, drawn
from ope_lib.report.plan import plan_sentences
from ope_lib.result_fields import ResultFields
from ope_lib.words import formatting
from ope_lib.words.text import counted, label, plain, some

FEW = 6  # candidates, or caveats, that are each spelled out
MOST_IN_FULL = 12  # candidates × metrics, with every figure
NAME_ROOM = 24  # cells that a name keeps before it folds

_STYLES = {
    "better": "bold blue",
    "worse": "bold red",
    "harmed": "bold red",
    "unreliable": "bold yellow",
    "fail": "bold red",
    "warn": "bold yellow",
}


def print_result(result: ResultFields, console: Console) -> None:
    screen = Screen(console)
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
    for check in [*result.gate.failures, *(c for c in result.gate.checks if c.status == "warn")]:
        screen.say(f"{check.status}: {check.name}", _STYLES[check.status], gap=True)
        for line in [check.text, *bad_rows(check)]:
            screen.say(line, indent=2)
    if estimators := {found.policy.estimator for found in findings(result)}:
        screen.say(f"{rows_note(result)} Estimator: {some(sorted(estimators))}.", "dim", gap=True)
        screen.say(interval_note(result), "dim")
    else:
        screen.say(rows_note(result), "dim", gap=True)
    if result.time:
        screen.say(time_note(result))
    for cause, count in result.rows.left_out.items():
        screen.say(f"Rows left out: {count:,} ({cause}).")
    for note in result.notes:
        screen.say(f"Note: {note}")


def as_text(result: ResultFields) -> str:
    """What a pipe gets."""
    text = io.StringIO()
    print_result(result, Console(file=text, force_terminal=False, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().strip().split("\n"))


class Screen:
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

    def table(self, table: Table, names: int | None = None) -> None:
        """Only the column of `names` folds to fit: no figure is cut, and a pipe gets whole rows."""
        unbounded = self.console.options.update_width(10_000)
        table.width = self.console.measure(table, options=unbounded).maximum
        excess = table.width - self.console.width
        if names is not None and self.console.is_terminal and excess > 0:
            column = table.columns[names]
            longest = max(cell_len(str(cell)) for cell in [column.header, *column.cells])
            table.width -= min(excess, longest - cell_len(str(column.header)))
        self.console.print(table, crop=False)


def _estimates(result: ResultFields, screen: Screen) -> None:
    metrics = goals_first(result)
    in_full = len(findings(result, metrics)) <= MOST_IN_FULL
    for place, metric in enumerate(metrics):
        outcome = result.metrics[metric]
        baseline = f"{against(result)} is at {baseline_value(result, metric)}"
        screen.say(
            f"On {metric_title(metric, outcome)}, {baseline}", "bold", gap=in_full and place > 0
        )
        if in_full:
            screen.table(_table(result, metric, screen), names=1)
    if not in_full:
        _by_metrics(result, metrics, screen)
    if result.propensity == "estimated":
        screen.say(ESTIMATED, "yellow", gap=True)
    _next_steps(result, screen, in_full)
    said = caveats(result)
    for place, line in enumerate(said[:FEW]):
        screen.say(line, gap=not place)
    if said[FEW:]:
        screen.say(f"The report has {counted(len(said) - FEW, 'more caveat')}.")


def _next_steps(result: ResultFields, screen: Screen, in_full: bool) -> None:
    """Many candidates are grouped by their kind of step, with the reason of each group's first."""
    steps, sharing = next_steps(result), defaultdict(list)
    few = len(steps) <= FEW
    for name, step in steps.items():
        sharing[(step.action, step.reason) if few else step.kind].append(name)
    for first, *others in sharing.values():
        step, names = steps[first], list(map(label, [first, *others]))
        instruction = INSTRUCTIONS[step.kind]
        who = ", ".join(names) if few or in_full else f"{step.kind} ({len(names)})"
        screen.say(f"{who}: {instruction}", "bold", gap=True)
        alike = few or (in_full and all(steps[name] == step for name in others))
        why = step.reason + step.action.removeprefix(instruction)
        screen.say(why if alike else f"For {names[0]}: {why}", indent=2)
        balance = finding(result, first, goals(result)[0]).balance
        if result.propensity == "estimated" and balance and not others:
            screen.say(balance, indent=2)


def _by_metrics(result: ResultFields, metrics: list[str], screen: Screen) -> None:
    """A row for each candidate, in as many tables as a terminal's width takes."""

    def cell(found: Finding) -> Text:
        found = without_luck(result, found)
        lift = formatting.with_span(found.policy.lift, signed=True)
        size = change(found.policy) if len(metrics) > 1 else lift
        size = size if found.outcome.limit is None else f"at {found.value}"
        words = f"{found.standing} {size}" if found.trusted else found.standing
        return Text(words, _STYLES.get(found.standing, ""))

    steps = next_steps(result)
    columns = [[Text("Next"), *(Text(step.kind) for step in steps.values())]]
    columns += [[screen.text(label(m)), *map(cell, findings(result, [m]))] for m in metrics]
    tables: list[list[list[Text]]] = []
    room = 0
    for column in columns:
        width = 2 + max(each.cell_len for each in column)
        if not tables or (screen.console.is_terminal and width > room):
            tables.append([])
            room = screen.console.width - min(max(map(cell_len, steps)), NAME_ROOM)
        tables[-1].append(column)
        room -= width
    for shown in tables:
        headers, *rows = zip(*shown, strict=True)
        table = grid(
            Column("Candidate", overflow="fold"), *(Column(h, no_wrap=True) for h in headers)
        )
        for name, cells in zip(steps, rows, strict=True):
            table.add_row(screen.text(label(name)), *cells)
        screen.console.line()
        screen.table(table, names=0)


def grid(*columns: Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _table(result: ResultFields, metric: str, screen: Screen) -> Table:
    figures = ("Value", "Lift", f"{confidence(result)} interval", "Relative")
    guardrail = result.metrics[metric].guardrail
    table = grid(
        Column("Guardrail" if guardrail else "Verdict", no_wrap=True),
        Column("Candidate", overflow="fold"),
        *(Column(name, justify="right", no_wrap=True) for name in figures),
    )
    for found in (without_luck(result, each) for each in findings(result, [metric])):
        policy = found.policy
        cells = [
            found.value,
            formatting.point(policy.lift, signed=True),
            formatting.span(policy.lift, signed=True),
            formatting.relative(policy.relative_lift),
        ]
        if not found.trusted:
            cells = [f"({cells[0]})", f"({cells[1]})", "not to be used", ""]
        table.add_row(
            Text(found.standing, _STYLES.get(found.standing, "bold")),
            screen.text(label(found.name)),
            *(Text(cell, "" if found.trusted else "dim") for cell in cells),
        )
    return table
