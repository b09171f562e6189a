"""A Trend as a page for Prefect's UI, and in a terminal."""

from __future__ import annotations

from itertools import groupby

from rich.console import Console
from rich.table import Column

from ope_lib.history.trend import Series, Trend
from ope_lib.history.wording import without_flags
from ope_lib.report.blocks import (
    Badge,
    Block,
    Bullets,
    Card,
    Document,
    Exhibit,
    Section,
    Table,
    Text,
)
from ope_lib.report.pages import render_markdown
from ope_lib.report.terminal import Screen, grid
from ope_lib.words import formatting
from ope_lib.words.text import counted, label

MOST_SHOWN = 60  # windows; `ope history --json` has them all
MOST_CHARTS = 8

_METHODS = {
    "exact": "The interval is an exact confidence sequence, by importance weighting: it holds "
    "however often you look.",
    "asymptotic": "The interval is an asymptotic confidence sequence: it holds however often you "
    "look, to the extent that the windows are large.",
    "latest": "Each run evaluates the whole log, so nothing accumulates. This is the latest run's "
    "verdict, and its interval holds for one look only.",
}
_HEADERS = ("Window", "Alone", "Rows", "Lift", "Lift so far")
_NOTHING = "There is no result yet for the study's present candidates."


def sentence(series: Series) -> str:
    windows = counted(len(series.points), "window")
    basis = "on the whole log" if series.method == "latest" else f"over {windows}"
    said = f"{_title(series)}: {series.verdict} {basis}"
    if series.verdict == "unreliable":
        return f"{said}."
    said += f", lift {formatting.with_span(series.lift, signed=True)}"
    if series.guardrail:
        return f"{said}. As a guardrail: {series.standing}."
    return f"{said}, held back." if series.standing == "held back" else f"{said}."


def step_lines(trend: Trend) -> dict[str, str]:
    return {
        name: f"{label(name)}: {step.action} {step.reason}"
        for name, step in trend.next_steps.items()
    }


def summary(trend: Trend) -> list[str]:
    """The most promising candidates, each on all its metrics."""
    steps, lines = step_lines(trend), []
    most = max(1, MOST_CHARTS // max(1, len({each.metric for each in trend.series})))
    for name in list(steps)[:most]:
        lines += [steps[name], *(sentence(each) for each in trend.series if each.candidate == name)]
    lines += [f"And {counted(len(steps) - most, 'more candidate')}."] if len(steps) > most else []
    lines = lines or [_NOTHING]
    if trend.runs:
        last = trend.runs[-1]
        ended = {"failed": "failed the gate", "empty": "is empty"}.get(last.status, "was evaluated")
        lines.append(f"The latest, {last.label}, {ended}.")
    return lines


def trend_markdown(trend: Trend) -> str:
    verdicts: list[Block] = [Bullets(list(step_lines(trend).values()))]
    for each in trend.series:
        word = each.standing if each.guardrail else each.verdict
        verdicts.append(Card(Badge(word), _title(each), [Bullets(each.reasons)]))
    verdicts += [Text(text, "quiet") for text in _footnotes(trend)]
    sections = [Section("Verdicts", verdicts)]
    sections += [Section(_title(each), _exhibits(each)) for each in trend.series[:MOST_CHARTS]]
    if remarks := _remarks(trend):
        sections.append(Section("The gate", [Bullets(remarks)]))
    return render_markdown(Document(trend.name, "History", sections), without_flags)


def print_trend(trend: Trend, console: Console) -> None:
    screen = Screen(console)
    for line in step_lines(trend).values():
        screen.say(without_flags(line), "bold")
    if trend.next_steps:
        console.line()
    for each in trend.series:
        screen.say(sentence(each), "bold")
        for reason in each.reasons:
            screen.say(without_flags(reason))
        table = grid(*(Column(header, no_wrap=True) for header in _HEADERS))
        for row in _rows(each):
            table.add_row(*map(screen.text, row))
        screen.table(table)
        console.line()
    for text in [*_remarks(trend), *_footnotes(trend)]:
        screen.say(without_flags(text))


def _exhibits(series: Series) -> list[Block]:
    from ope_lib.report import charts

    points = series.points[-MOST_SHOWN:]
    blocks: list[Block] = []
    if series.lift.point is not None:
        guide = charts.Guide(series.lift.point, "lift so far")
        marks = [charts.Mark(point.label[:16], point.lift, point.verdict) for point in points]
        image = charts.series(marks, "Lift, by window", guide, zero=True)
        reading = "Each window alone. Among many, some clear zero by chance."
        blocks.append(Exhibit("Lift by window", image, "The lift in each window", reading))
        if series.method != "latest":
            marks = [charts.Mark(point.label[:16], point.so_far) for point in points]
            image = charts.series(marks, "Lift, by window", guide, zero=True)
            reading = "All windows up to each one. The last interval decides the verdict."
            blocks.append(Exhibit("Lift so far", image, "The confidence sequence", reading))
    return [*blocks, Table(_HEADERS, _rows(series)[::-1], words=2)]


def _rows(series: Series) -> list[list[str]]:
    return [
        [
            point.label,
            point.verdict,
            formatting.whole(point.rows),
            formatting.with_span(point.lift, signed=True),
            formatting.with_span(point.so_far, signed=True),
        ]
        for point in series.points[-MOST_SHOWN:]
    ]


def _remarks(trend: Trend) -> list[str]:
    """Failures come first, so that no number of empty windows or warnings hides them."""
    failures, others = list[str](), list[str]()
    for empty, group in groupby(trend.runs, lambda run: run.status == "empty"):
        first, *rest = runs = list(group)
        if empty and rest:
            others.append(f"From {first.label} to {rest[-1].label}: {len(runs)} empty windows.")
        elif empty:
            others.append(f"{first.label}: the window is empty.")
        else:
            for run in runs:
                lines = [f"{run.label}, {c.status}: {c.name}. {c.message}" for c in run.findings]
                (failures if run.status == "failed" else others).extend(lines)
    remarks = failures[-MOST_SHOWN:] + others[-MOST_SHOWN:]
    remarks += [f"Not yet sent, and to be tried again: {subject}." for subject in trend.unsent]
    return remarks + [f"{run.label}: passed, but not evaluated as yet." for run in trend.waiting]


def _footnotes(trend: Trend) -> list[str]:
    return list(dict.fromkeys(_METHODS[each.method] for each in trend.series)) or [_NOTHING]


def _title(series: Series) -> str:
    return f"{label(series.candidate)} on {label(series.metric)}"
