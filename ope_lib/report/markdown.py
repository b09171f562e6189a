"""The report as Prefect's UI shows it."""

from __future__ import annotations

import re
from typing import Any

from ope_lib.report.terminal import lines
from ope_lib.result import Result


def escape(text: str) -> str:
    return re.sub(r"[^\w .,]|_", lambda match: f"&#{ord(match[0])};", text)


def render_markdown(result: Result) -> str:
    return "\n\n".join(map(escape, lines(result)))


def headline(result: Result) -> str:
    return escape(lines(result)[0])


def table_rows(result: Result) -> list[dict[str, Any]]:
    return [
        {"metric": metric, "candidate": name, "verdict": policy.verdict, "lift": policy.lift.point}
        for metric, outcome in result.metrics.items()
        for name, policy in outcome.policies.items()
    ]
