import pytest

from ope_lib.redact import redact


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
        ("s3://bucket/me@work/day-?.csv", "s3://bucket/me@work/day-?.csv"),
        ("logs/me@work:1.csv", "logs/me@work:1.csv"),
    ],
)
def test_urls(text, shown):
    assert redact(text) == shown


def test_a_secret_quoted_apart_from_its_url():
    url = "postgresql://me:a%2Fb@tail@db/logs?key=signed"
    assert redact("no host 'tail@db' for a/b, signed", url) == "no host '***@db' for ***, ***"
