"""The steps of a served study, each a task."""

from __future__ import annotations

from pathlib import Path

from prefect.artifacts import create_markdown_artifact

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
from ope_lib.tasks.publishing import artifact_key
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
def claim_data(served: Served, ticket: str) -> Admitted:
    return admission.claim(served, ticket)


@step("store")
def store_result(admitted: Admitted, result: Result, found: ScoredLog) -> Path:
    record, store = window_totals.record_window(admitted, result, found), admitted.visit.store
    store.add(record, result)
    return store.folder(record)


@step("publish the trend")
def publish_trend(served: Served) -> None:
    trend = trend_of(served, served.store.records())
    key = artifact_key(trend.name, "trend")
    create_markdown_artifact(trend_markdown(trend), key, escape(summary(trend)))
