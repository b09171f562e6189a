"""Show a plan in Prefect's UI."""

from __future__ import annotations

from prefect.artifacts import create_markdown_artifact

from ope_lib.planning.plan import Plan
from ope_lib.report.markdown import escape
from ope_lib.report.pages import render_markdown
from ope_lib.report.plan import plan_document, plan_sentences
from ope_lib.tasks.publishing import artifact_key
from ope_lib.tasks.steps import step


@step("publish")
def publish_plan(plan: Plan) -> None:
    page = render_markdown(plan_document(plan))
    create_markdown_artifact(page, artifact_key(plan.name, "plan"), escape(plan_sentences(plan)[0]))
