"""Checks as a table, and the data gate's part of a page."""

from __future__ import annotations

from collections.abc import Iterable

from ope_lib.report.blocks import Badge, Block, Card, Group, Section, Table, Text
from ope_lib.report.findings import bad_rows, gate_note
from ope_lib.result_fields import Check, ResultFields

_GRAVEST_FIRST = ("fail", "warn", "pass")


def status_table(found: Iterable[tuple[str, str]]) -> Table:
    ordered = sorted(found, key=lambda check: _GRAVEST_FIRST.index(check[0]))
    return Table(["Check", "Finding"], [(Badge(status), text) for status, text in ordered], words=2)


def check_list(checks: list[Check]) -> list[Block]:
    return [status_table((each.status, " ".join([each.text, *bad_rows(each)])) for each in checks)]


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
        blocks = [Text(gate_note(result), "caution"), *map(_failure, failures)]
    else:
        alone = Text("The gate ran alone, so no candidate has been judged.")
        step = "Judge the candidates with ope evaluate."
        blocks = [Card(Badge("pass"), gate_note(result).removesuffix("."), [alone], step)]
    listed = [Section("The other checks" if failures else "The checks", check_list(others))]
    return [Section("The data gate", blocks), *(listed if others else [])]


def _failure(check: Check) -> Card:
    blocks: list[Block] = [Text(check.message)]
    if check.example and check.more_examples:
        rows = [[example] for example in (check.example, *check.more_examples)]
        whole = len(rows) == check.rows
        blocks.append(Table(["The bad rows" if whole else f"The first {len(rows)} bad rows"], rows))
    return Card(Badge("fail"), check.name, blocks, check.remedy)
