"""A served study's two deployments: its gate, on the schedule, and its evaluation, on a pass."""

from __future__ import annotations

from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from ope_lib.flows.served import gate_flow, run_flow
from ope_lib.history.served import Served
from ope_lib.report.markdown import escape
from ope_lib.study import describe
from ope_lib.tasks.announcing import GATE_PASSED, resource_id


def gate_deployment(served: Served) -> RunnerDeployment:
    study = served.study
    schedules = [Cron(study.schedule, timezone=study.timezone)] if study.schedule else []
    about = "Checks the data, and starts its evaluation if it passes."
    return _deployment(gate_flow, served, about, {}, schedules=schedules)


def run_deployment(served: Served) -> RunnerDeployment:
    study = served.study
    on_pass = DeploymentEventTrigger(
        name=f"Evaluate {study.name} when its gate passes",
        expect={GATE_PASSED},
        match={"prefect.resource.id": resource_id(study)},
        parameters={"ticket": "{{ event.payload.ticket }}"},
    )
    about = (
        "Press **Run**. *Quick run* takes the study as it is, and *Custom run* lets you choose. "
        "The report appears under the run's **Artifacts** tab.\n\n"
    ) + "\n".join(f"- {escape(f'{n}: {describe(spec)}')}" for n, spec in study.policies.items())
    defaults = {
        "candidates": served.contenders,
        "metrics": study.reward,
        "model": study.reward_model,
    }
    return _deployment(run_flow, served, about, defaults, triggers=[on_pass])


def _deployment(
    flow: Flow[..., Any], served: Served, about: str, defaults: dict[str, Any], **settings: Any
) -> RunnerDeployment:
    form = flow.with_options()
    form.parameters = flow.parameters.model_copy(update=_form(flow, served))
    return RunnerDeployment.from_flow(
        form,
        name=served.study.name,
        description=about,
        parameters={"study": served.study.name, **defaults},
        entrypoint_type=EntrypointType.MODULE_PATH,
        **settings,
    )


def _form(flow: Flow[..., Any], served: Served) -> dict[str, Any]:
    """Only the fields that a person fills in, each of one plain type."""
    hidden = {"study", "ticket"} if served.study.time else {"study", "ticket", "start", "end"}
    fields = {
        name: {key: field[key] for key in ("title", "description", "position")} | field["anyOf"][0]
        for name, field in flow.parameters.properties.items()
        if name not in hidden
    }
    if "start" in fields:
        default = "the latest complete window" if served.windowed else "the whole log"
        fields["start"]["description"] = (
            f"Use rows from this time on. Leave both times out for {default}."
        )
    return {"properties": fields, "required": []}
