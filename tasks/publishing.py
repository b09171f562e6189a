"""Put a result where people will find it: on disk, and in Prefect's UI."""

from __future__ import annotations

import re

from ope_lib.report.markdown import headline, render_markdown, table_rows
from prefect.artifacts import create_markdown_artifact, create_table_artifact

from ope_lib.result import Result
from ope_lib.tasks.stages import step


@step
def save(result: Result, out: str | None) -> None:
    if out:
        result.save(out)


@step
def publish(result: Result) -> None:
    key = re.sub("[^a-z0-9]+", "-", result.name.lower()).strip("-")[:200] or "study"
    create_markdown_artifact(render_markdown(result), f"{key}-report", headline(result))
    create_table_artifact(table_rows(result), f"{key}-table", headline(result))
