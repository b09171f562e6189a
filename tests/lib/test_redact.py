import pickle
import traceback

import pytest

from ope_lib import Study
from ope_lib.errors import ReadError, discreetly, in_full
from ope_lib.redact import WITHHELD, private, public, redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me:secret@db:5432/logs", "postgresql://***@db:5432/logs"),
        ("postgresql://me@corp:p@ss/w?o#r d@db/logs", "postgresql://***@db/logs"),
        ("postgresql://me:12/34@db/logs", "postgresql://***@db/logs"),
        ("https://token@host/log.csv", "https://***@host/log.csv"),
        ("file:https://host/a.csv?sig=secret&x=1 failed", "file:https://host/a.csv?*** failed"),
        ("'ftp://a:b@one/x', 'ftp://c:d@two/y'", "'ftp://***@one/x', 'ftp://***@two/y'"),
        ("mssql://db/logs?user=me&password=a:b@c", "mssql://db/logs?***"),
        ("host=db password='a b' PWD=c;", "host=db password=*** PWD=***;"),
        (
            "Cannot read 'https://host/a.csv?ey.J'x': 403",
            "Cannot read 'https://host/a.csv?***': 403",
        ),
        ("https://host/a.csv#key.", "https://host/a.csv#***."),
        ("az://logs/a.csv?0123456789abcdef", "az://logs/a.csv?***"),
        ("AccountKey=a+b==;api_key = 'c d'", "AccountKey=***;api_key = ***"),
        ("s3://bucket/me@work/day-?.csv", "s3://bucket/me@work/day-?.csv"),
        ("logs/me@work:1.csv", "logs/me@work:1.csv"),
    ],
)
def test_urls(text, shown):
    assert redact(text) == shown == redact(shown)


def test_a_secret_quoted_apart_from_its_url():
    url = "postgresql://me:a%2Fb@tail@db/logs?key=signed"
    assert redact("no host 'tail@db' for a/b, signed", url) == "no host '***@db' for ***, ***"


@pytest.mark.parametrize(
    ("query", "stored"),
    [
        (
            "select * from t where k = 'it''s' and n > 10",
            "select * from t where k = *** and n > 10",
        ),
        ("select * from dblink('host=a password=b', $q$x'y$q$)", "select * from dblink(***, ***)"),
        (
            'select a -- it\'s ann\nfrom t where k = "v" /* c */',
            "select a ***\nfrom t where k = *** ***",
        ),
        (r"select 'a\'b', 'c' from t", "select ***"),
        (
            "select x12345 from t where phone = 4915112345678",
            "select x12345 from t where phone = ***",
        ),
    ],
)
def test_a_query_is_stored_without_its_values(query, stored):
    assert Study(query=query).model_dump(mode="json")["query"] == stored


def test_a_value_that_a_database_quotes_from_the_query():
    assert redact('near "hunter2": error', query="select 'hunter2'") == 'near "***": error'


def test_no_option_of_a_study_keeps_a_secret():
    url = "file:https://ann:hunter2@host/a.csv?hunter3"
    study = Study(pair_features=url, sheet=url, version={"new": url})
    assert "hunter" not in study.model_dump_json() + repr(study)
    assert study.pair_features == [url]


@pytest.mark.parametrize(
    "value", ["ann", "a@b ann", "a\u203a ann", "\u2039a\u203a\nann", "ann" * 99]
)
def test_what_is_private_is_withheld_whole(value):
    message = redact(f"tcp://host:80, line 3: {private(value)}. Mend it.")
    assert "ann" in message and public(message) == f"tcp://host:80, line 3: {WITHHELD}. Mend it."


@pytest.mark.parametrize("error", [ReadError(f"line 3: {private('ann')}"), KeyError("ann")])
def test_a_stand_in_holds_no_row_and_the_caller_gets_the_error_itself(error):
    @discreetly
    def work():
        raise error from ValueError(error.args[0])

    with pytest.raises(Exception) as stored:
        work()
    assert isinstance(stored.value, ReadError) == isinstance(error, ReadError)
    assert b"ann" not in pickle.dumps(stored.value.__reduce__())
    assert "ann" not in "".join(traceback.format_exception(stored.value))
    with pytest.raises(type(error)) as raised, in_full():
        work()
    assert raised.value is error
