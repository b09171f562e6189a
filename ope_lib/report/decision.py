"""The sections that a decision rests on: the verdicts, and the candidates side by side."""

from __future__ import annotations

from itertools import combinations

from ope_lib.report import charts
from ope_lib.report.blocks import (
    Badge,
    Block,
    Bullets,
    Card,
    Exhibit,
    Group,
    Section,
    Table,
    Text,
    folded,
    left_out,
)
from ope_lib.report.findings import (
    ESTIMATED,
    Finding,
    against,
    finding,
    findings,
    goals,
    guardrails,
    interval_note,
    metric_title,
    tally,
    terms,
)
from ope_lib.result_fields import ResultFields
from ope_lib.words import formatting
from ope_lib.words.text import label, quoted

OPEN_CARDS, MOST_CARDS = 6, 60
MOST_CANDIDATES = 25
MOST_GOALS = MOST_GUARDRAILS = 4
MOST_PAIRS = 10
MOST_NOTES = 20
ROUNDING_ERROR = 1e-12  # of a value


def decision(result: ResultFields) -> Section:
    found = findings(result)
    cards = [_card(result, each) for each in found[:MOST_CARDS]]
    blocks: list[Block] = [Text(ESTIMATED, "caution")] if result.propensity == "estimated" else []
    blocks += cards[:OPEN_CARDS]
    if rest := found[OPEN_CARDS:]:
        others = [*cards[OPEN_CARDS:], *left_out(len(found), MOST_CARDS, "verdict")]
        blocks.append(Group(f"The rest: {tally(rest)}", others, open=False))
    return Section("The decision", [*blocks, Text(interval_note(result), "quiet"), *notes(result)])


def notes(result: ResultFields) -> list[Block]:
    if not result.notes:
        return []
    shown = [Bullets(result.notes[:MOST_NOTES]), *left_out(len(result.notes), MOST_NOTES, "note")]
    return [Group("Notes on the data", shown)]


def comparison(result: ResultFields) -> Section:
    metrics = [*goals(result)[:MOST_GOALS], *guardrails(result)[:MOST_GUARDRAILS]]
    blocks: list[Block] = []
    for metric in metrics:
        found = findings(result, [metric])
        blocks += [_forest(found), *([] if found[0].outcome.guardrail else _head_to_head(found))]
    blocks += left_out(len(result.metrics), len(metrics), "metric")
    return Section(f"Against {against(result)}", blocks)


def _card(result: ResultFields, found: Finding) -> Card:
    blocks: list[Block]
    reasons = [Bullets(found.reasons)] if found.reasons else []
    if found.trusted:
        guarded = [finding(result, found.name, metric) for metric in guardrails(result)]
        watched = [Text(_guardrail(each), "quiet") for each in guarded[:MOST_GUARDRAILS]]
        blocks = [Text(_change(found)), *reasons, *watched]
    else:
        lift = formatting.with_span(found.policy.lift, signed=True)
        blocks = [*reasons, Text(f"For the record only, the lift came out as {lift}.", "quiet")]
    return Card(Badge(found.policy.verdict), found.claim, blocks, found.next_step)


def _change(found: Finding) -> str:
    policy, relative = found.policy, found.policy.relative_lift
    sentence = (
        f"The estimated lift is {formatting.point(policy.lift, signed=True)}, "
        f"with an interval of {formatting.span(policy.lift, signed=True)}."
    )
    if relative.point is not None:
        ends = [formatting.percent(end, signed=True) for end in (relative.low, relative.high)]
        within = "" if formatting.MISSING in ends else f" ({' to '.join(ends)})"
        sentence += f" That is {formatting.percent(relative.point, signed=True)}{within}"
        sentence += (
            f", from {formatting.point(found.outcome.baseline, like=policy.lift)} to {found.value}."
        )
    asked = "; ".join(terms(found.outcome))
    return sentence + (f" ({asked[0].upper()}{asked[1:]}.)" if asked else "")


def _guardrail(found: Finding) -> str:
    lift = formatting.with_span(found.policy.lift, signed=True)
    change = f"changes by {lift}" if found.trusted else "cannot be judged"
    return f"{metric_title(found.metric, found.outcome)} {change}."


def _forest(everyone: list[Finding]) -> Exhibit:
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
    marks = [
        charts.Mark(each.name, each.policy.lift, each.policy.verdict, each.policy.verdict)
        for each in found
    ]
    side = "left" if outcome.lower_is_better else "nearer 0" if outcome.either_way else "right"
    like = first.policy.lift if first.trusted else None
    baseline = [first.against, formatting.point(outcome.baseline, like=like), "", ""]
    doubt = "" if all(each.trusted for each in found) else " Ignore a dotted bar: it is unreliable."
    return Exhibit(
        f"Lift in {metric_title(first.metric, outcome)}",
        charts.forest(marks, f"Lift ({side} is better)", guide),
        alt=f"Each candidate's lift with its interval: {tally(found)}.",
        reading=f"The line at 0 is {first.against}. A bar is the range in which the true lift "
        f"plausibly lies: one that crosses the line could be a gain or a loss.{doubt}",
        beside=[
            folded(
                Table(["Policy", "Value", "Lift", "Relative"], [baseline, *map(_figures, found)])
            ),
            *left_out(len(everyone), MOST_CANDIDATES, "candidate"),
        ],
    )


def _figures(found: Finding) -> list[str]:
    if not found.trusted:
        return [label(found.name), "", "unreliable", ""]
    return [
        label(found.name),
        found.value,
        formatting.with_span(found.policy.lift, signed=True),
        formatting.percent(found.policy.relative_lift.point, signed=True),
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
        *left_out(len(pairs), MOST_PAIRS, "pair"),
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
