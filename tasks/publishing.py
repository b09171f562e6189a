"""Put a result where people will find it: on disk, and in Prefect's UI."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from prefect import get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact, create_table_artifact

from ope_lib.report.markdown import headline, render_markdown, table_rows
from ope_lib.result import Result
from ope_lib.tasks.steps import own_folder, step


def artifact_key(study: str, *kind: str) -> str:
    """A name that is no key as it stands, or that ends like a kind, gains a hash of itself."""
    slug = re.sub("[^a-z0-9]+", "-", study.lower()).strip("-")[:200]
    plain = slug == study and not slug.endswith(("-gate", "-trial", "-learned"))
    mark = "" if plain else hashlib.sha256(study.encode()).hexdigest()[:8]
    return "-".join(filter(None, [slug, mark, *kind]))


@step("save")
def save(result: Result, out: str | Path) -> None:
    result.save(out)


@step("publish")
def publish(result: Result, saved: str | Path | None, label: str = "") -> None:
    """`saved` is the folder that holds the result already; `label` sets its artifacts apart."""
    result = result.stored()
    try:
        name, summary = result.name, headline(result)
        create_table_artifact(table_rows(result), artifact_key(name, label, "table"), summary)
        create_markdown_artifact(
            render_markdown(result), artifact_key(name, label, "report"), summary
        )
    except Exception:
        if not saved:
            result.save(saved := own_folder("unpublished") / str(runtime.flow_run.id))
        get_run_logger().critical("Publishing failed. The result is in %s.", saved)
        raise
