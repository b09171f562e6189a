"""One `ope serve` with its own server, several studies, and then its faults and its end.

The tests are steps of one story, and must run in order.
"""

import re
import signal
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from ope_lib import Result
from ope_lib.history.served import Served
from tests.nights import night, run, trend, write_night, write_study
from tests.serving import Serving, ope, slack_hook, until

pytestmark = pytest.mark.xdist_group("serve")

# Once models are fitted, it waits for as long as the file `hold` exists.
SLOW_CANDIDATE = """
import os, pathlib, time

def choose(rows):
    folder = pathlib.Path({folder!r})
    if any(pathlib.Path(os.environ["PREFECT_HOME"]).glob("ope/fits/*/fold-*")):
        (folder / "pid").write_text(str(os.getpid()))
        while (folder / "hold").exists():
            time.sleep(0.05)
    return ["B"] * len(rows)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    today = datetime.now(UTC).date()
    for day in [*range(6), today - timedelta(1), today]:
        write_night(folder, night(day))
    write_night(folder, night(6).assign(propensity=7))
    (folder / "slow.py").write_text(SLOW_CANDIDATE.format(folder=str(folder)))
    write_study(folder, "clock", schedule="* * * * *")
    write_study(folder, "shop", id="id", features="age", notify="slack-webhook/team")
    write_study(folder, "slow", policies={"b": "python:slow.py:choose"})
    return folder


@pytest.fixture(scope="module")
def serving(folder):
    serving = Serving(folder / "home", sorted(folder.glob("*.yaml")))
    yield serving
    if serving.process.poll() is None:
        serving.stop()


@pytest.fixture(scope="module")
def webhook(serving):
    with slack_hook(serving.api, "team") as hook:
        yield hook.received


def windows(folder, name):
    found = trend(Served.load(folder / f"{name}.yaml"))
    return [point.label for series in found.series for point in series.points]


def test_the_server_listens_on_loopback_and_its_password_is_not_logged(serving):
    (server,) = serving.children("ope_lib.flows.server.process")
    listening = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", int(serving.port))]
    assert serving.password.partition(":")[2] not in serving.output.read_text()
    assert (serving.home / "ope/password").stat().st_mode & 0o077 == 0


def test_the_schedule_gates_and_evaluates_the_day_before(serving, folder):
    api = serving.api
    gated = until(lambda: api.runs("clock-gate", "RUNNING", "COMPLETED"))[0]
    api.post(f"/deployments/{gated['deployment_id']}/pause_deployment")
    evaluated = until(lambda: api.runs("clock", "COMPLETED"))[0]
    day = datetime.fromisoformat(gated["expected_start_time"]).date() - timedelta(1)
    assert gated["auto_scheduled"] and str(day) in windows(folder, "clock")
    assert set(api.artifacts(evaluated["id"])) == {"clock-report", "clock-table", "clock-trend"}


def test_a_failed_gate_notifies_and_starts_nothing(serving, webhook):
    api = serving.api
    gated = api.start("shop-gate", start="2026-03-07T00:00:00Z")
    assert api.ended(gated)["type"] == "FAILED"
    assert "must lie in (0, 1" in api.artifacts(gated)["shop-gate-report"]["data"]
    assert until(lambda: api.events("shop", "ope.gate.failed"))[0]["window"] == "2026-03-07"
    assert [message["title"] for message in webhook] == ["shop: 2026-03-07 failed the gate"]
    assert until(lambda: api.tasks(gated).get("validate 2026-03-07", {}).get("run_count")) == 1
    assert not api.events("shop", "ope.gate.passed") and not api.runs("shop")


def test_a_late_run_takes_its_window_a_missed_one_and_a_changed_one(serving, folder, webhook):
    run(Served.load(folder / "shop.yaml"), 0)
    write_night(folder, night(0, rows=700))
    api = serving.api
    assert api.ended(api.start("shop-gate", at="2026-03-04T03:00:00Z"))["type"] == "COMPLETED"
    until(lambda: len(api.runs("shop", "COMPLETED")) == 3)
    assert windows(folder, "shop") == ["2026-03-01", "2026-03-02", "2026-03-03"]
    assert [each.rows for each in trend(Served.load(folder / "shop.yaml")).runs][:3] == [
        700,
        600,
        600,
    ]
    (change,) = until(lambda: api.events("shop", "ope.verdict.changed"))
    assert (change["candidate"], change["verdict"], change["before"]) == ("b", "better", None)
    (told,) = [message for message in webhook if "verdict changed" in message["title"]]
    assert told["message"].startswith("b on reward: better")
    assert not list((folder / "ope-history/shop/.private/waiting").iterdir())


def test_a_new_user_starts_a_run_from_the_form_and_reaches_its_report(serving, folder, program):
    from playwright.sync_api import expect

    from scripts.screenshot import open_browser

    before = windows(folder, "shop")
    with open_browser(program("chromium")) as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.route(re.compile(r"^(?!http://127\.0\.0\.1)"), lambda route: route.abort())
        page.goto(re.search(r"shop runs .*: (\S+)", serving.output.read_text())[1])
        page.locator("input[type=password]").fill(serving.password)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Custom run").click()
        form = page.get_by_role("tabpanel", name="Form")
        expect(form).to_contain_text("the latest complete window", timeout=120_000)
        expect(form.get_by_role("textbox")).to_have_count(2)
        expect(form.get_by_role("textbox").last).to_have_value("reward")
        form.get_by_role("textbox").first.fill("other=always:A")
        page.get_by_role("button", name="Submit").click()
        page.get_by_role("button", name="View run").click()
        page.wait_for_url(re.compile("flow-run/"))
        started = re.search(r"flow-run/([\w-]+)", page.url)[1]
        assert serving.api.ended(started)["type"] == "COMPLETED"
        page.reload()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("shop-trial-report").click()
        page.get_by_role("heading", name=re.compile("worse.*other|other.*worse")).first.wait_for()
    assert windows(folder, "shop") == before


def test_a_runs_parameters_cannot_name_code(serving, folder):
    (folder / "mark.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    started = serving.api.start("shop", candidates=[f"x=python:{folder}/mark.py:choose"])
    assert "would load code" in serving.api.ended(started)["message"]
    assert not (folder / "ran").exists()


def test_an_edit_reaches_the_form_and_a_slip_notifies(serving, folder, webhook):
    path = folder / "shop.yaml"
    text = path.read_text()
    path.write_text(text.replace("b: always:B", "c: always:B"))
    until(lambda: serving.api.deployment("shop")["parameters"]["candidates"] == ["c"])
    path.write_text(text + "featurs: age")
    until(lambda: any("no option 'featurs'" in message["message"] for message in webhook))
    path.write_text(text)
    assert until(lambda: serving.api.events("shop", "ope.run.failed"))


def held(serving, folder, day):
    """A run, and its process once that has fitted its models."""
    (folder / "pid").unlink(missing_ok=True)
    (folder / "hold").touch()
    started = serving.api.start("slow", start=f"2026-03-0{day}T00:00:00Z")
    pid = until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
    return started, psutil.Process(int(pid))


def test_a_run_survives_the_death_of_the_server(serving, folder):
    started, _ = held(serving, folder, 1)
    (server,) = serving.children("ope_lib.flows.server.process")
    server.kill()
    (folder / "hold").unlink()
    until(lambda: set(serving.children("ope_lib.flows.server.process")) - {server})
    assert serving.api.ended(started)["type"] == "COMPLETED"
    assert windows(folder, "slow") == ["2026-03-01"]
    assert "slow-report" in serving.api.artifacts(started)


def test_a_killed_run_crashes_and_the_next_reuses_its_models(serving, folder):
    started, process = held(serving, folder, 2)
    process.kill()
    (folder / "hold").unlink()
    assert serving.api.ended(started)["type"] == "CRASHED"
    assert windows(folder, "slow") == ["2026-03-01"]
    assert "crashed" in until(lambda: serving.api.events("slow", "ope.run.failed"))[0]["reason"]
    again = serving.api.start("slow", start="2026-03-02T00:00:00Z")
    assert serving.api.ended(again)["type"] == "COMPLETED"
    until(lambda: serving.api.tasks(again).get("fit fold 0", {}).get("state_name") == "Cached")
    assert windows(folder, "slow") == ["2026-03-01", "2026-03-02"]


def test_a_run_that_dies_with_the_service_crashes_when_that_returns(serving, folder):
    started, process = held(serving, folder, 3)
    serving.process.suspend()
    process.kill()
    assert serving.stop(signal.SIGKILL)[1] == []
    (folder / "hold").unlink()
    serving.start()
    assert serving.api.ended(started)["type"] == "CRASHED"
    until(lambda: len(serving.api.events("slow", "ope.run.failed")) == 2)  # one for each crash


def test_a_port_in_use_is_named(serving, folder):
    second = ope("serve", folder / "shop.yaml", "--port", serving.port, env=serving.env)
    assert second.returncode == 2 and "Address already in use. Choose" in second.stderr


def test_ctrl_c_stops_all_that_was_started_and_loses_no_result(serving, folder):
    held(serving, folder, 4)
    assert serving.stop(signal.SIGINT) == (0, [])
    assert "Traceback" not in serving.output.read_text()
    assert all(Result.load(path).gate.checks for path in folder.rglob("result.json"))
    assert windows(folder, "slow") == ["2026-03-01", "2026-03-02"]
