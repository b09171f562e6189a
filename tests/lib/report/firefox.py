"""Headless Firefox, driven by WebDriver BiDi, with no way to the network."""

import base64
import json
import re
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

# The driver's own defaults turn off updates and telemetry. With no names, nothing else gets out.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.region.update.enabled": False,
}


class Tab:
    def __init__(self, socket):
        self.socket = socket
        self.call("session.new", capabilities={})
        self.context = self.call("browsingContext.getTree")["contexts"][0]["context"]

    def call(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(self.socket.recv(timeout=120))
        assert answer["type"] == "success", answer
        return answer["result"]

    def do(self, command, **params):
        return self.call(f"browsingContext.{command}", context=self.context, **params)

    def open(self, path, width):
        self.do("setViewport", viewport={"width": width, "height": 900})
        self.do("navigate", url=path.as_uri(), wait="complete")

    def evaluate(self, expression):
        options = {"target": {"context": self.context}, "awaitPromise": False}
        found = self.call("script.evaluate", expression=f"JSON.stringify({expression})", **options)
        return json.loads(found["result"]["value"])

    def pdf(self):
        return base64.b64decode(self.do("print", background=True)["data"])


@contextmanager
def open_firefox(program, profile, **preferences):
    settings = (PREFERENCES | preferences).items()
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in settings]
    (profile / "user.js").write_text("\n".join(lines))
    command = [
        program,
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port=0",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            address = next(
                found[0] for line in process.stdout if (found := re.search(r"ws://\S+", line))
            )
            with connect(f"{address}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
