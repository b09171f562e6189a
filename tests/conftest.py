import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

# Before anything imports Prefect: no test may reach the user's own home, profile or server.
_HOME = tempfile.TemporaryDirectory(prefix="prefect-home-", ignore_cleanup_errors=True)
for _name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[_name]
os.environ.update(PREFECT_HOME=_HOME.name, DO_NOT_TRACK="1")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def program():
    """Find a program that pip cannot install. CI must have it; elsewhere the test is skipped."""

    def find(name, also_in=()):
        path = shutil.which(name, path=os.pathsep.join([*map(str, also_in), os.environ["PATH"]]))
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def prefect_server():
    """A real server with its UI, started as `ope serve` starts one.

    `env` points a subprocess at it, and `api` is an HTTP client that is signed in.
    `password` is what the UI's sign-in form takes.
    """
    from ope_lib.flows.server.supervisor import Server, new_password
    from tests.serving import Api

    server = Server(Path(_HOME.name), new_password())
    try:
        server.wait()
        with closing(Api(server.api_url, server.password).http) as api:
            yield SimpleNamespace(
                api_url=server.api_url,
                ui_url=server.ui_url,
                password=server.password,
                env=os.environ | server.client_settings,
                api=api,
            )
    finally:
        server.stop()


@pytest.fixture(scope="module")
def browser(program):
    """Headless Chromium. It holds the thread's event loop, so it does not outlive a module."""
    from scripts.screenshot import open_browser

    with open_browser(program("chromium")) as opened:
        yield opened
