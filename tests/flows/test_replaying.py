import json

import pytest
from prefect.settings import temporary_settings

import ope_lib
from ope_lib import DataError, Replay, Study
from ope_lib.flows import replay_flow
from ope_lib.flows.served import gate_flow, run_flow
from ope_lib.history.requests import requested
from ope_lib.online.learners import Thompson
from ope_lib.online.options import Replaying
from tests.nights import night, write_study
from tests.serving import Api, until


@pytest.fixture
def api(prefect_server):
    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    with temporary_settings({name: prefect_server.env[name] for name in names}):
        yield Api(prefect_server.api_url, prefect_server.password)


def test_no_form_can_name_a_learners_code(api, tmp_path):
    (code := tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    for flow in (gate_flow, run_flow):
        assert not {"how", "learner"} & flow.parameters.properties.keys()
    served = write_study(tmp_path, allow=".")
    for spec in (f"{code}:learner", f"python:{code}:learner"):
        with pytest.raises(DataError):
            requested(served, [f"learner={spec}"], [], None)
        with pytest.raises(DataError, match="There is no learner"):
            replay_flow({"log": "log.csv"}, {"learner": spec})  # as a form would send them
    assert not (tmp_path / "ran").exists()


def test_a_replay_is_a_flow_that_publishes_its_curve_and_not_its_learner(api, tmp_path):
    study, learner = Study(log=night(0, lift=0.3), name="shop", folds=2), Thompson()
    learner.secret = "planted"
    state = replay_flow(study, Replaying(learner=learner), tmp_path, return_state=True)
    found, run = state.result(), str(state.state_details.flow_run_id)
    assert found == Replay.load(tmp_path) == ope_lib.replay(study=study, learner=learner)
    until(lambda: {"validate", "replay rows", "judge learner", "publish"} <= api.tasks(run).keys())
    artifacts = api.artifacts(run)
    assert found.verdict in artifacts["shop-replay"]["description"]
    assert json.loads(artifacts["shop-replay-curve"]["data"])[-1]["last_step"] == found.steps
    assert api.get(f"/flow_runs/{run}")["parameters"]["how"]["learner"] == "<Thompson>"
