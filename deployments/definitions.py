"""A served study's deployments: its gate and any learning, on schedules, and its evaluation."""

from __future__ import annotations

import asyncio
import hashlib
import socket
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from ope_lib.flows.learning import relearn_flow
from ope_lib.flows.served import gate_flow, run_flow
from ope_lib.history.served import Served
from ope_lib.report.markdown import escape
from ope_lib.study import Study, describe
from ope_lib.tasks.announcing import GATE_PASSED, resource_id
from ope_lib.tasks.publishing import link, verdict_page
from ope_lib.tasks.windows import show_trend

_HOW_TO_RUN = (
    "Press **Run**. *Quick run* takes the study as it is, and *Custom run* lets you choose. "
    "The report appears under the run's **Artifacts** tab. Scheduled runs start from the "
    "deployment of the same name that ends in *-gate*."
)
_GATES = "Checks the data, and starts its evaluation if it passes."
_RELEARNS = "Learns the policy again. Only later windows will judge it."


async def deploy(served: Served, runner: Runner) -> list[UUID]:
    """The evaluation comes first, so that it is listening when a gate passes."""
    study, deployed = served.study, []
    flows: list[tuple[Flow[..., Any], dict[str, Any]]] = [
        (run_flow, _evaluation(served)),
        (gate_flow, _scheduled(study, "gate", study.schedule, _GATES)),
    ]
    if study.relearn:
        flows.append((relearn_flow, _scheduled(study, "learn", study.relearn, _RELEARNS)))
    verdict = link("The current verdict", verdict_page(study.name))
    for flow, settings in flows:
        settings["description"] = f"**{verdict}**\n\n{settings['description']}"
        settings["version"] = f"{_maker(settings['name'])} {served.path}"
        deployment = RunnerDeployment.from_flow(
            flow, entrypoint_type=EntrypointType.MODULE_PATH, **settings
        )
        deployed.append(await runner.aadd_deployment(deployment))
        async with get_client() as client:
            form = DeploymentUpdate(parameter_openapi_schema=_form(flow, served))
            await client.update_deployment(deployed[-1], form)
    await asyncio.to_thread(show_trend, served)
    return deployed


async def retire(studies: list[Served], current: list[UUID]) -> list[str]:
    """Delete the other deployments that we made from these files, or from files that are gone."""
    ours = FlowFilter(name={"any_": [flow.name for flow in (run_flow, gate_flow, relearn_flow)]})
    paths, retired = {served.path for served in studies}, []
    async with get_client() as client:
        found = await client.read_deployments(flow_filter=ours)
        for old in found:
            maker, _, file = (old.version or "").partition(" ")
            stale = maker == _maker(old.name) and old.id not in current
            if stale and (Path(file) in paths or not await asyncio.to_thread(Path(file).exists)):
                await client.delete_resource_owned_automations(f"prefect.deployment.{old.id}")
                await client.delete_deployment(old.id)
                retired.append(old.name)
    return retired


def _maker(deployment: str) -> str:
    """Another machine or user has another mark, and so has a copy made in the UI."""
    place = f"{socket.gethostname()} {get_current_settings().home} {deployment}"
    return hashlib.sha256(place.encode()).hexdigest()[:12]


def _scheduled(study: Study, ending: str, cron: str | None, description: str) -> dict[str, Any]:
    return {
        "name": f"{study.name}-{ending}",
        "description": description,
        "parameters": {"study": study.name},
        "schedules": [Cron(cron, timezone=study.timezone)] if cron else [],
    }


def _evaluation(served: Served) -> dict[str, Any]:
    study = served.study
    on_pass = DeploymentEventTrigger(
        name=f"Evaluate {study.name} when its gate passes",
        expect={GATE_PASSED},
        match={"prefect.resource.id": resource_id(study.name)},
        parameters={"ticket": "{{ event.payload.ticket }}", "candidates": [], "metrics": []},
    )
    specs = [f"- {escape(f'{name}: {describe(spec)}')}" for name, spec in study.policies.items()]
    return {
        "name": study.name,
        "description": "\n".join([_HOW_TO_RUN, "", *specs]),
        "parameters": served.defaults,
        "triggers": [on_pass],
    }


def _form(flow: Flow[..., Any], served: Served) -> dict[str, Any]:
    """Only the fields that a person fills in, each of one plain type."""
    known, zone = flow.parameters.properties, served.study.timezone
    latest = "the latest complete window" if served.windowed else "the whole log"
    span = ("first_day", "last_day") if served.by_days else ("start", "end")
    first = "A day" if "first_day" in span else "A time, such as 2026-03-11 06:00,"
    names = [*(span if served.study.time else ()), "candidates", "metrics", "model"]
    fields = {
        name: field["anyOf"][0]
        | {"title": name, "description": field["description"], "position": position}
        for position, name in enumerate(names)
        if (field := known.get(name))
    }
    if span[0] in fields:
        fields[span[0]]["description"] = (
            f"{first} in {escape(zone)}, the study's time zone. Leave this and the next field "
            f"empty for {latest}."
        )
    return {"type": "object", "title": "Parameters", "properties": fields}
