"""From a pilot log, or a rate alone, to a published plan for the next log."""

from pathlib import Path

from ope_lib import pipeline
from ope_lib.flows.tracked import tracked_flow
from ope_lib.planning.plan import Plan
from ope_lib.study import Study
from ope_lib.tasks.evaluation import Tasks
from ope_lib.tasks.planning import publish_plan


@tracked_flow("ope-plan")
def plan_flow(study: Study, out: str | Path | None = None) -> Plan:
    """How long must the next log be? `out` receives plan.json, plan.html and logger.py."""
    tasks = Tasks()
    with tasks.cache.until_done():
        plan = pipeline.plan(study, tasks, out)
    publish_plan(plan)
    return plan
