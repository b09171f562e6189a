"""Put a result where people will find it: on disk, and in Prefect's UI."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from logging import INFO
from pathlib import Path
from urllib.parse import urlsplit

from prefect import get_client, get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.settings import get_current_settings

from ope_lib.history.wording import without_flags
from ope_lib.redact import redact, throughout
from ope_lib.report.markdown import headline, table_rows
from ope_lib.report.pages import render_markdown
from ope_lib.result import Result
from ope_lib.tasks.steps import own_folder, step


def address(page: str) -> str:
    """Of a page of Prefect's UI."""
    return redact(f"{get_current_settings().ui_url}{page}")


def link(words: str, page: str) -> str:
    """With no host, so that it holds through a tunnel, and after the port has changed."""
    return f"[{words}]({urlsplit(address(page)).path})"


def verdict_page(study: str) -> str:
    return f"/artifacts/key/{artifact_key(study, 'trend')}"


def log_link(runs: Sequence[str], words: str, page: str) -> None:
    """In the logs of other runs, which may have ended. The UI makes a link of the address."""
    line = {"name": "ope", "level": INFO, "message": f"{words}: {address(page)}"}
    line["timestamp"] = datetime.now(UTC).isoformat()
    with get_client(sync_client=True) as client:
        client.create_logs([line | {"flow_run_id": run} for run in runs])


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
def publish(
    result: Result, saved: str | Path | None, label: str = "", served: bool = False
) -> None:
    """`saved` is the folder that holds the result already; `label` sets its artifacts apart."""
    result = result.stored()
    try:
        name, summary, rows = result.name, headline(result), table_rows(result)
        if served:
            summary, rows = without_flags(summary), throughout(rows, without_flags)
            onward = link("The study's current verdict, and its trend", verdict_page(name))
            page = f"{onward}\n\n{render_markdown(result, without_flags)}"
        else:
            page = render_markdown(result)
        create_table_artifact(rows, artifact_key(name, label, "table"), summary)
        create_markdown_artifact(page, artifact_key(name, label, "report"), summary)
    except Exception:
        if not saved:
            result.save(saved := own_folder("unpublished") / str(runtime.flow_run.id))
        get_run_logger().critical("Publishing failed. The result is in %s.", saved)
        raise
