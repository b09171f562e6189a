"""A run is killed at twenty moments, each just before it would have changed a file."""

import subprocess
import sys

import pytest

from ope_lib import Result
from tests.nights import night, run, trend, write_night, write_study
from tests.serving import Api, until

MOMENTS = 20

# Imports once, then forks a backfill for each number that it is sent. 0 lets the run finish.
DRIVER = """
import os, signal, sys
import ope_lib.flows.served, ope_lib.report.charts, ope_lib.gate.gx.validator
from ope_lib.deployments.cli import main

def backfill(fatal):
    changes = []

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.remove"):
            changes.append(event)
            if len(changes) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    sys.stdout = sys.stderr
    code = main(["backfill", sys.argv[1], "--start", "2026-03-02", "--end", "2026-03-03"])
    print(len(changes), end=" ", file=sys.__stdout__, flush=True)
    os._exit(code)

for line in sys.stdin:
    child = os.fork() or backfill(int(line))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_no_kill_loses_or_halves_a_result(tmp_path, prefect_server):
    for day in range(2):
        write_night(tmp_path, night(day))
    served = write_study(tmp_path, "killed", id="id")
    run(served, 0)
    command, pipes = [sys.executable, "-c", DRIVER, served.path], subprocess.PIPE
    env = prefect_server.env | {"PREFECT_HOME": str(tmp_path / "home")}
    with subprocess.Popen(command, env=env, stdin=pipes, stdout=pipes, text=True) as driver:

        def backfill(fatal):
            print(fatal, file=driver.stdin, flush=True)
            return [int(word) for word in driver.stdout.readline().split()]

        backfill(0)  # fills the libraries' caches
        changes, code = backfill(0)
        whole = trend(served).series
        assert code == 0 and changes >= MOMENTS and len(whole[0].points) == 2
        for moment in range(MOMENTS):
            assert backfill(1 + moment * (changes - 3) // MOMENTS) == [-9]
            assert trend(served).series == whole
            assert all(Result.load(path) for path in served.store.root.rglob("result.json"))
        assert backfill(0)[1] == 0 and trend(served).series == whole

    api = Api(prefect_server.api_url, prefect_server.password)

    def states():
        runs = api.post("/flow_runs/filter", flows={"name": {"any_": ["ope-run"]}})
        return [run["state_type"] for run in runs if run["parameters"]["study"] == "killed"]

    until(lambda: set(states()) == {"COMPLETED", "CRASHED"})
    assert states().count("CRASHED") >= MOMENTS - 3
    assert until(lambda: api.events("killed", "ope.run.failed"))[0]["reason"].endswith("died.")
