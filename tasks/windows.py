"""The steps of a served study, each a task."""

from __future__ import annotations

from pathlib import Path

from prefect import get_client, runtime
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate

from ope_lib.conclude.candidate import ScoredLog
from ope_lib.history import admission, arrears, snapshot, window_totals
from ope_lib.history.admission import Admitted
from ope_lib.history.records import Record
from ope_lib.history.served import Served
from ope_lib.history.trend import trend_of
from ope_lib.history.views import summary, trend_markdown
from ope_lib.history.visits import Visit
from ope_lib.history.windows import Window
from ope_lib.log.table import Table
from ope_lib.pipeline import great_expectations
from ope_lib.report.markdown import escape
from ope_lib.result import Result
from ope_lib.tasks.evaluation import say_gate
from ope_lib.tasks.publishing import artifact_key, link
from ope_lib.tasks.steps import step


@step("find changed windows")
def find_changes(served: Served, window: Window) -> list[Window]:
    return arrears.changed_before(served, window)


@step("read {visit.label}")
def read_window(visit: Visit, scratch: Path) -> Table:
    return snapshot.read_window(visit, scratch)


@step("validate {visit.label}")
def check_window(visit: Visit, record: Record, log: Table, scratch: Path) -> Admitted:
    admitted = admission.admit(visit, record, log, scratch, great_expectations)
    say_gate(admitted.gated.result)
    return admitted


@step("claim the gated rows")
def claim_data(served: Served, ticket: str) -> Admitted | None:
    return admission.claim(served, ticket)


@step("store")
def store_result(admitted: Admitted, result: Result, found: ScoredLog) -> Path:
    record, store = window_totals.record_window(admitted, result, found), admitted.visit.store
    store.add(record, result)
    return store.folder(record)


def show_trend(served: Served) -> None:
    """Its description heads the key's page, which therefore has the current verdict."""
    with served.store.locked(), get_client(sync_client=True) as client:  # so the last is the newest
        trend = trend_of(served, served.store.records())
        artifact = ArtifactCreate(
            key=artifact_key(trend.name, "trend"),
            type="markdown",
            data=trend_markdown(trend),
            description=(verdicts := "  \n".join(map(escape, summary(trend)))),
            flow_run_id=runtime.flow_run.id,
        )
        made = client.create_artifact(artifact).id
        onward = link("See the trend", f"/artifacts/artifact/{made}")
        client.update_artifact(made, ArtifactUpdate(description=f"{verdicts} {onward}"))


publish_trend = step("publish the trend")(show_trend)
