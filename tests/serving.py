"""Drive `ope serve` and a Prefect server from outside, as an operator does."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import httpx
import psutil

OPE = [str(Path(sys.executable).with_name("ope"))]
PATIENCE = 240


def until(find, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.25)
    return found


def ope(*words, env, **options):
    command = [*OPE, *map(str, words)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, **options)


@contextmanager
def listening(answer):
    """The port of a server that gives each request to `answer`, for a status and a JSON body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = answer(self)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = respond

        def log_message(self, *details):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def slack_hook(api, name):
    """A notification block `slack-webhook/NAME`, which gets nothing while its hook is revoked."""
    hook = SimpleNamespace(revoked=False, received=[])

    def receive(request):
        if not hook.revoked:
            hook.received.append(json.loads(request.body))
        return 403 if hook.revoked else 200, b"{}"

    with listening(receive) as port:
        kind = api.get("/block_types/slug/slack-webhook")["id"]
        only = {"block_type_id": {"any_": [kind]}}
        schema = api.post("/block_schemas/filter", block_schemas=only)[0]["id"]
        data = {"url": f"json://127.0.0.1:{port}"}
        api.post(
            "/block_documents/", name=name, data=data, block_type_id=kind, block_schema_id=schema
        )
        yield hook


def without_websockets(server_url):
    """As a company's gateway passes on requests to a server."""

    def forward(request):
        if "Upgrade" in request.headers:
            return 403, b""
        url, headers = server_url + request.path, dict(request.headers)
        answer = client.request(request.command, url, headers=headers, content=request.body)
        return answer.status_code, answer.content

    client = httpx.Client(headers={"Connection": "close"}, timeout=60)
    return listening(forward)


class Api:
    def __init__(self, url, password):
        auth, closing = tuple(password.split(":")), {"Connection": "close"}
        self.http = httpx.Client(base_url=url, auth=auth, headers=closing, timeout=60)
        client = uuid4().hex  # a new token for a client ends its earlier one
        token = self.get(f"/csrf-token?client={client}")["token"]
        self.http.headers.update({"Prefect-Csrf-Token": token, "Prefect-Csrf-Client": client})

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def post(self, path, **body):
        answer = self.http.post(path, json=body).raise_for_status()
        return answer.json() if answer.content else None

    def deployment(self, name):
        (found,) = self.post("/deployments/filter", deployments={"name": {"any_": [name]}})
        return found

    def start(self, name, at=None, **parameters):
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": at} if at else {}}
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters, state=state)["id"]

    def runs(self, name, *states):
        found = self.post("/flow_runs/filter", deployments={"name": {"any_": [name]}})
        return [run for run in found if not states or run["state_type"] in states]

    def subflows(self, run):
        return self.post("/flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [run]}})

    def state(self, run):
        return self.get(f"/flow_runs/{run}")["state"]

    def ended(self, run):
        final = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        return until(lambda: (state := self.state(run))["type"] in final and state)

    def artifacts(self, run):
        found = self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run]}})
        return {artifact["key"]: artifact for artifact in found if artifact["key"]}

    def tasks(self, run):
        found = self.post("/task_runs/filter", flow_runs={"id": {"any_": [run]}})
        return {task["name"]: task for task in found}

    def logs(self, run):
        found = self.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})
        return "\n".join(line["message"] for line in found)

    def events(self, study, name):
        only = {"event": {"name": [name]}, "resource": {"id": [f"ope.study.{study}"]}}
        return [event["payload"] for event in self.post("/events/filter", filter=only)["events"]]


class Serving:
    """`ope serve`, with a server of its own in `home`."""

    def __init__(self, home, studies):
        self.home, self.studies, self.port = home, studies, 0
        self.env = os.environ | {"PREFECT_HOME": str(home), "PREFECT_CLIENT_MAX_RETRIES": "8"}
        self.start()

    def start(self):
        self.output = self.home.with_suffix(".out")
        with self.output.open("w") as output:
            command = [*OPE, "serve", *map(str, self.studies), "--port", str(self.port)]
            self.process = psutil.Popen(command, env=self.env, stdout=output, stderr=output)
        until(lambda: "Serving" in self.output.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.output.read_text()
        self.ui_url, self.port = re.search(
            r"(http://\S+:(\d+))\n", self.output.read_text()
        ).groups()
        self.password = (self.home / "ope/password").read_text()
        self.api = Api(f"{self.ui_url}/api", self.password)

    def printed(self, before):
        """The address that follows these words in the terminal."""
        return re.findall(rf"(?s){before}.*?(http\S+)", self.output.read_text())[-1]

    @contextmanager
    def page(self, browser, zone):
        """Signed in, in a browser whose clock is in `zone`."""
        with browser.new_context(timezone_id=zone) as context:
            page = context.new_page()
            page.set_default_timeout(120_000)
            page.route(re.compile(r"^(?!http://127\.0\.0\.1)"), lambda route: route.abort())
            page.route("**/graph-v2*", lambda route: route.abort())  # slow to draw with no GPU
            page.goto(self.ui_url)
            page.locator("input[type=password]").fill(self.password)
            page.keyboard.press("Enter")
            page.wait_for_url("**/dashboard*")
            yield page

    def children(self, module):
        found = []
        for child in self.process.children():
            with suppress(psutil.Error):
                found += [child] * (module in child.cmdline())
        return found

    def stop(self, how=signal.SIGTERM):
        """The exit code, and the processes that it left behind."""
        started = self.process.children(recursive=True)
        self.process.send_signal(how)
        code = self.process.wait(PATIENCE)
        _, left = psutil.wait_procs(started, timeout=30)
        left = [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
        for process in left:
            process.kill()
        return code, left
