"""Turn study files into running deployments."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.utilities.services import ServiceErrorThresholdExceeded

from ope_lib.deployments.definitions import deploy, retire
from ope_lib.errors import DataError, discreet
from ope_lib.files import write_atomically
from ope_lib.flows.server.connection import configured_url, connected, using
from ope_lib.flows.server.liveness import crash, crash_dead_runs
from ope_lib.flows.server.supervisor import Server, new_password
from ope_lib.history.admission import expire
from ope_lib.history.outbox import unsent
from ope_lib.history.served import STUDIES, Served, check_distinct, load_all
from ope_lib.pipeline import IN_PROCESS, check_models
from ope_lib.redact import redact
from ope_lib.tasks.announcing import announce_fault, send_again
from ope_lib.tasks.publishing import address, verdict_page
from ope_lib.tasks.steps import own_folder
from ope_lib.words.text import counted

DEFAULT_PORT = 4200
RUNS_AT_ONCE = 2  # each uses every core, but a short one should not wait for a long one
POLL_SECONDS, RESEND_SECONDS = 2, 300
LONGEST_START = timedelta(minutes=5)


def serve(files: list[str], port: int | None) -> None:
    studies = load_all(files)
    for served in studies:
        _rehearse(served)
    os.environ[STUDIES] = os.pathsep.join(str(served.path) for served in studies)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _server(port) as server:
        asyncio.run(_Service(studies, server).run())


def _rehearse(served: Served) -> None:
    """So that a slip shows now, and not in the night."""
    check_models(served.study)
    IN_PROCESS.validator(served.study)


@contextmanager
def _server(port: int | None) -> Iterator[Server | None]:
    if url := configured_url():
        if port is not None:
            raise DataError(f"--port has no use, since PREFECT_API_URL is {redact(url)}. Drop one.")
        with connected():
            yield None
        return
    if port is not None and not 0 <= port < 2**16:
        raise DataError(f"There is no port {port}. Choose from 1 to 65535, or 0 for a free one.")
    file = own_folder("") / "password"
    if not (file.exists() and file.read_text().strip()):
        write_atomically(file, new_password())
    file.chmod(0o600)
    port = DEFAULT_PORT if port is None else port
    server = Server(get_current_settings().home, file.read_text().strip(), port)
    try:
        server.wait()
        print(f"The UI's password is in {file}")
        if sys.stdout.isatty():
            print(f"\n    {server.password}\n")
        with using(server):
            yield server
    finally:
        server.stop()


class _Service:
    def __init__(self, studies: list[Served], server: Server | None) -> None:
        self.studies, self.server = studies, server
        self.deployed: dict[Path, list[UUID]] = {}  # by study file, with its evaluation first
        self.slips: dict[Path, str] = {}  # of study files that have stopped loading

    async def run(self) -> None:
        await self._register()
        # Apart, since tidying can be left waiting on the very server that needs reviving.
        watches = [asyncio.create_task(_repeat(c)) for c in (self._revive_server, self._tidy)]
        watches.append(asyncio.create_task(_repeat(self._send_again, RESEND_SECONDS)))
        watches.append(asyncio.create_task(self._say_when_started()))
        while not await _ran_until_stopped(self.runner):
            print("The Prefect server does not answer. Waiting for it.", file=sys.stderr)
            async with get_client() as client:
                while await client.api_healthcheck():
                    await asyncio.sleep(POLL_SECONDS)
            await self._register()
        for watch in watches:
            watch.cancel()

    async def _register(self) -> None:
        # Left unpaused, the runs that fall due while we are away wait for our return.
        runner = Runner(query_seconds=POLL_SECONDS, limit=RUNS_AT_ONCE, pause_on_shutdown=False)
        self.deployed = {served.path: await deploy(served, runner) for served in self.studies}
        self.runner = runner
        await self._retire()

    @property
    def deployments(self) -> list[UUID]:
        return [id for own in self.deployed.values() for id in own]

    async def _retire(self) -> None:
        for name in await retire(self.studies, self.deployments):
            print(f"Deleted the deployment {name}, which no study has now.", file=sys.stderr)

    async def _follow_edits(self) -> None:
        for place, served in enumerate(self.studies):
            try:
                if (edited := Served.load(served.path)).study != served.study:
                    _rehearse(edited)
                    check_distinct([*self.studies[:place], edited, *self.studies[place + 1 :]])
            except DataError as slip:
                if self.slips.get(served.path) != str(slip):
                    self.slips[served.path] = str(slip)
                    print(f"{served.study.name} cannot run: {slip}", file=sys.stderr)
                    await asyncio.to_thread(announce_fault, served, str(discreet(slip)))
                continue
            self.slips.pop(served.path, None)
            if edited.study != served.study:
                self.deployed[served.path] = await deploy(edited, self.runner)
                self.studies[place] = edited
                await self._retire()
                if edited.study.name != served.study.name:
                    self._say_where()
            expire(edited)

    async def _say_when_started(self) -> None:
        """A signal to stop can be lost while the runner starts, so nothing invites one sooner."""
        while not self.runner.started:
            await asyncio.sleep(0.05)
        self._say_where()

    def _say_where(self) -> None:
        print(f"Prefect's UI: {address('')}")
        for served in self.studies:
            study, page = served.study, f"/deployments/deployment/{self.deployed[served.path][0]}"
            when = f"on '{study.schedule}' ({study.timezone})" if study.schedule else "on request"
            print(f"{study.name} runs {when}: {address(page)}")
            print(f"  Its current verdict: {address(verdict_page(study.name))}")
        print("Serving. Stop with Ctrl-C.", flush=True)

    async def _revive_server(self) -> None:
        if self.server and not self.server.running:
            self.server.start()
            await asyncio.to_thread(self.server.wait)

    async def _send_again(self) -> None:
        for served in self.studies:
            await asyncio.to_thread(send_again, served)
            if count := len(unsent(served.store)):
                warning = f"{served.study.name} has {counted(count, 'unsent alert')}."
                print(f"{warning} Check its `notify` blocks.", file=sys.stderr)

    async def _tidy(self) -> None:
        await asyncio.to_thread(crash_dead_runs)
        await self._crash_unstarted_runs()
        await self._follow_edits()

    async def _crash_unstarted_runs(self) -> None:
        async with get_client() as client:
            for run in await client.read_flow_runs(
                deployment_filter=DeploymentFilter(id={"any_": self.deployments}),
                flow_run_filter=FlowRunFilter(state={"type": {"any_": ["PENDING"]}}),
            ):
                if run.state and datetime.now(UTC) - run.state.timestamp > LONGEST_START:
                    await asyncio.to_thread(crash, run, "Its process died before it started.")


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: int = 5 * POLL_SECONDS) -> None:
    while True:
        try:
            await chore()
        except httpx.HTTPError:
            pass  # the server is away, which the runner reports
        except Exception as error:  # a watch must outlast any fault
            print(f"While watching: {redact(str(error))}", file=sys.stderr)
        await asyncio.sleep(seconds)


async def _ran_until_stopped(runner: Runner) -> bool:
    """False if the runner gave up on a server that stayed away for some minutes."""
    signal.signal(signal.SIGINT, runner.handle_sigterm)  # it sets SIGTERM itself
    stopped = True
    try:
        await runner.start()
    except* ServiceErrorThresholdExceeded:
        stopped = False
    return stopped
