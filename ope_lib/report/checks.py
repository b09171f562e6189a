"""The checks of the gate and the audit, and the report of a gate that ran alone or failed."""

from __future__ import annotations

from ope_lib.report.blocks import Badge, Block, Card, Group, Section, Table, Text, left_out
from ope_lib.report.findings import gate_note
from ope_lib.result_fields import Check, ResultFields
from ope_lib.words.text import label

MOST_CHECKS = 40

_GRAVEST_FIRST = ("fail", "warn", "pass")


def check_list(checks: list[Check]) -> list[Block]:
    ordered = sorted(checks, key=lambda check: _GRAVEST_FIRST.index(check.status))
    rows = [(Badge(check.status), check.text) for check in ordered[:MOST_CHECKS]]
    return [
        Table(["Check", "Finding"], rows, words=2),
        *left_out(len(checks), MOST_CHECKS, "check"),
    ]


def gate_group(result: ResultFields) -> Group:
    checks = result.gate.checks
    warned = any(check.status == "warn" for check in checks)
    return Group(gate_note(result).removesuffix("."), check_list(checks), open=warned)


def gate_sections(result: ResultFields) -> list[Section]:
    """In place of the estimates, where there are none."""
    failures = result.gate.failures
    others = [check for check in result.gate.checks if check.status != "fail"]
    blocks: list[Block]
    if failures:
        blocks = [Text(gate_note(result), "caution"), *map(_failure, failures[:MOST_CHECKS])]
        blocks += left_out(len(failures), MOST_CHECKS, "failure")
    else:
        alone = Text("The gate ran alone, so no candidate has been judged.")
        step = "Judge the candidates with ope evaluate."
        blocks = [Card(Badge("pass"), gate_note(result).removesuffix("."), [alone], step)]
    listed = [Section("The other checks" if failures else "The checks", check_list(others))]
    return [Section("The data gate", blocks), *(listed if others else [])]


def _failure(check: Check) -> Card:
    facts = {
        "Column": check.column and label(check.column),
        "First example": check.example,
        "Bad rows": check.rows and f"{check.rows:,}",
    }
    known = {name: fact for name, fact in facts.items() if fact}
    table = [Table(list(known), [list(known.values())], words=len(known))] if known else []
    return Card(Badge("fail"), check.name, [Text(check.message), *table], check.remedy)
