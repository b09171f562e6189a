"""Reading from a real PostgreSQL, and from S3 and web servers on this computer."""

import gzip
import os
import pickle
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import traceback
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import boto3
import fsspec
import pandas as pd
import psycopg
import pytest
from moto.server import ThreadedMotoServer

from ope_lib import DataError
from ope_lib.errors import ReadError

SECRET = "hunter2xyzzy"
FRAME = pd.DataFrame({"action": ["007", "None"], "reward": [1.5, 0.0]})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def failure(read, *sources, **options):
    with pytest.raises(DataError) as caught:
        read(*sources, **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


def assert_no_secret(log):
    assert SECRET not in repr([log.table, log.locate(0)])


@pytest.fixture(scope="module")
def postgres(program):
    programs = Path(program("initdb", Path("/usr/lib/postgresql").glob("*/bin"))).parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(SECRET)
        run = partial(subprocess.run, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        setup = ["-U", "ope", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        run([programs / "initdb", "-D", "data", *setup])
        options = f"-p {port} -h 127.0.0.1 -k {folder}"
        run([programs / "pg_ctl", "-D", "data", "-l", "log", "-o", options, "start"])
        try:
            yield f"postgresql://ope:{SECRET}@127.0.0.1:{port}/postgres"
        finally:
            run([programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop"])


def test_postgres_types(read, postgres):
    query = """
        SELECT * FROM (VALUES
            (4611686018427387905, '50% :off', 1.234::numeric, true, ARRAY['a,b', 'c'],
             '{"age": 30}'::jsonb, timestamptz '2026-03-01 10:00+01'),
            (NULL, 'None', 2, false, ARRAY['c'], NULL, NULL)
        ) AS log (id, action, reward, clicked, eligible, "user", time);
    """
    log = read(postgres.replace("postgresql:", "postgres:"), query=query, decimal=",")
    assert log.labels("id") == ["4611686018427387905", None]
    assert log.labels("action") == ["50% :off", "None"]
    assert (log.numbers("reward"), log.numbers("clicked")) == ([1.234, 2], [1, 0])
    assert (log.lists("eligible"), log.labels("user.age")) == ([["a,b", "c"], ["c"]], ["30", None])
    assert pd.Timestamp(log.labels("time")[0]) == pd.Timestamp("2026-03-01 09:00Z")
    assert_no_secret(log)


def test_postgres_many_rows_and_none(read, postgres):
    query = "SELECT n AS reward FROM generate_series(1, {}) n"
    log = read(postgres, query=query.format(140_000))
    assert (len(log.parts), sum(log.numbers("reward"))) == (2, sum(range(140_001)))
    empty = read(postgres, query=query.format(0))
    assert (empty.columns, empty.parts) == (["reward"], [])


def test_postgres_is_never_changed(read, postgres):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 1 AS reward")
        connection.execute("CREATE SEQUENCE counter")
    for query in (
        "DELETE FROM kept RETURNING *",
        "SELECT 1; COMMIT; DROP TABLE kept",
        "SELECT nextval('counter')",
    ):
        failure(read, postgres, query=query)
    assert read(postgres, query="SELECT * FROM kept").rows == 1


def test_postgres_faults(read, postgres):
    missing = failure(read, postgres, query="SELECT * FROM absent")
    refused = failure(read, postgres.replace(SECRET, f"{SECRET}%2Fwrong"), query="SELECT 1")
    assert (type(missing), type(refused)) == (DataError, DataError)
    assert '"absent" does not exist' in str(missing)
    assert "password authentication failed" in str(refused)
    ended = failure(read, postgres, query="SELECT pg_terminate_backend(pg_backend_pid())")
    assert type(ended) is ReadError
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        down = f"postgresql://ope:{SECRET}@127.0.0.1:{unheard.getsockname()[1]}/postgres"
        assert type(failure(read, down, query="SELECT 1")) is ReadError


def test_sqlite_is_never_changed(read):
    path = Path("shop #1.db")
    with closing(sqlite3.connect(path)) as connection:
        FRAME.to_sql("log", connection)
    url, before = f"sqlite:///{path}", path.read_bytes()
    for query in "DROP TABLE log", "WITH t AS (SELECT 1) DELETE FROM log RETURNING *":
        assert "readonly" in str(failure(read, url, query=query))
    assert path.read_bytes() == before
    assert read(url, query="SELECT * FROM log").rows == 2


def test_sqlite_is_not_created_by_a_typo(read):
    assert "no such file" in str(failure(read, "sqlite:///lgo.db", query="SELECT 1"))
    assert not Path("lgo.db").exists()


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", free_port(), verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield boto3.Session().resource("s3").create_bucket(Bucket="logs")
    server.stop()


def test_s3(read, bucket):
    bucket.put_object(Key="all/date=2026-03-01/a.parquet", Body=FRAME.to_parquet())
    bucket.put_object(Key="all/date=2020-01-01/a.parquet", Body=b"PAR1 broken")
    bucket.put_object(Key="all/_SUCCESS", Body=b"")
    assert read("s3://logs/all", start="2026-03-01").rows == 2
    bucket.put_object(Key="all/date=2026-03-02/b", Body=gzip.compress(FRAME.to_csv().encode()))
    for url in ("s3://logs/all/", "s3://logs/all/date=*/*"):
        log = read(url, start="2026-03-01")
        log.table.parts[:] = pickle.loads(pickle.dumps(log.parts))
        assert (log.labels("action"), log.numbers("reward")) == (["007", "None"] * 2, [1.5, 0] * 2)
        assert log.locate(1) == "s3://logs/all/date=2026-03-01/a.parquet, row 2"
        assert_no_secret(log)


def test_s3_faults(read, bucket):
    assert "no such file" in str(failure(read, "s3://logs/absent.csv"))
    assert "AWS_ACCESS_KEY_ID" in str(failure(read, f"s3://dummy:a/{SECRET}@logs/all"))


def test_a_signed_url(read, bucket):
    bucket.put_object(Key="signed.parquet", Body=FRAME.to_parquet())
    place = {"Bucket": "logs", "Key": "signed.parquet"}
    url = bucket.meta.client.generate_presigned_url("get_object", place) + f"&token={SECRET}"
    log = read(url)
    assert log.numbers("reward") == [1.5, 0]
    assert_no_secret(log)
    assert "no such file" in str(failure(read, url.replace("signed.", "absent.")))


class Busy(SimpleHTTPRequestHandler):
    def send_head(self):
        return self.send_error(503) if "busy" in self.path else super().send_head()

    def log_message(self, *_):
        pass


def test_a_web_server_that_serves_only_whole_files(read, tmp_path, monkeypatch):
    # A download may outlast the limit that aiohttp sets on a whole request.
    monkeypatch.setattr("aiohttp.client.DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=1e-6))
    fsspec.get_filesystem_class("http").clear_instance_cache()
    FRAME.to_csv("log.csv")
    FRAME.assign(action="B").to_parquet("log.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Busy, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = f"http://me:{SECRET}@127.0.0.1:{server.server_port}"
        try:
            log = read(f"{site}/log.csv", f"{site}/log.parquet")
            assert log.numbers("reward") == [1.5, 0] * 2
            assert_no_secret(log)
            assert type(failure(read, f"{site}/busy.csv")) is ReadError
            assert type(failure(read, f"{site}/absent.csv")) is DataError
        finally:
            server.shutdown()
