"""Plant a secret and a personal value in every input, and search all that a tracked run writes."""

import base64
import json
import os
import re
import sqlite3
import threading
from contextlib import closing, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events import emit_event
from prefect.logging.handlers import APILogHandler
from prefect.settings import temporary_settings
from sklearn.linear_model import Ridge

from ope_lib import DataError, Study, pipeline
from ope_lib.flows import evaluate_flow
from ope_lib.flows.served import run_flow
from ope_lib.history.served import STUDIES
from tests.nights import midnight, night, write_study
from tests.serving import Api, until


class Site(SimpleHTTPRequestHandler):
    """Serves the inputs, and receives the notifications."""

    def do_POST(self):
        self.server.received.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *words):
        pass


@pytest.fixture
def world(prefect_server, tmp_path):
    """`mark` is in every planted value, and only in those."""
    inputs, written, mark = tmp_path / "in", tmp_path / "written", f"planted{uuid4().hex[:8]}"
    (written / "scratch").mkdir(parents=True)
    inputs.mkdir()
    site = ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=inputs))
    site.received = []
    threading.Thread(target=site.serve_forever, daemon=True).start()
    log, host = night(0), f"127.0.0.1:{site.server_port}"
    person = np.maximum(np.arange(len(log)), 99)  # the first has a hundred rows
    log["id"] = [f"{mark}id{row}" for row in log.index]
    log["user"] = [f"{mark}unit{each}" for each in person]
    log["email"] = [f"{mark}feature{each}@example.org" for each in person]
    log["town"] = np.where(person < 102, f"{mark}segment", "Leeds")
    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    with temporary_settings({name: prefect_server.env[name] for name in names}):
        yield SimpleNamespace(
            inputs=inputs,
            written=written,
            mark=mark,
            log=log,
            host=host,
            received=site.received,
            url=lambda name: f"http://ann:{mark}password@{host}/{name}?{mark}token",
            api=Api(prefect_server.api_url, prefect_server.password),
        )
    site.shutdown()


def leaks(world):
    """The planted values in the outputs, scratch, the store, Prefect's home and notifications."""
    APILogHandler().flush()
    last = uuid4().hex
    emit_event("flushed", {"prefect.resource.id": f"ope.study.{last}"})
    until(lambda: world.api.events(last, "flushed"))
    contents = {"notifications": b" ".join(world.received)}
    for path in [*world.written.rglob("*"), *Path(os.environ["PREFECT_HOME"]).rglob("*")]:
        with suppress(FileNotFoundError, IsADirectoryError):
            contents[path.name + str(path.stat().st_ino)] = path.read_bytes()
    assert any(last.encode() in content for content in contents.values())
    return {
        (name, found.decode())
        for name, content in contents.items()
        for found in re.findall(rf"{world.mark}[a-z]*".encode(), content + decoded(content))
    }


def decoded(content):
    """Charts and pickles are kept as base64."""
    runs = re.findall(rb"[A-Za-z0-9+/]{40,}", content.replace(b"\\n", b""))
    return b"".join(base64.b64decode(run[: len(run) // 4 * 4]) for run in runs)


def options(world):
    world.log.to_csv(world.inputs / "log.csv", index=False)
    return {
        "log": world.url("log.csv"),
        "policies": {"b": "always:B"},
        "id": "id",
        "unit": "user",
        "features": ["age", "email", "town"],
        "segment": ["email", "town"],
        "reward_model": "linear",
        "scratch": str(world.written / "scratch"),
    }


def side_files(world):
    ids = world.log[["id"]]
    ids.assign(A=0.2, B=0.8).to_csv(world.inputs / "new.csv", index=False)
    ids.assign(A=world.log.age, B=1).to_csv(world.inputs / "pairs.csv", index=False)
    ids.assign(reward=world.log.pop("reward")).to_csv(world.inputs / "rewards.csv", index=False)
    pd.DataFrame({"action": ["A", "B"], "size": [1, 2]}).to_csv(
        world.inputs / "actions.csv", index=False
    )
    return options(world) | {
        "policies": {"new": f"file:{world.url('new.csv')}"},
        "pair_features": [f"file:{world.url('pairs.csv')}"],
        "reward_file": world.url("rewards.csv"),
        "action_features": world.url("actions.csv"),
    }


def query(world, ending=""):
    with closing(sqlite3.connect(world.inputs / "log.db")) as database:
        world.log.to_sql("log", database, index=False)
    text = f"select * from log where email != '{world.mark}literal' /* {world.mark}comment */"
    return options(world) | {"log": f"sqlite:///{world.inputs}/log.db", "query": text + ending}


def bad_query(world):
    return query(world, f" '{world.mark}stray'")


def bad_cell(world):
    world.log["reward"] = world.log.reward.astype(str).mask(
        world.log.index == 7, f"{world.mark}cell"
    )
    return options(world)


def dropped_cell(world):
    return bad_cell(world) | {"drop_invalid": True}


def repeated_id(world):
    world.log.loc[7, "id"] = world.log.id[6]
    return options(world)


def bad_side_cell(world):
    chosen = side_files(world)
    path = world.inputs / "new.csv"
    path.write_text(path.read_text().replace("0.2", f"{world.mark}cell", 1))
    return chosen


def bad_line(world, line="{},1,2\n"):
    chosen = options(world)
    with (world.inputs / "log.csv").open("a") as file:
        file.write(line.format(f"{world.mark}line"))
    return chosen


def open_quote(world):
    return bad_line(world, '"{},1,2\n')


def bad_vw_line(world):
    (world.inputs / "log.vw").write_text(
        f"1:0:0.5 | a\n2:{world.mark}cost:0.5 | {world.mark}word\n"
    )
    return {"log": world.url("log.vw"), "policies": {"even": "uniform"}}


def absent_log(world):
    return options(world) | {"log": world.url("absent.csv")}


def failed_suite(world):
    rule = {
        "type": "expect_column_values_to_be_in_set",
        "kwargs": {"column": "town", "value_set": ["Leeds"]},
    }
    (world.inputs / "suite.json").write_text(json.dumps({"name": "towns", "expectations": [rule]}))
    return options(world) | {"suite": str(world.inputs / "suite.json")}


def raising_candidate(world):
    path = world.inputs / "rule.py"
    path.write_text("def choose(rows):\n    raise ValueError(f'who is {rows.email.iloc[0]}')\n")
    return options(world) | {"policies": {"rule": f"python:{path}:choose"}}


def raising_model(world):
    class Failing(Ridge):
        def fit(self, *data, **weights):
            raise ValueError(f"who is {world.mark}model")

    return options(world) | {"reward_model": Failing()}


@pytest.mark.parametrize("plant", [side_files, query, dropped_cell])
def test_a_run_that_passes_keeps_nothing(world, plant):
    result = evaluate_flow(Study(**plant(world)), world.written / "out")
    assert [part.label for part in result.policy().segments["town"]] == ["Leeds", "(other)"]
    assert leaks(world) == set()


@pytest.mark.parametrize(
    ("plant", "shown"),
    [
        (bad_cell, "cell"),
        (repeated_id, "id"),
        (bad_side_cell, "cell"),
        (bad_line, "line"),
        (open_quote, "line"),
        (bad_vw_line, "cost"),
        (failed_suite, "segment"),
        (raising_candidate, "feature"),
        (raising_model, "model"),
        (bad_query, None),
        (absent_log, None),
    ],
)
def test_a_run_that_fails_tells_the_value_to_its_caller_alone(world, plant, shown):
    with pytest.raises(DataError) as failure:
        evaluate_flow(Study(**plant(world)), world.written / "out")
    told = re.findall(rf"{world.mark}([a-z]*)", str(failure.value))
    assert shown in told if shown else told == []
    assert not {"password", "token"} & set(told)
    assert leaks(world) == set()


def test_an_unexpected_fault_is_stored_without_its_text(world, monkeypatch):
    monkeypatch.setattr(pipeline, "total_shard", lambda *stage: {}[world.log.email[0]])
    with pytest.raises(KeyError, match=world.mark):
        evaluate_flow(Study(**options(world)))
    assert leaks(world) == set()


@pytest.mark.parametrize("plant", [side_files, bad_cell, bad_line, raising_candidate])
def test_a_served_run_stores_and_sends_nothing(world, plant, monkeypatch):
    name = f"team{uuid4().hex}"
    body = {"subject": "{{subject}}", "body": "{{body}}"}
    CustomWebhookNotificationBlock(name=name, url=f"http://{world.host}", json_data=body).save(name)
    serving = {"store": str(world.written / "store"), "notify": f"custom-webhook/{name}"}
    served = write_study(world.inputs, name, **plant(world), **serving)
    monkeypatch.setenv(STUDIES, str(served.path))
    state = run_flow(name, midnight(0), midnight(1), return_state=True)
    assert state.is_completed() == (plant is side_files)
    assert world.received
    assert leaks(world) == set()
