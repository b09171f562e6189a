"""A replay, for the terminal and for a page."""

from __future__ import annotations

from ope_lib.online.fields import ReplayFields
from ope_lib.report import charts
from ope_lib.report.blocks import (
    Badge,
    Block,
    Bullets,
    Card,
    Document,
    Exhibit,
    Group,
    Section,
    Table,
    Text,
)
from ope_lib.report.checks import check_list
from ope_lib.report.document import study_code
from ope_lib.words.formatting import number, percent, point, with_span
from ope_lib.words.text import counted, plain, quoted

_HEADERS = ["Steps", "Value", "Lift"]


def headline(replay: ReplayFields) -> str:
    return f"{quoted(replay.learner)} over its first {counted(replay.steps, 'step')}"


def replay_lines(replay: ReplayFields) -> list[str]:
    table = [f"{a:<20}{b:<32}{c}" for a, b, c in [_HEADERS, *_curve(replay)]]
    lines = [f"{headline(replay)}: {replay.verdict}", *_findings(replay), replay.next_step, ""]
    lines += [*table, ""] if replay.curve else []
    return [plain(line) for line in [*lines, *_sampling(replay), *replay.notes]]


def replay_document(replay: ReplayFields) -> Document:
    said = list(map(Text, _findings(replay)))
    verdict: list[Block] = [Card(Badge(replay.verdict), headline(replay), said, replay.next_step)]
    verdict += [Bullets(replay.notes)] if replay.notes else []
    checks = [
        Group(title, check_list(found), any(check.status != "pass" for check in found))
        for title, found in (("The audit", replay.audit), ("The data gate", replay.gate))
    ]
    made = replay.provenance
    versions = Text(", ".join(map(" ".join, made.versions.items())), "quiet")
    sections = [
        Section("The decision", verdict),
        Section("The learning curve", [_exhibit(replay)] if replay.curve else []),
        Section("Why to believe it", [*map(Text, _sampling(replay)), *checks]),
        Section("How to reproduce it", [*study_code(made.study), versions]),
    ]
    subject = f"{quoted(replay.learner)} against production on {quoted(replay.metric)}"
    facts = f"A replay of {counted(replay.rows.used, 'row')}. Run on {made.date}."
    return Document.of(replay.name, subject, facts, sections)


def _findings(replay: ReplayFields) -> list[str]:
    if replay.verdict == "unreliable":
        return replay.reasons
    alone = replay.provenance.study.get("runs") == 1
    of = "in this replay" if alone else "on average over fresh runs"
    earns = (
        f"Its mean {quoted(replay.metric)} is {with_span(replay.value)} {of}, and production's is "
        f"{point(replay.production, like=replay.value)}."
    )
    return [replay.reasons[0], earns, *replay.reasons[1:]]


def _sampling(replay: ReplayFields) -> list[str]:
    kept = (
        f"The replay kept {replay.kept:,} of {counted(replay.rows.used, 'row')}, for "
        f"{counted(replay.runs, 'run')}. Plain rejection would keep about {replay.plain_kept:,}."
    )
    capped = (
        f"Capping cost the learner {percent(replay.capped)} of the rows that it was due. The "
        f"intervals allow for a bias of {number(replay.bias_bound, 2)} from that."
    )
    return [kept, capped if replay.capped else "No row was capped, so that adds no bias."]


def _curve(replay: ReplayFields) -> list[list[str]]:
    return [
        [f"{each.first:,} to {each.last:,}", with_span(each.value), with_span(each.lift, True)]
        for each in replay.curve
    ]


def _exhibit(replay: ReplayFields) -> Exhibit:
    look = "unreliable" if replay.verdict == "unreliable" else "notable"
    marks = [charts.Mark(f"{each.last:,}", each.lift, look) for each in replay.curve]
    mean = charts.Guide(replay.lift.point or 0, "over all steps")
    return Exhibit(
        f"Lift in {quoted(replay.metric)} as it learns",
        charts.series(marks, "The learner's steps", mean, zero=True, joined=True),
        "The lift over production by the learner's steps. The table has the figures.",
        "Each point is the mean since the one before it, with an interval of its own. At 0, the "
        "learner equals production. A step is a row that it was given to learn from.",
        [Table(_HEADERS, _curve(replay))],
    )
