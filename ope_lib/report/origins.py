"""Where the lift comes from: segments, periods and actions, and where the log is thin."""

from __future__ import annotations

from ope_lib.report import charts
from ope_lib.report.blocks import Block, Exhibit, Group, Section, Table, Text, folded, not_shown
from ope_lib.report.detail import Detail
from ope_lib.report.findings import Finding, finding
from ope_lib.result_fields import ActionShift, Interval, ResultFields, Slice
from ope_lib.words import formatting
from ope_lib.words.text import counted, label, quoted, some

MOST_SEGMENT_COLUMNS = 4
MOST_ACTIONS = 10
MOST_THIN_ACTIONS = 5
TOO_HEAVY = 1.1  # a mean weight
HELPS = 1.01  # times the effective rows
MOST_NAMED = 5  # of the slices that differ; their table has all


def origins(result: ResultFields, detail: Detail) -> Section:
    groups = [
        detail.group(name, blocks)
        for name in detail.names
        if (blocks := origins_for(result, name, detail.metrics))
    ]
    return Section("Where the lift comes from", groups)


def origins_for(result: ResultFields, name: str, metrics: list[str]) -> list[Block]:
    found = [finding(result, name, metric) for metric in metrics]
    blocks = [block for each in found for block in _slices(each, result)]
    return [*blocks, *_actions(found[0], result), *_exploration(found[0], result)]


def _slices(found: Finding, result: ResultFields) -> list[Block]:
    policy, metric = found.policy, quoted(found.metric)
    if not found.trusted:
        return [Text(f"The lift in {metric} is unreliable, so it is not broken down.", "quiet")]
    overall = charts.Guide(policy.lift.point or 0, "overall lift")
    blocks: list[Block] = []
    for column, slices in list(policy.segments.items())[:MOST_SEGMENT_COLUMNS]:
        image = charts.forest(list(map(_mark, slices)), f"Lift over {found.against}", overall)
        differing = _differing(slices, "segment", "the overall lift")
        beside = [Text(differing), folded(_table(slices, "Segment", "From overall"))]
        blocks.append(
            Exhibit(f"{metric} by {quoted(column)}", image, differing, _reading(slices), beside)
        )
    blocks += not_shown(len(policy.segments), MOST_SEGMENT_COLUMNS, "segment column")
    return blocks + ([_periods(found, result, overall)] if len(policy.periods) > 1 else [])


def _periods(found: Finding, result: ResultFields, guide: charts.Guide) -> Exhibit:
    periods, time = found.policy.periods, result.time
    length = (time and time.period) or "period"
    differing = _differing(periods, length, f"the usual {length}s")
    said = [differing]
    if time:
        said.append(f"Each period is one {length} in {time.zone}, named by its start.")
        if time.strays:
            said.append(
                f"The nearest includes the {counted(time.strays, 'row')} dated far outside."
            )
    table = _table(periods, length.capitalize(), "From usual")
    apart = [each for each in periods if each.differs]
    beside = [Text(" ".join(said)), shown := folded(table)]
    if apart and shown is not table:
        beside.insert(1, _table(_farthest_first(apart), length.capitalize(), "From usual"))
    if apart and apart[0].gap.point:
        guide = charts.Guide((apart[0].lift.point or 0) - apart[0].gap.point, "usual lift")
    image = charts.series(list(map(_mark, periods)), f"Lift, by {length}", guide, zero=True)
    return Exhibit(f"{quoted(found.metric)} over time", image, differing, _reading(periods), beside)


def _table(slices: list[Slice], heading: str, apart: str) -> Table:
    rows = [
        [
            label(each.label),
            f"{each.rows:,}",
            "too little data" if each.lift.low is None else formatting.with_span(each.lift, True),
            _apart(each) if each.differs else "",
        ]
        for each in slices
    ]
    width = 4 if any(each.differs for each in slices) else 3
    return Table([heading, "Rows", "Lift", apart][:width], [row[:width] for row in rows])


def _apart(part: Slice) -> str:
    if not part.gap.point:  # the first release did not store it
        return "differs"
    size = formatting.point(Interval(point=abs(part.gap.point)), like=part.gap)
    return f"{size} {'higher' if part.gap.point > 0 else 'lower'}"


def _farthest_first(slices: list[Slice]) -> list[Slice]:
    return sorted(slices, key=lambda each: -abs(each.gap.point or 0))


def _mark(part: Slice) -> charts.Mark:
    if part.differs:
        return charts.Mark(part.label, part.lift, "notable", _apart(part).split()[-1])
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


def _differing(slices: list[Slice], noun: str, others: str) -> str:
    if apart := _farthest_first([each for each in slices if each.differs]):
        named = some([f"{quoted(each.label)} ({_apart(each)})" for each in apart], MOST_NAMED)
        return f"The lift differs from {others}, beyond noise, in {named}."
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
    explained = found.trusted and any(each.contribution is not None for each in shifts)
    headers = ["Action", "Production", "Candidate", *(["Adds"] if explained else [])]
    rows = [_shift(each, found.policy.lift)[: len(headers)] for each in shifts]
    remarks = []
    if explained:
        metric = quoted(found.metric)
        remarks.append(f"'Adds' is its part of the lift in {metric}, with no interval.")
    if result.baseline:
        remarks.append(f"This is against production, not {found.against}.")
    if len(used) > len(shifts):
        remarks.append(
            f"These are the {len(shifts)} largest shifts among {result.action_count:,} actions; "
            f"result.json has {len(found.policy.actions)}."
        )
    exhibit = Exhibit(
        "By action",
        charts.paired_bars([each.action for each in shifts], shares, "Share of traffic", "%"),
        alt=f"Each action's share of traffic under production and under {quoted(found.name)}.",
        reading="Where the dark bar is the longer, the candidate takes that action more often "
        "than production did.",
        beside=[Table(headers, rows), *(Text(remark, "quiet") for remark in remarks)],
    )
    return [exhibit]


def _shift(shift: ActionShift, lift: Interval) -> list[str]:
    return [
        label(shift.action),
        formatting.percent(shift.logged_share),
        formatting.percent(shift.candidate_share),
        formatting.point(Interval(point=shift.contribution), signed=True, like=lift),
    ]


def _exploration(found: Finding, result: ResultFields) -> list[Block]:
    """Only where it would: weights that are too large, or estimated, say nothing of a logger."""
    policy, now = found.policy, found.policy.diagnostics.ess or 0
    too_heavy = not found.trusted and (policy.diagnostics.mean_weight or 0) > TOO_HEAVY
    if result.propensity == "estimated" or too_heavy:
        return []
    blocks: list[Block] = []
    if thin := sorted((a for a in policy.actions if a.rows_wanted), key=lambda a: -a.rows_wanted):
        rows = [
            [label(each.action), f"{each.rows:,}", f"{each.rows_wanted:,}"]
            for each in thin[:MOST_THIN_ACTIONS]
        ]
        blocks += [
            Text("The candidate takes these actions far more often than the log tried them."),
            Table(["Action", "Rows logged", "More rows wanted"], rows),
            *not_shown(len(thin), MOST_THIN_ACTIONS, "action"),
        ]
    if helping := [each for each in policy.exploration if (each.ess or 0) > HELPS * now]:
        rows = [
            [formatting.percent(e.share), formatting.whole(e.ess), _narrower(e.width_ratio)]
            for e in helping
        ]
        today = ["none, as today", formatting.whole(now), ""]
        blocks += [
            Text(
                "If the logger followed the candidate on some traffic, a log this size would give:"
            ),
            Table(["Traffic", "Effective rows", "Interval, roughly"], [today, *rows]),
        ]
    unfolded = bool(thin) or not found.trusted
    return [Group("Would more exploration help?", blocks, unfolded)] if blocks else []


def _narrower(ratio: float | None) -> str:
    if ratio is None:
        return formatting.MISSING
    return f"{min(1 - ratio, 0.99):.0%} narrower" if ratio < 0.99 else "no narrower"
