import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

import ope_lib
from ope_lib.parallel import on_progress
from ope_lib.simulate.worlds import World


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    with LocalCluster(dashboard_address=None, **options) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("log"), World(24_000, 5, rows_per_user=4).draw(0)
    log = draw.log.join(pd.DataFrame(draw.candidate).add_prefix("p_"))
    for number, rows in enumerate(np.split(log.index, 12)):
        log.loc[rows].to_parquet(folder / f"part-{number:02}.parquet")
    return {"log": folder, "policies": {"new": "probs:p_"}, "features": ["x*"], "segment": "x0"}


@pytest.fixture(autouse=True)
def a_job_for_each_file(monkeypatch):
    monkeypatch.setattr("ope_lib.log.formats.parquet._SMALL_ROWS", 0)


def test_a_cluster_gives_the_single_machine_result(cluster, study):
    assert ope_lib.evaluate(**study, cluster=cluster.scheduler_address) == ope_lib.evaluate(**study)


@pytest.mark.parametrize(
    "options",
    [
        {"episode": "journey", "step": "visit"},
        {"id": "id", "select": True, "metrics": {"slow": "quantile(x1, 0.9)"}, "features": "x0"},
    ],
)
def test_also_for_episodes_and_for_a_candidate_joined_on_disk(cluster, options, monkeypatch):
    monkeypatch.setattr("ope_lib.log.join.MEMORY_CELLS", 100)
    rows = np.arange(3000)
    log = World(3000, 3).draw(0).log.assign(id=rows, journey=rows // 3, visit=rows % 3)
    picks = pd.DataFrame({"id": rows[::-1], "action": rows % 3})
    study = {"log": log, "policies": {"even": "uniform", "joined": picks}, "id": "id", **options}
    assert ope_lib.evaluate(**study, cluster=cluster.scheduler_address) == ope_lib.evaluate(**study)


def test_also_when_a_worker_is_killed_midway(cluster, study):
    killed = []

    def kill_a_worker(stage, done, total):
        if (stage, done) == ("Scoring", 2):
            killed.append(psutil.Process(next(iter(cluster.workers.values())).pid))
            killed[0].kill()

    token = on_progress.set(kill_a_worker)
    try:
        result = ope_lib.evaluate(**study, cluster=cluster.scheduler_address)
    finally:
        on_progress.reset(token)
    assert killed and not killed[0].is_running()
    assert result == ope_lib.evaluate(**study)
