"""A plan for the next log, for the terminal and for a page."""

from __future__ import annotations

from ope_lib.report.blocks import Block, Bullets, Document, Group, Section, Table, Text
from ope_lib.result_fields import LogSize, PlanFields
from ope_lib.words.formatting import MISSING, number, percent, whole
from ope_lib.words.text import plain, quoted


def plan_document(plan: PlanFields) -> Document:
    return Document.of(
        plan.name, f"A plan for the next log, on {quoted(plan.metric)}", "", [plan_section(plan)]
    )


def plan_section(plan: PlanFields) -> Section:
    blocks: list[Block] = [Text(sentence) for sentence in plan_sentences(plan)]
    if rows := _rows(plan):
        blocks.append(Group("What more exploring would give", [Table(_HEADERS, rows)]))
    notes = [Group("Notes on the plan", [Bullets(plan.notes)])] if plan.notes else []
    return Section("The next log", [*blocks, *notes])


def plan_lines(plan: PlanFields) -> list[str]:
    rows = _rows(plan)
    table = [
        f"{first:<18}{''.join(f'{c:>14}' for c in rest)}" for first, *rest in [_HEADERS, *rows]
    ]
    lines = [*plan_sentences(plan), *(["", *table, ""] if rows else []), *plan.notes]
    return list(map(plain, lines))


def plan_sentences(plan: PlanFields) -> list[str]:
    relative = f" ({percent(plan.lift / abs(plan.value))})" if plan.value else ""
    said = [
        f"To detect a lift of {number(plan.lift)}{relative} in {quoted(plan.metric)} with "
        f"{100 * plan.power:.4g}% power, log {_size(plan)} in all"
    ]
    ends = " to ".join(number(end, 2) for end in plan.rows_range or ())
    said[0] += f" as in the pilot, whose own noise allows {ends}." if ends else "."
    if best := plan.recommended:
        shares = sorted(best.shares.items(), key=lambda each: -each[1])
        parts = ", ".join(f"{quoted(name)} {100 * share:.4g}%" for name, share in shares)
        said.append(
            f"For a cost of at most {_cost(plan, plan.allowed_cost)}, the best mix of production "
            f"and the candidates ({parts}) needs {_size(best)}."
        )
    if even := plan.epsilon_greedy:
        said.append(f"Epsilon-greedy within the same cost needs {_size(even)}.")
    return [
        *said,
        f"An A/B test of one candidate then needs {_size(plan.ab_test)}, half in each arm.",
    ]


_HEADERS = ["Exploring", "Share", "Rows", "Days", "Likely cost", "At most"]


def _rows(plan: PlanFields) -> list[list[str]]:
    kinds = {"any action": plan.uniform, "the candidates": plan.targeted}
    return [
        [
            *(kind, percent(each.share), whole(each.rows), number(each.days, 3)),
            *(_cost(plan, each.cost), _cost(plan, each.most)),
        ]
        for kind, options in kinds.items()
        for each in options
    ]


def _size(size: LogSize) -> str:
    more = [f"{whole(size.units)} units"] if size.units else []
    more += [f"{number(size.days, 3)} days"] if size.days else []
    return f"{whole(size.rows)} rows" + (f" ({', '.join(more)})" if more else "")


def _cost(plan: PlanFields, cost: float | None) -> str:
    if cost is None:
        return MISSING
    return percent(round(cost / abs(plan.value), 9)) if plan.value else number(cost, 2)
