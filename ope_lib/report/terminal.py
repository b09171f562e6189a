"""The result in a terminal."""

from __future__ import annotations

from rich.console import Console

from ope_lib.result import Result


def lines(result: Result) -> list[str]:
    verdicts = [
        f"{name} on {metric}: {policy.verdict}. {' '.join(policy.reasons)}"
        for metric, outcome in result.metrics.items()
        for name, policy in outcome.policies.items()
    ]
    gate = f"The log {'passed' if result.gate.passed else 'failed'} the gate."
    return [*verdicts, gate, *(check.text for check in result.gate.failures), *result.notes]


def print_result(result: Result, console: Console) -> None:
    for line in lines(result):
        console.print(line, markup=False, highlight=False, soft_wrap=True)
