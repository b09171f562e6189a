"""The steps of a served study, each a task."""

from __future__ import annotations

from pathlib import Path

from prefect.artifacts import create_markdown_artifact

from ope_lib.data.table import Table
from ope_lib.fitting.fitted import Fitted
from ope_lib.history import admission, arrears, evidence, snapshot
from ope_lib.history.admission import Admitted
from ope_lib.history.records import Record
from ope_lib.history.served import Served
from ope_lib.history.trend import trend_of
from ope_lib.history.views import summary, trend_markdown
from ope_lib.history.visits import Visit
from ope_lib.history.windows import Window
from ope_lib.report.markdown import escape
from ope_lib.result import Result
from ope_lib.tasks.publishing import artifact_key
from ope_lib.tasks.stages import gx_judge
from ope_lib.tasks.steps import step


@step
def find_changes(served: Served, window: Window) -> list[Window]:
    return arrears.changed_before(served, window)


@step
def read_window(visit: Visit, scratch: Path) -> Table:
    return snapshot.read_window(visit, scratch)


@step
def check_window(visit: Visit, record: Record, log: Table, scratch: Path) -> Admitted:
    return admission.admit(visit, record, log, scratch, gx_judge(visit.study))


@step
def claim_data(served: Served, ticket: str) -> Admitted:
    return admission.claim(served, ticket)


@step
def estimate_window(admitted: Admitted, fitted: Fitted) -> tuple[Result, Record]:
    return evidence.evaluate_window(admitted, fitted)


@step
def store_result(visit: Visit, record: Record, result: Result) -> Path:
    visit.store.add(record, result)
    return visit.store.folder(record)


@step
def publish_trend(served: Served) -> None:
    trend = trend_of(served, served.store.records())
    key = artifact_key(trend.name, "trend")
    create_markdown_artifact(trend_markdown(trend), key, escape(summary(trend)))
