"""The sections that a decision rests on: the candidates by metrics, and side by side."""

from __future__ import annotations

from itertools import combinations

from ope_lib.next_steps import INSTRUCTIONS, change, next_steps, objection
from ope_lib.report import charts
from ope_lib.report.blocks import (
    Badge,
    Block,
    Bullets,
    Cell,
    Exhibit,
    Group,
    Section,
    Table,
    Text,
    folded,
    not_shown,
)
from ope_lib.report.findings import (
    ESTIMATED,
    Finding,
    against,
    anchor,
    baseline_value,
    caveats,
    finding,
    findings,
    goals_first,
    interval_note,
    metric_title,
    pick_lines,
    tally,
    terms,
    without_luck,
)
from ope_lib.result_fields import NextStep, ResultFields
from ope_lib.words import formatting
from ope_lib.words.text import label, quoted

MOST_CANDIDATES = 40  # in one chart
MOST_CHARTS = 8
MOST_PAIRS = 10
OPEN_LINES, OPEN_CANDIDATES = 6, 12
ROUNDING_ERROR = 1e-12  # of a value

_PICKED = "selected, and shown without its luck"


def decision(result: ResultFields) -> Section:
    metrics = goals_first(result)
    rows = [
        [
            Cell(label(name), [_PICKED] * (name == result.selected), link=anchor(result, name)),
            *(_standing(result, finding(result, name, metric)) for metric in metrics),
            _next_step(step),
        ]
        for name, step in next_steps(result).items()
    ]
    headers: list[str | Cell] = ["Candidate", *(_heading(result, m) for m in metrics), "Next step"]
    blocks: list[Block] = [Text(ESTIMATED, "caution")] if result.propensity == "estimated" else []
    blocks += map(Text, pick_lines(result)[:1])
    blocks.append(Table(headers, rows, words=len(headers), leads=True))
    reading = f"Each cell has the lift over {against(result)}, with its interval below."
    blocks.append(Text(f"{reading} {interval_note(result)}", "quiet"))
    return Section("The decision", [*blocks, *_listed("Caveats", caveats(result)), *notes(result)])


def notes(result: ResultFields) -> list[Block]:
    return _listed("Notes on the data", result.notes)


def comparison(result: ResultFields) -> Section:
    metrics = goals_first(result)
    blocks: list[Block] = []
    for metric in metrics[:MOST_CHARTS]:
        found = findings(result, [metric])
        shown = [forest(found), *([] if found[0].outcome.guardrail else _head_to_head(found))]
        blocks += shown if len(found) <= OPEN_CANDIDATES else [Group(quoted(metric), shown, False)]
    blocks += not_shown(len(metrics), MOST_CHARTS, "metric")
    return Section(f"Against {against(result)}", blocks)


def _listed(title: str, lines: list[str]) -> list[Block]:
    few = len(lines) <= OPEN_LINES
    title += "" if few else f" ({len(lines)})"
    return [Group(title, [Bullets(lines)], few)] if lines else []


def _heading(result: ResultFields, metric: str) -> Cell:
    outcome = result.metrics[metric]
    baseline = f"{against(result)}: {baseline_value(result, metric)}"
    baseline += " per episode" if result.provenance.study.get("episode") else ""
    return Cell(label(metric), [*filter(None, ["; ".join(terms(outcome))]), baseline])


def _standing(result: ResultFields, found: Finding) -> Cell:
    policy = (found := without_luck(result, found)).policy
    if not found.trusted:
        return Cell(badge=Badge(found.standing))
    lift = formatting.point(policy.lift, signed=True)
    lift += "" if policy.relative_lift.low is None else f" ({change(policy)})"
    lines = [formatting.span(policy.lift, signed=True)]
    if found.outcome.limit is not None:
        lines.append(f"value {formatting.with_span(policy.value)}")
    if found.standing != "held back":
        return Cell(lift, lines, Badge(found.standing))
    objecting = [quoted(m) for m in result.metrics if objection(result, found.name, m)]
    lines.append(f"held back by {', '.join(objecting) or 'its budget'}")
    return Cell(lift, lines, Badge(policy.verdict))


def _next_step(step: NextStep) -> Cell:
    remedy = step.action.removeprefix(instruction := INSTRUCTIONS[step.kind])
    return Cell(instruction, [step.reason + remedy])


def forest(everyone: list[Finding]) -> Exhibit:
    found = everyone[:MOST_CANDIDATES]
    first, outcome = found[0], found[0].outcome
    sign = -1 if outcome.lower_is_better else 1
    guide = None
    if outcome.margin and outcome.either_way:
        way = -1 if (first.policy.lift.point or 0) < 0 else 1
        guide = charts.Guide(way * outcome.margin, "the most it may move")
    elif outcome.margin and outcome.guardrail:
        guide = charts.Guide(-sign * outcome.margin, "the most it may worsen")
    elif outcome.margin:
        guide = charts.Guide(sign * outcome.margin, "smallest worthwhile gain")
    marks = [charts.Mark(each.name, each.policy.lift, _look(each), each.standing) for each in found]
    side = "left" if outcome.lower_is_better else "nearer 0" if outcome.either_way else "right"
    like = first.policy.lift if first.trusted else None
    baseline = [first.against, formatting.point(outcome.baseline, like=like), "", ""]
    table = Table(["Policy", "Value", "Lift", "Relative"], [baseline, *map(_figures, everyone)])
    doubt = "" if all(each.trusted for each in found) else " Ignore a dotted bar: it is unreliable."
    if any(each.standing == "held back" for each in found):
        doubt += " A gain is held back where a guardrail or a budget objects to the candidate."
    part = f": the first {len(found)} candidates" if len(found) < len(everyone) else ""
    return Exhibit(
        f"Lift in {metric_title(first.metric, outcome)}{part}",
        charts.forest(marks, f"Lift ({side} is better)", guide),
        alt=f"Each candidate's lift with its interval: {tally(found)}.",
        reading=f"The line at 0 is {first.against}. A bar is the range in which the true lift "
        f"plausibly lies: one that crosses the line could be a gain or a loss.{doubt}",
        beside=[folded(table)],
    )


def _look(found: Finding) -> str:
    """A guardrail is coloured only where it is sure of harm."""
    if found.trusted and found.outcome.guardrail:
        return "worse" if found.standing == "harmed" else "inconclusive"
    return found.policy.verdict


def _figures(found: Finding) -> list[str]:
    if not found.trusted:
        return [label(found.name), "", "unreliable", ""]
    return [
        label(found.name),
        found.value,
        formatting.with_span(found.policy.lift, signed=True),
        formatting.relative(found.policy.relative_lift),
    ]


def _head_to_head(found: list[Finding]) -> list[Block]:
    pairs = list(combinations([each for each in found if each.trusted], 2))
    if not pairs:
        return []
    rows = [_pair(*pair) for pair in pairs[:MOST_PAIRS]]
    blocks = [
        Table(["Pair", "Ahead", "Difference"], rows, words=2),
        Text(
            "The difference is the first less the second. Intervals hold for all pairs at once.",
            "quiet",
        ),
        *not_shown(len(pairs), MOST_PAIRS, "pair"),
    ]
    title = f"Candidate against candidate on {quoted(found[0].metric)}"
    return [Group(title, blocks, open=len(pairs) <= 3)]


def _pair(first: Finding, second: Finding) -> list[str]:
    gap, pair = first.policy.versus[second.name], f"{label(first.name)} vs {label(second.name)}"
    low, high = gap.low or 0, gap.high or 0
    if max(-low, high, abs(gap.point or 0)) <= ROUNDING_ERROR * abs(first.policy.value.point or 0):
        return [pair, "the same", "0"]
    ahead = "too close to call"
    if low > 0 or high < 0:
        ahead = label(first.name if (low > 0) != first.outcome.lower_is_better else second.name)
    return [pair, ahead, formatting.with_span(gap, signed=True)]
