import pytest

from ope_lib import DataError
from ope_lib.history.requests import requested
from ope_lib.history.served import STUDIES, Served, load_all
from tests.nights import write_study


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "offers").mkdir()
    for name in ("offers/new.csv", "other.csv"):
        (tmp_path / name).write_text("id,action\n")
    (tmp_path / "offers/link.csv").symlink_to(tmp_path / "other.csv")
    policies = {"own": "python:own.py:choose"}
    return write_study(tmp_path, allow="offers", allow_columns="q_*", policies=policies)


@pytest.mark.parametrize(
    "spec",
    [
        "python:own.py:choose",
        " PYTHON :os:getcwd",
        "greedy:python:own.py:choose",
        "softmax:1:greedy: Python:own.py:choose",
        "skops:offers/new.csv",
        "file:other.csv",
        "vw:other.csv",
        "greedy:file:other.csv",
        "file:offers/../other.csv",
        "file:offers/link.csv",
        "file:offers",
        "file:offers/*.csv",
        "file:~/other.csv",
        "file:file://offers/new.csv",
        "file:sqlite:///offers/new.csv",
        "column:email",
        "softmax:1:e",
        "logged:salary",
        "greedy:" * 400 + "p_",
    ],
)
def test_a_run_names_no_code_and_no_file_that_the_study_does_not_allow(shop, spec):
    with pytest.raises(DataError):
        requested(shop, [f"x={spec}"], [], None)


def test_a_run_may_name_the_studys_candidates_columns_and_allowed_files(shop, tmp_path):
    asked = ["own", "a = always:A", "g=greedy:q_", "f=file:offers/new.csv"]
    assert requested(shop, asked, [], None).policies == {
        "own": shop.study.policies["own"],
        "a": "always:A",
        "g": "greedy:q_",
        "f": f"file:{tmp_path.resolve()}/offers/new.csv",
    }


def test_other_metrics_keep_the_guardrails_and_drop_what_was_set_for_the_old(tmp_path):
    served = write_study(
        tmp_path,
        min_lift={"reward": 1},
        lower_is_better="wait",
        guardrails="wait",
        predictions="q_",
        allow_columns="sales",
    )
    with pytest.raises(DataError, match="allow_columns"):
        requested(served, [], ["salary"], None)
    study = requested(served, [], ["sales"], None)
    assert (study.row_metrics, study.lower_is_better) == (["sales", "wait"], ["wait"])
    assert (study.min_lift, study.predictions) == ({}, None)


def test_a_run_reaches_only_the_served_studies(shop, tmp_path, monkeypatch):
    other = write_study(tmp_path, "other")
    monkeypatch.setenv(STUDIES, str(shop.path))
    assert Served.named("shop").path == shop.path
    for name in ("other", str(other.path)):
        with pytest.raises(DataError, match="is served"):
            Served.named(name)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": None}, "needs the time"),
        ({"start": "2026-01-01"}, "Take those out"),
        ({"version": {"c": "2"}}, "cannot name 'c'"),
        ({"fail_on": "volumes"}, "Did you mean 'volume'"),
        ({"lower_is_better": "Reward"}, "Did you mean 'reward'"),
        ({"policies": None}, "no candidate"),
    ],
)
def test_a_slip_in_the_study_is_named(tmp_path, options, words):
    with pytest.raises(DataError, match=words):
        write_study(tmp_path, **options)


def test_two_studies_do_not_share_a_store(tmp_path):
    files = [str(write_study(tmp_path, name, store="kept").path) for name in ("a", "b")]
    with pytest.raises(DataError, match="Two studies have the store"):
        load_all(files)
