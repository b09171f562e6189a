"""Start a Prefect server on loopback, with a password, CSRF protection and closed CORS."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from ope_lib.errors import DataError
from ope_lib.private_folders import private_folder

START_SECONDS, STOP_SECONDS = 300, 15


def new_password() -> str:
    return f"ope:{secrets.token_urlsafe(18)}"


def bypass_proxy(url: str) -> None:
    """For a server on this machine, here and in child processes: a proxy would see its password."""
    address = httpx.URL(url)
    if address.host in ("127.0.0.1", "localhost"):
        listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if listed != "*" and (entry := address.netloc.decode()) not in listed.split(","):
            os.environ |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},{entry}".lstrip(","))


class Server:
    """Starts at once; `wait` until it answers. A temporary one has no UI and no scheduler."""

    def __init__(self, home: Path, password: str, port: int = 0, temporary: bool = False) -> None:
        self.home, self.password, self.port, self.temporary = home, password, port, temporary
        self.log = private_folder(home / "ope") / "server.log"
        self.start()

    @property
    def ui_url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def api_url(self) -> str:
        return f"{self.ui_url}/api"

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def client_settings(self) -> dict[str, str]:
        return {
            "PREFECT_HOME": str(self.home),
            "PREFECT_API_URL": self.api_url,
            "PREFECT_UI_URL": self.ui_url,
            "PREFECT_API_AUTH_STRING": self.password,
            "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "true",
        }

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.process", str(self.port)],
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C must leave it time to record how runs ended
            )
        assert self.process.stdout is not None
        if not (port := self.process.stdout.readline()):
            raise DataError(
                f"Cannot listen on port {self.port}: {self._last_words()}. "
                "Choose another with --port, or set PREFECT_API_URL to use a running server."
            )
        self.port = int(port)
        bypass_proxy(self.api_url)

    def wait(self) -> None:
        try:
            url = f"{self.api_url}/health"
            httpx.get(url, timeout=START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            self.stop()
            raise DataError(
                f"Prefect's server did not start: {self._last_words()}. Its log is {self.log}."
            ) from None

    def stop(self) -> None:
        with suppress(subprocess.TimeoutExpired, ValueError):
            self.process.communicate(timeout=STOP_SECONDS)  # closes its input, which stops it
        self.process.kill()
        self.process.wait()

    def _environment(self) -> dict[str, str]:
        return os.environ | {
            "PREFECT_HOME": str(self.home),
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "none",  # no page has this origin
            "PREFECT__SERVER_EPHEMERAL": "1" if self.temporary else "",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(not self.temporary),
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.log.parent / "ui"),
        }

    def _last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return lines[-1].strip() if lines else "it gave no reason"
