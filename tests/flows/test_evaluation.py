import asyncio
import json
import os
import socket
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from prefect import flow
from prefect.runner import Runner
from prefect.settings import temporary_settings
from sklearn.linear_model import Ridge

import ope_lib
from ope_lib import DataError, GateError, Result, Study, pipeline
from ope_lib.deployments.definitions import deploy
from ope_lib.flows import evaluate_flow, learn_flow, plan_flow, validate_flow
from ope_lib.flows.learning import relearn_flow
from ope_lib.gate.gx import validator
from ope_lib.history.served import STUDIES
from ope_lib.log import table
from ope_lib.simulate.examples import journeys
from ope_lib.tasks import publishing
from ope_lib.tasks.steps import own_folder
from tests.nights import night, write_night, write_study
from tests.serving import Api, ope, until


@pytest.fixture
def api(prefect_server):
    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    with temporary_settings({name: prefect_server.env[name] for name in names}):
        yield Api(prefect_server.api_url, prefect_server.password)


def study(log=None, **options):
    return Study(log=night(0) if log is None else log, **{"policies": {"b": "always:B"}} | options)


def finished_tasks(api, state, count):
    def finished():
        tasks = api.tasks(str(state.state_details.flow_run_id))
        done = {name: t for name, t in tasks.items() if t["state_type"] in ("COMPLETED", "FAILED")}
        return len(done) >= count and done

    return until(finished)


def test_episodes_from_a_file_get_the_same_result_as_from_python(api, tmp_path):
    log = journeys(1000, 0).log.sample(frac=1, random_state=0)
    log.to_csv(file := tmp_path / "visits.csv", index=False)
    options = {"episode": "customer", "step": "visit", "reward": "order", "folds": 2}
    options |= {"policies": {"generous": "probs:p_"}, "features": "coupons_had"}
    tracked, direct = evaluate_flow(study(file, **options)), ope_lib.evaluate(log, **options)
    pd.testing.assert_frame_equal(tracked.to_frame(), direct.to_frame())


def test_each_step_is_a_task_and_the_artifacts_hold_the_verdict(api, tmp_path):
    state = evaluate_flow(study(name="Spring sale!"), tmp_path, return_state=True)
    tasks, folds = finished_tasks(api, state, 13), [f"fit fold {n}" for n in range(5)]
    steps = ["read", "validate", "sample", folds, "gather models", "score shard 0", "estimate b"]
    names, before = {task["id"]: name for name, task in tasks.items()}, set()
    for step in [*steps, "save", "publish"]:
        for name in (step := {step} if isinstance(step, str) else set(step)):
            assert {
                names[e["id"]] for e in tasks[name]["task_inputs"].get("wait_for", [])
            } == before
        before = step
    said = ["600 rows", "passed the data gate", "models on 480 rows", "On 'reward': better"]
    until(lambda: all(words in api.logs(str(state.state_details.flow_run_id)) for words in said))
    artifacts = api.artifacts(str(state.state_details.flow_run_id))
    assert (
        "b on reward: better"
        in artifacts[publishing.artifact_key("Spring sale!", "report")]["description"]
    )
    (row,) = json.loads(artifacts[publishing.artifact_key("Spring sale!", "table")]["data"])
    result = Result.load(tmp_path / "result.json")
    assert row["lift"] == pytest.approx(result.metrics["reward"].policies["b"].lift.point, 1e-5)
    assert result == state.result() == ope_lib.evaluate(study=study(name="Spring sale!"))
    assert (tmp_path / "report.html").exists() and (tmp_path / "gate-suite.json").exists()


def test_gx_judges_every_row_of_the_named_columns(api, monkeypatch):
    seen, validate = Counter(), validator.validate

    def watched(expectations, frame):
        seen.update({(each.expectation_type, each.column): len(frame) for each in expectations})
        return validate(expectations, frame)

    monkeypatch.setattr(validator, "validate", watched)
    log = night(0, 40_000).rename(columns={"propensity": "p(a)"})
    validate_flow(study(log, propensity="p(a)", id="id"))
    assert seen["expect_column_values_to_be_between", "p(a)"] == 40_000
    for column in ("action", "reward", "id"):
        assert seen["expect_column_values_to_not_be_null", column] == 40_000

    def doubting(expectations, frame):
        return validate(expectations, frame.assign(reward=np.nan))

    monkeypatch.setattr(validator, "validate", doubting)
    with pytest.raises(GateError, match="Great Expectations finds 600 bad rows"):
        validate_flow(study())


def test_a_fold_retries_alone_and_a_rerun_reuses_only_folds_that_still_hold(api, monkeypatch):
    fitted, fit, estimate = [], pipeline.fit_fold, pipeline.estimate

    def flaky(setting, training, fold):
        fitted.append(fold)
        if fitted.count(3) == 1 and fold == 3:
            raise OSError("a passing fault")
        return fit(setting, training, fold)

    def starved(*arguments):
        raise MemoryError

    monkeypatch.setattr(pipeline, "fit_fold", flaky)
    monkeypatch.setattr(pipeline, "estimate", starved)
    changed = night(0).assign(reward=lambda log: log.reward.mask(log.index == 7, 2))
    for log, fits in ((night(0), [0, 1, 2, 3, 3, 4]), (changed, [0, 0, 1, 1, 2, 2, 3, 3, 3, 4, 4])):
        with pytest.raises(MemoryError):
            evaluate_flow(study(log))
        assert sorted(fitted) == fits
    monkeypatch.setattr(pipeline, "estimate", estimate)
    kept = set(own_folder("fits").iterdir())
    assert all(folder.stat().st_mode & 0o077 == 0 for folder in kept)
    result = evaluate_flow(study())
    assert len(fitted) == 11 and len(kept - set(own_folder("fits").iterdir())) == 1
    assert result == ope_lib.evaluate(study=study())


def test_shards_are_tasks_and_scores_stream_to_a_file(api, monkeypatch, tmp_path):
    monkeypatch.setattr(table, "PART_ROWS", 20)
    monkeypatch.setattr(pipeline, "SHARD_ROWS", 20)
    state = evaluate_flow(study(), None, tmp_path / "scores.parquet", return_state=True)
    shards = [name for name in finished_tasks(api, state, 20) if name.startswith("score shard")]
    assert len(shards) == pipeline.MOST_SHARDS
    mean = pd.read_parquet(tmp_path / "scores.parquet").score.mean()
    assert mean == pytest.approx(state.result().policy().value.point)


def test_a_failed_gate_is_published_and_stops_before_training(api, tmp_path):
    log = night(0).assign(propensity=lambda log: log.propensity.mask(log.index == 17, 35))
    state = evaluate_flow(study(log), tmp_path, return_state=True)
    with pytest.raises(GateError):
        state.result()
    tasks = finished_tasks(api, state, 4)
    assert set(tasks) == {"read", "validate", "save", "publish"}
    assert tasks["validate"]["run_count"] == 1
    findings = api.artifacts(str(state.state_details.flow_run_id))["study-gate-table"]
    row = json.loads(findings["data"])[0]
    assert (row["status"], row["column"], row["rows"]) == ("fail", "propensity", 1)
    assert "row 17" in row["example"] and "a density" in row["finding"]
    assert not Result.load(tmp_path / "result.json").gate.passed


class Watched(pd.DataFrame):
    def __reduce_ex__(self, protocol):
        Watched.pickled = True
        return super().__reduce_ex__(protocol)


def test_live_objects_are_neither_sent_nor_hashed(api):
    log = Watched(night(0, 50_000).assign(action=lambda log: (log.action == "B").astype(int)))
    policies = {"array": np.tile([0.2, 0.8], (len(log), 1)), "rule": lambda rows: rows.age % 2}
    live = study(log, policies=policies, features="age", reward_model=Ridge())
    state = evaluate_flow(live, return_state=True)
    assert state.result().metrics == ope_lib.evaluate(study=live).metrics
    sent = api.get(f"/flow_runs/{state.state_details.flow_run_id}")["parameters"]["study"]
    assert (sent["log"], sent["policies"]["array"]) == (["<Watched>"], "<ndarray>")
    assert not hasattr(Watched, "pickled")


def test_it_runs_inside_a_users_flow(api):
    @flow
    def nightly():
        return validate_flow.with_options(name="ours")(study())

    assert nightly().gate.passed


@pytest.fixture
def flaky_site():
    """Serves a log, after refusing as many requests as `refusals` holds."""
    content, refusals = night(0).to_csv(index=False).encode(), []

    class Site(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(refusals.pop() if refusals else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    server = HTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://ann:hunter2@127.0.0.1:{server.server_port}/log.csv?sig=s3cr3t", refusals
    server.shutdown()


@pytest.mark.parametrize(
    ("refusals", "tries", "ends"), [([503] * 2, 3, True), ([403] * 9, 1, False)]
)
def test_only_a_passing_fault_is_retried_and_no_secret_is_sent(
    api, flaky_site, refusals, tries, ends
):
    url, waiting = flaky_site
    waiting += refusals
    state = evaluate_flow(study(url), return_state=True)
    assert state.is_completed() == ends
    tasks = finished_tasks(api, state, 5 if ends else 1)
    assert tasks["read"]["run_count"] == tries
    run = str(state.state_details.flow_run_id)
    until(lambda: "sign_out" in api.logs(run))
    known = str([api.get(f"/flow_runs/{run}"), tasks, api.logs(run), api.artifacts(run)])
    assert "log.csv" in known and "hunter2" not in known and "s3cr3t" not in known


def test_if_publishing_fails_the_result_is_on_disk(api, monkeypatch, caplog):
    def refuse(*arguments):
        raise OSError("no room for artifacts")

    monkeypatch.setattr(publishing, "create_table_artifact", refuse)
    with pytest.raises(OSError):
        evaluate_flow(study())
    folder = caplog.text.partition("The result is in ")[2].partition(".\n")[0]
    assert Result.load(f"{folder}/result.json").all_better


def test_a_server_that_is_down_or_wants_a_password_is_named(prefect_server):
    with closing(socket.socket()) as ours:
        ours.bind(("127.0.0.1", 0))
        for url, words in [
            (f"http://127.0.0.1:{ours.getsockname()[1]}/api", "No Prefect server answers"),
            (prefect_server.api_url, "wants a password"),
        ]:
            with (
                temporary_settings({"PREFECT_API_URL": url}),
                pytest.raises(DataError, match=words),
            ):
                evaluate_flow(study())


PROBE = """
import os, httpx
from prefect.settings import get_current_settings

def choose(rows):
    url = get_current_settings().api.url
    print("unsigned:", httpx.get(f"{url}/admin/version").status_code, os.environ["DO_NOT_TRACK"])
    return ["B"] * len(rows)
"""


def test_with_no_server_the_command_uses_a_secured_one_and_stays_quiet(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "profiles.toml").write_text(
        'active = "mine"\n[profiles.mine]\nPREFECT_SERVER_EPHEMERAL_ENABLED = "false"\n'
    )
    (tmp_path / "probe.py").write_text(PROBE)
    night(0).assign(propensity=7).to_csv(tmp_path / "log.csv", index=False)
    env = os.environ | {"PREFECT_HOME": str(home), "DO_NOT_TRACK": "0"}
    words = ["evaluate", "log.csv", "--policy", "b=python:probe.py:choose"]
    done = ope(*words, env=env, cwd=tmp_path)
    assert done.returncode == 3 and "must lie in (0, 1]" in done.stdout
    said = {line for line in done.stderr.splitlines() if not line.endswith("%")}
    assert said == {"unsigned: 401 1"}
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        states = database.execute("SELECT state_name FROM task_run ORDER BY start_time").fetchall()
    assert states == [("Completed",), ("Failed",), ("Completed",)]


def test_unreadable_input_is_one_line_and_exit_code_2(prefect_server, tmp_path):
    done = ope("validate", "absent.csv", env=prefect_server.env, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "ope: There is no file 'absent.csv'. Check the path.\n"


def test_a_pick_and_a_plan_are_tasks_and_the_plan_is_published(api, tmp_path):
    asked = study(policies={"a": "always:{A,B}"}, select=True, detect="10%")
    state = plan_flow(asked, tmp_path, return_state=True)
    assert state.result() == ope_lib.plan(study=asked)
    assert {"select", "plan next log", "publish"} <= finished_tasks(api, state, 15).keys()
    assert json.loads((tmp_path / "plan.json").read_text())["rows"] == state.result().rows


def test_learning_is_a_flow_that_saves_its_policy(api, tmp_path):
    options = {"features": "age", "folds": 2, "cost": {"B": 1}, "budget": 0.5}
    state = learn_flow(Study(log=night(0, lift=0.3), **options), tmp_path, return_state=True)
    tasks = finished_tasks(api, state, 14)
    assert {"hold out", "fit the policy", "estimate random", "save"} <= tasks.keys()
    assert state.result().result.learning.spend["learned"].point == pytest.approx(0.5, abs=0.1)
    assert ope_lib.load_policy(tmp_path).actions == ["A", "B"]


def test_a_served_study_relearns_on_its_own_schedule(api, tmp_path, monkeypatch):
    write_night(tmp_path, night(0, lift=0.3))
    options = {"features": "age", "folds": 2, "schedule": "0 3 * * *", "relearn": "0 9 * * 1"}
    served = write_study(tmp_path, "relearning", policies={"new": "learned:p"}, **options)
    monkeypatch.setenv(STUDIES, str(served.path))
    relearning = asyncio.run(deploy(served, Runner()))[-1]
    (schedule,) = api.get(f"/deployments/{relearning}")["schedules"]
    assert schedule["schedule"]["cron"] == "0 9 * * 1"
    relearn_flow("relearning")
    assert set(ope_lib.load_policy(tmp_path / "p").predict(night(1))) == {"B"}
