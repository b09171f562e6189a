"""Where the lift comes from: segments, periods and actions, and where the log is thin."""

from __future__ import annotations

from ope_lib.report import charts
from ope_lib.report.blocks import Block, Exhibit, Group, Section, Table, Text, folded, left_out
from ope_lib.report.findings import Finding
from ope_lib.result_fields import ActionShift, Interval, ResultFields, Slice
from ope_lib.words import formatting
from ope_lib.words.text import label, quoted, some

MOST_SEGMENT_COLUMNS = 3
MOST_ACTIONS = 10
MOST_THIN_ACTIONS = 5


def origins(result: ResultFields, detailed: list[Finding]) -> Section:
    groups = [
        Group(each.title, blocks, open=each is detailed[0])
        for each in detailed
        if (blocks := [*_slices(each), *_actions(each, result), *_exploration(each)])
    ]
    return Section("Where the lift comes from", groups)


def _slices(found: Finding) -> list[Block]:
    policy = found.policy
    if not found.trusted:
        return [Text("The lift is unreliable, so it is not broken down.", "quiet")]
    overall = charts.Guide(policy.lift.point or 0, "overall lift")
    columns = list(policy.segments)[:MOST_SEGMENT_COLUMNS]
    blocks: list[Block] = [_segments(found, column, overall) for column in columns]
    blocks += left_out(len(policy.segments), MOST_SEGMENT_COLUMNS, "segment column")
    if len(policy.periods) > 1:
        marks = [_mark(each) for each in policy.periods]
        image = charts.series(marks, "Lift, by the period's start", overall, zero=True)
        differing = _differing(policy.periods, "period")
        alt = f"The lift in each of {len(marks)} periods. {differing}"
        blocks.append(Exhibit("Over time", image, alt, _reading(policy.periods), [Text(differing)]))
    return blocks


def _segments(found: Finding, column: str, overall: charts.Guide) -> Exhibit:
    slices = found.policy.segments[column]
    differing = _differing(slices, "segment")
    rows = [
        [
            label(each.label),
            f"{each.rows:,}",
            "too little data" if each.lift.low is None else formatting.with_span(each.lift, True),
        ]
        for each in slices
    ]
    return Exhibit(
        f"By {quoted(column)}",
        charts.forest([_mark(each) for each in slices], f"Lift over {found.against}", overall),
        alt=f"The lift for each value of {quoted(column)}. {differing}",
        reading=_reading(slices),
        beside=[Text(differing), folded(Table(["Segment", "Rows", "Lift"], rows))],
    )


def _mark(part: Slice) -> charts.Mark:
    if part.differs:
        return charts.Mark(part.label, part.lift, "notable", "differs")
    return charts.Mark(part.label, part.lift, "thin" if part.lift.low is None else "usual")


def _reading(slices: list[Slice]) -> str:
    reading = (
        "Points scatter around the dashed line by chance. "
        "The bars hold for all segments and periods at once."
    )
    if any(each.differs for each in slices):
        reading += " A diamond differs by more than chance."
    if any(each.lift.low is None for each in slices):
        reading += " A hollow point has too little data to go by."
    return reading


def _differing(slices: list[Slice], noun: str) -> str:
    if names := [quoted(each.label) for each in slices if each.differs]:
        return f"The lift differs from the overall lift, beyond noise, in {some(names)}."
    if sum(each.lift.low is not None for each in slices) < 2:
        return f"Too few {noun}s have enough data to be compared."
    return f"No {noun} differs from the overall lift beyond noise."


def _actions(found: Finding, result: ResultFields) -> list[Block]:
    used = [each for each in found.policy.actions if each.logged_share or each.candidate_share]
    shifts = used[:MOST_ACTIONS]
    if not shifts:
        return []
    shares = {
        "production": [100 * each.logged_share for each in shifts],
        "candidate": [100 * each.candidate_share for each in shifts],
    }
    headers = ["Action", "Production", "Candidate", "Adds"]
    explained = found.trusted and any(each.contribution is not None for each in shifts)
    width = len(headers) if explained else -1
    remarks = [
        "'Adds' is the action's part of the lift, and has no interval." if explained else "",
        f"This is against production, not {found.against}." if result.baseline else "",
        f"These are the {len(shifts)} largest shifts among {result.action_count:,} actions; "
        f"result.json has {len(found.policy.actions)}."
        if len(used) > len(shifts)
        else "",
    ]
    return [
        Exhibit(
            "By action",
            charts.paired_bars([each.action for each in shifts], shares, "Share of traffic", "%"),
            alt=f"Each action's share of traffic under production and under {quoted(found.name)}.",
            reading="Where the dark bar is the longer, the candidate takes that action more often "
            "than production did.",
            beside=[
                Table(
                    headers[:width], [_shift(each, found.policy.lift)[:width] for each in shifts]
                ),
                *(Text(remark, "quiet") for remark in remarks if remark),
            ],
        )
    ]


def _shift(shift: ActionShift, lift: Interval) -> list[str]:

    return [
        label(shift.action),
        formatting.percent(shift.logged_share),
        formatting.percent(shift.candidate_share),
        formatting.point(Interval(point=shift.contribution), signed=True, like=lift),
    ]


def _exploration(found: Finding) -> list[Block]:
    policy = found.policy
    blocks: list[Block] = []
    if thin := sorted((a for a in policy.actions if a.rows_wanted), key=lambda a: -a.rows_wanted):
        rows = [
            [label(each.action), f"{each.rows:,}", f"{each.rows_wanted:,}"]
            for each in thin[:MOST_THIN_ACTIONS]
        ]
        blocks += [
            Text("The candidate takes these actions far more often than the log tried them."),
            Table(["Action", "Rows logged", "More rows wanted"], rows),
            *left_out(len(thin), MOST_THIN_ACTIONS, "action"),
        ]
    if policy.exploration:
        rows = [
            [
                formatting.percent(each.share),
                formatting.whole(each.ess),
                _narrower(each.width_ratio),
            ]
            for each in policy.exploration
        ]
        today = ["none, as today", formatting.whole(policy.diagnostics.ess), ""]
        blocks += [
            Text(
                "If the logger followed the candidate on some traffic, a log this size would give:"
            ),
            Table(["Traffic", "Effective rows", "Interval, roughly"], [today, *rows]),
        ]
    return (
        [Group("Would more exploration help?", blocks, open=bool(thin) or not found.trusted)]
        if blocks
        else []
    )


def _narrower(ratio: float | None) -> str:
    if ratio is None:
        return formatting.MISSING
    return f"{min(1 - ratio, 0.99):.0%} narrower" if ratio < 0.99 else "no narrower"
