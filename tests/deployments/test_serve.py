"""One `ope serve` with its own server, several studies, and then its faults and its end.

The tests are steps of one story, and must run in order.
"""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from ope_lib import Result
from ope_lib.deployments.cli import main
from ope_lib.history.served import STUDIES, Served
from tests.nights import night, run, trend, write_night, write_study
from tests.serving import Serving, ope, slack_hook, until

pytestmark = pytest.mark.xdist_group("serve")
expect.set_options(timeout=60_000)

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
    for day in [0, 1, 2, 3, today - timedelta(1), today]:
        write_night(folder, night(day))
    for day in (6, 9):
        write_night(folder, night(day).assign(reward=None))
    (folder / "slow.py").write_text(SLOW_CANDIDATE.format(folder=str(folder)))
    write_study(folder, "clock", schedule="* * * * *")
    write_study(folder, "shop", id="id", features="age", notify="slack-webhook/team")
    write_study(folder, "slow", policies={"b": "python:slow.py:choose"})
    write_study(folder, "typo")
    return folder


@pytest.fixture(scope="module")
def serving(folder):
    serving = Serving(folder / "home", sorted(folder.glob("*.yaml")))
    yield serving
    if serving.process.poll() is None:
        serving.stop()


@pytest.fixture(scope="module", autouse=True)
def scheduled(serving):
    """The clock's first run. Other tests go on while its minute comes."""

    def first():
        gated = until(lambda: serving.api.runs("clock-gate", "RUNNING", "COMPLETED"))[0]
        serving.api.post(f"/deployments/{gated['deployment_id']}/pause_deployment")
        return gated

    with ThreadPoolExecutor() as pool:
        yield pool.submit(first)


@pytest.fixture(scope="module")
def berlin(serving, browser):
    with serving.page(browser, "Europe/Berlin") as page:
        yield page


@pytest.fixture
def east(berlin):
    yield berlin
    berlin.goto("about:blank")  # an open page polls and draws, on the cores that the runs need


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


def open_form(page, serving, name):
    page.goto(f"{serving.ui_url}/deployments/deployment/{serving.api.deployment(name)['id']}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Custom run").click()
    return page.get_by_role("tabpanel", name="Form")


def pick(page, day):
    """In the first field that has none."""
    page.get_by_text("Pick a date").first.click()
    page.get_by_role("dialog").get_by_role("textbox").fill(day)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)


def submit(page):
    """With one press."""
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    assert answer.value.status == 201
    started = answer.value.json()["id"]
    page.goto("about:blank")
    return started


def name_of(run):
    return run["name"].partition(" (")[0]


def test_the_verdicts_link_works_before_any_run(serving, east):
    east.goto(serving.printed("shop runs.*?current verdict"))
    expect(east.get_by_text("There is no result yet")).to_be_visible()


def test_a_bad_day_picked_in_the_east_fails_notifies_and_starts_nothing(serving, webhook, east):
    api = serving.api
    expect(open_form(east, serving, "shop-gate")).to_contain_text("A day in UTC")
    pick(east, "2026-03-07")
    pick(east, "2026-03-07")
    state = api.ended(gated := submit(east))
    assert state["type"] == "FAILED"
    until(lambda: "Finished in state Failed" in api.logs(gated))
    report = api.artifacts(gated)["shop-gate-report"]["data"]
    for text in (state["message"], api.logs(gated), report, webhook[0]["message"]):
        assert "missing_reward: 0" in text and "--miss" not in text and "Traceback" not in text
    assert until(lambda: api.events("shop", "ope.gate.failed"))[0]["window"] == "2026-03-07"
    assert [message["title"] for message in webhook] == ["shop: 2026-03-07 failed the gate"]
    assert until(lambda: api.tasks(gated).get("validate 2026-03-07", {}).get("run_count")) == 1
    assert not api.events("shop", "ope.gate.passed") and not api.runs("shop")


def test_a_late_run_gives_each_window_its_own_outcome_and_notifies_once(serving, folder, webhook):
    run(shop := Served.load(folder / "shop.yaml"), 0, 1, 2)
    write_night(folder, night(0, rows=700))
    api = serving.api
    state = api.ended(gated := api.start("shop-gate", at="2026-03-11T03:00:00Z"))
    assert state["type"] == "FAILED" and state["message"].startswith("2 of 7 windows passed")
    assert name_of(api.get(f"/flow_runs/{gated}")) == "shop 2026-03-01 to 2026-03-10 catch-up"
    outcomes = {1: "Completed", 4: "Completed", 10: "Failed"} | dict.fromkeys([5, 6, 8, 9], "Empty")
    assert {name_of(each): each["state_name"] for each in api.subflows(gated)} == {
        f"shop 2026-03-{day:02} gate": outcome for day, outcome in outcomes.items()
    }
    until(lambda: len(api.runs("shop", "COMPLETED")) == 2)
    assert [point.rows for point in trend(shop).series[0].points] == [700, 600, 600, 600]
    refused, changed = webhook[1:]
    assert refused["title"] == "shop: 2026-03-10 failed the gate, and 4 windows are empty"
    assert "2026-03-05 to 2026-03-06, 2026-03-08 to 2026-03-09: no rows" in refused["message"]
    assert f"The log covers 2026-03-01 to {datetime.now(UTC):%Y}" in refused["message"]
    assert changed["message"].startswith("b on reward: better")
    (change,) = until(lambda: api.events("shop", "ope.verdict.changed"))
    assert (change["candidate"], change["verdict"], change["before"]) == ("b", "better", None)
    assert not list((folder / "ope-history/shop/.private/waiting").iterdir())


def test_a_deployment_leads_to_the_verdict_and_that_to_the_trend(serving, east):
    east.goto(serving.printed("shop runs"))
    east.get_by_role("tab", name="Description").click()
    east.goto(east.get_by_role("link", name="The current verdict").evaluate("link => link.href"))
    expect(east.get_by_text("b on reward: better over 4 windows")).to_be_visible()
    east.goto(east.get_by_role("link", name="See the trend").evaluate("link => link.href"))
    expect(east.get_by_text("2026-03-07, fail")).to_be_visible()
    expect(east.get_by_text("From 2026-03-05 to 2026-03-06: 2 empty windows")).to_be_visible()


def test_a_gate_leads_to_its_evaluation_which_can_be_copied_and_changed(serving, folder, east):
    api, before = serving.api, windows(folder, "shop")
    (gated,) = [each for each in api.runs("shop-gate") if "catch-up" in each["name"]]
    (own,) = [each for each in api.subflows(gated["id"]) if "03-04" in each["name"]]
    east.goto(f"{serving.ui_url}/runs/flow-run/{own['id']}")
    east.goto(east.get_by_role("link", name=re.compile("^http.*flow-run")).get_attribute("href"))
    expect(east.get_by_text("shop 2026-03-04 evaluation").first).to_be_visible()
    east.get_by_role("button", name="Open menu").first.click()
    east.get_by_role("menuitem", name="Copy to new run").click()
    form = east.get_by_role("tabpanel", name="Form")
    expect(form.get_by_text("March 4th, 2026")).to_have_count(2)
    expect(form.get_by_role("textbox").last).to_have_value("reward")
    form.get_by_role("textbox").first.fill("other=always:A")
    copy = submit(east)
    assert api.ended(copy)["type"] == "COMPLETED"
    assert name_of(api.get(f"/flow_runs/{copy}")) == "shop 2026-03-04 trial"
    east.goto(f"{serving.ui_url}/runs/flow-run/{copy}?tab=Artifacts")
    east.get_by_text("shop-trial-report").click()
    east.get_by_role("heading", name=re.compile("worse.*other|other.*worse")).first.wait_for()
    expect(east.get_by_role("link", name="current verdict")).to_be_visible()
    assert windows(folder, "shop") == before


def test_the_schedule_gates_and_evaluates_the_day_before(serving, folder, scheduled):
    api, gated = serving.api, scheduled.result()
    evaluated = until(lambda: api.runs("clock", "COMPLETED"))[0]
    day = datetime.fromisoformat(gated["expected_start_time"]).date() - timedelta(1)
    assert gated["auto_scheduled"] and str(day) in windows(folder, "clock")
    assert set(api.artifacts(evaluated["id"])) == {"clock-report", "clock-table", "clock-trend"}


def test_a_renamed_study_loses_its_deployments_and_no_others(serving, folder):
    api, old = serving.api, serving.api.deployment("typo")
    api.post("/deployments/", name="copy", flow_id=old["flow_id"], version=old["version"])
    (path := folder / "typo.yaml").write_text(path.read_text() + "name: mended")
    until(lambda: "mended runs" in serving.output.read_text())
    names = {each["name"] for each in api.post("/deployments/filter")}
    assert {"mended", "mended-gate", "copy", "shop"} <= names and not {"typo", "typo-gate"} & names
    assert not any("typo" in each["name"] for each in api.post("/automations/filter"))


def test_an_edit_reaches_the_form_and_a_slip_notifies(serving, folder, webhook):
    path = folder / "shop.yaml"
    text = path.read_text()
    path.write_text(text.replace("b: always:B", "c: always:B"))
    until(lambda: serving.api.deployment("shop")["parameters"]["candidates"] == ["c"])
    path.write_text(text + "featurs: age")
    until(lambda: any("no option 'featurs'" in message["message"] for message in webhook))
    path.write_text(text)
    assert until(lambda: serving.api.events("shop", "ope.run.failed"))


def held(folder, start):
    """A run, and its process once that has fitted its models."""
    (folder / "pid").unlink(missing_ok=True)
    (folder / "hold").touch()
    started = start()
    pid = until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
    return started, psutil.Process(int(pid))


def slow(serving, day):
    return lambda: serving.api.start("slow", start=f"2026-03-0{day}T00:00:00Z")


def test_a_day_picked_in_the_west_and_a_submit_while_it_runs(serving, folder, browser):
    api = serving.api
    with serving.page(browser, "America/Los_Angeles") as west:
        open_form(west, serving, "slow")
        pick(west, "2026-03-01")
        started, _ = held(folder, lambda: submit(west))
        form = open_form(west, serving, "shop")
        form.get_by_role("textbox").first.fill("b, even=uniform")
        path = f"/deployments/{api.deployment('mended')['id']}/create_flow_run"
        with ThreadPoolExecutor(4) as pool:  # others press at the same time
            others = [pool.submit(api.post, path, state={"type": "CANCELLED"}) for _ in range(40)]
            refused = submit(west)
        assert len({each.result()["id"] for each in others}) == 40
        assert api.ended(refused)["message"].startswith("'b, even=uniform' reads as several")
    assert name_of(api.get(f"/flow_runs/{started}")) == "slow 2026-03-01 evaluation"
    assert "Traceback" not in api.logs(refused)


def test_that_run_survives_the_death_of_the_server(serving, folder):
    (started,) = [each["id"] for each in serving.api.runs("slow", "RUNNING")]
    (server,) = serving.children("ope_lib.flows.server.process")
    server.kill()
    (folder / "hold").unlink()

    def revived():
        with suppress(httpx.TransportError):
            return serving.api.get("/health")

    until(lambda: set(serving.children("ope_lib.flows.server.process")) - {server} and revived())
    assert serving.api.ended(started)["type"] == "COMPLETED"
    assert windows(folder, "slow") == ["2026-03-01"]
    assert "slow-report" in serving.api.artifacts(started)


def test_a_killed_run_crashes_and_the_next_reuses_its_models(serving, folder):
    started, process = held(folder, slow(serving, 2))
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
    started, process = held(folder, slow(serving, 3))
    serving.process.suspend()
    process.kill()
    assert serving.stop(signal.SIGKILL)[1] == []
    (folder / "hold").unlink()
    serving.studies[-1] = serving.studies[-1].rename(folder / "moved.yaml")
    write_study(folder, "moved")
    serving.start()
    assert "Deleted the deployment mended-gate" in serving.output.read_text()
    assert serving.api.ended(started)["type"] == "CRASHED"
    until(lambda: len(serving.api.events("slow", "ope.run.failed")) == 2)  # one for each crash


def test_a_backfill_shows_under_the_deployment(serving, folder):
    """In a process of its own, since Prefect's event sender would outlive this server in ours."""
    api = {"PREFECT_API_URL": f"{serving.ui_url}/api", "PREFECT_API_AUTH_STRING": serving.password}
    days = ["--start", "2026-03-04", "--end", "2026-03-06"]
    assert ope("backfill", folder / "moved.yaml", *days, env=os.environ | api).returncode == 0
    runs = {name_of(each): each for each in serving.api.runs("moved")}
    assert runs["moved 2026-03-04 evaluation"]["parameters"]["first_day"] == "2026-03-04"
    assert "The log covers 2026-03-01" in runs["moved 2026-03-05 evaluation"]["state"]["message"]


def test_a_port_in_use_is_named(serving, folder, monkeypatch, capsys):
    monkeypatch.setenv(STUDIES, "")
    handler = signal.getsignal(signal.SIGTERM)
    code = main(["serve", str(folder / "shop.yaml"), "--port", serving.port])
    signal.signal(signal.SIGTERM, handler)
    assert code == 2 and "Address already in use. Choose" in capsys.readouterr().err


def test_ctrl_c_stops_all_that_was_started_and_loses_no_result(serving, folder):
    held(folder, slow(serving, 4))
    assert serving.stop(signal.SIGINT) == (0, [])
    assert "Traceback" not in serving.output.read_text()
    assert all(Result.load(path).gate.checks for path in folder.rglob("result.json"))
    assert windows(folder, "slow") == ["2026-03-01", "2026-03-02"]
