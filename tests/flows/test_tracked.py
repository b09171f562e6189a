"""What Prefect is sent, and keeps, of a run."""

import os
import shutil

import pandas as pd
import pytest
from prefect.settings import get_current_settings, temporary_settings

from ope_lib import GateError, Study
from ope_lib.flows import validate_flow
from ope_lib.flows.served import EMPTY, gate_flow, run_flow
from ope_lib.history import arrears, snapshot
from ope_lib.history.admission import hand_over
from ope_lib.history.served import STUDIES
from ope_lib.tasks.publishing import artifact_key
from tests.nights import gate, night, trend, write_night, write_study
from tests.serving import Api, listening, ope, until


@pytest.fixture
def api(prefect_server):
    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    with temporary_settings({name: prefect_server.env[name] for name in names}):
        yield Api(prefect_server.api_url, prefect_server.password)


@pytest.mark.parametrize("flow", [validate_flow, validate_flow.with_options(name="ours")])
def test_a_failed_run_is_not_pickled(api, flow):
    with pytest.raises(GateError):
        flow(Study(log=night(0).assign(propensity=7)))
    assert not list(get_current_settings().home.glob("storage/*"))


def test_20_000_listed_actions_fit_in_a_runs_parameters(api):
    actions = ["A", "B", *(f"catalogue/item-number-{number:010}" for number in range(19_998))]
    state = validate_flow(Study(log=night(0), actions=actions, id="id"), return_state=True)
    sent = api.get(f"/flow_runs/{state.state_details.flow_run_id}")["parameters"]["study"]
    assert state.result().action_count == 20_000
    assert sent["id"] == "id" and sent["actions"].startswith('["A", "B"')


def test_no_two_studies_share_an_artifact_key():
    names = ["баннеры", "クーポン", "shop_eu", "shop-EU", "shop-eu", "shop", "shop-gate", "study"]
    keys = {artifact_key(name, label, "report") for name in names for label in ("", "gate")}
    assert len(keys) == 16 and {"shop-eu-report", "shop-gate-report"} <= keys


def test_a_window_that_passed_and_was_never_evaluated_is_announced(api, tmp_path, monkeypatch):
    today = pd.Timestamp.now("UTC").date()
    write_night(tmp_path, night(day := today - pd.Timedelta(days=3)))
    served = write_study(tmp_path, "forgotten")
    gate(served, served.calendar.holding(pd.Timestamp(day).to_pydatetime()))
    monkeypatch.setenv(STUDIES, str(served.path))
    monkeypatch.setattr(arrears, "PATIENCE", pd.Timedelta(0))
    assert gate_flow("forgotten", return_state=True).name != EMPTY
    (event,) = until(lambda: api.events("forgotten", "ope.run.failed"))
    assert event["reason"].startswith(f"{day} passed the gate, but was never evaluated")


def test_a_ticket_in_a_copied_run_stands_for_its_window(api, tmp_path, monkeypatch):
    write_night(tmp_path, night(0))
    served = write_study(tmp_path, "copied")
    monkeypatch.setenv(STUDIES, str(served.path))
    ticket = hand_over(gate(served, 0))
    other = run_flow("copied", ticket=ticket, candidates=["a=always:A"], return_state=True)
    assert other.message.startswith("a on reward: worse")
    shutil.rmtree(served.store.private("waiting") / ticket)
    assert run_flow("copied", ticket=ticket, return_state=True).is_completed()
    assert [point.label for point in trend(served).series[0].points] == ["2026-03-01"]


def test_a_fault_of_ours_in_the_gate_is_announced(api, tmp_path, monkeypatch):
    write_night(tmp_path, night(0))
    monkeypatch.setenv(STUDIES, str(write_study(tmp_path, "faulty").path))
    monkeypatch.setattr(snapshot, "read_window", lambda *given: 1 / 0)
    assert gate_flow("faulty", first_day="2026-03-01", return_state=True).is_failed()
    (event,) = until(lambda: api.events("faulty", "ope.run.failed"))
    assert event["reason"].startswith("ZeroDivisionError")


def test_our_own_server_is_not_called_through_a_proxy(tmp_path):
    night(0).to_csv(tmp_path / "log.csv", index=False)
    env, seen = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}, []
    with listening(lambda request: seen.append(request.path) or (403, b"")) as port:
        env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{port}")
        done = ope("validate", tmp_path / "log.csv", env=env | {"PREFECT_HOME": str(tmp_path)})
    assert (done.returncode, seen) == (0, []), done.stderr
