"""What the commands do to the folders that they are given."""

import signal
import subprocess
from importlib.metadata import version

import pytest

from ope_lib import Result
from ope_lib.deployments.cli import main
from tests.nights import night
from tests.serving import OPE, until

EVALUATE = "evaluate log.csv --policy b=always:B --no-track --out out"
DEMO = "demo --no-track --out out --rows"
WAITING = """
import pathlib, time

def choose(rows):
    pathlib.Path("waiting").touch()
    while True:
        time.sleep(0.05)
"""


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    night(0).to_csv("log.csv", index=False)


def ope(line):
    try:
        return main(line.split())
    except SystemExit as end:
        return end.code


def test_asking_for_help_or_misusing_another_command_keeps_the_result():
    assert ope(EVALUATE) == ope(f"{EVALUATE} --help") == 0
    assert ope("report --out out") == 2
    assert Result.load("out").gate.passed


@pytest.mark.parametrize(
    "mistake",
    [
        "--folds many",
        "--policy c=file:absent.csv",
        "--typo",
        "--folds",
        "--require best",
        "--json=1",
    ],
)
def test_a_run_that_fails_leaves_no_old_verdict(tmp_path, mistake):
    assert ope(EVALUATE) == ope(EVALUATE) == 0
    (tmp_path / "out/notes.txt").touch()
    assert ope(f"{EVALUATE} {mistake}") == 2
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["notes.txt"]


def test_a_log_named_like_a_result_is_kept(tmp_path):
    rows = night(0).to_json(orient="records", date_format="iso")
    (tmp_path / "result.json").write_text(rows)
    assert ope("evaluate result.json --policy b=always:B --no-track --out .") == 2
    assert (tmp_path / "result.json").read_text() == rows


def test_a_folder_that_cannot_be_written_is_refused_before_the_log_is_read(capsys):
    assert ope("evaluate absent.csv --policy b=always:B --out log.csv/out") == 2
    assert "Cannot write log.csv/out" in capsys.readouterr().err


def test_the_demo_replaces_only_what_it_wrote(tmp_path):
    assert ope(f"{DEMO} 200") == ope(f"{DEMO} 200") == ope(f"{DEMO} 300") == 0
    assert Result.load("out").rows.used == 300
    for path in (tmp_path / "out/banners.yaml", tmp_path / "out/banners-log.csv"):
        written = path.read_text()
        path.write_text(f"{written}mine\n")
        assert ope(f"{DEMO} 300") == 2
        assert path.read_text() == f"{written}mine\n"
        path.write_text(written)


def test_init_runs_twice_but_keeps_an_edited_study(tmp_path):
    assert ope("init log.csv") == ope("init log.csv") == 0
    (tmp_path / "study.yaml").write_text("mine")
    assert ope("init log.csv") == ope("init log.csv --out log.csv") == 2
    assert (tmp_path / "study.yaml").read_text() == "mine"


def test_a_report_is_not_drawn_beside_another_result_or_over_a_users_page(tmp_path):
    assert ope(EVALUATE) == ope("report out") == 0
    assert ope("validate log.csv --no-track --out gate") == 0
    (tmp_path / "report.html").write_text("mine")
    assert ope("report gate --out out") == ope("report gate --out .") == 2
    assert (tmp_path / "out/report.html").read_text() == Result.load("out").to_html()
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_terminated_run_removes_its_scratch(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "slow.py").write_text(WAITING)
    words = f"{EVALUATE} --policy slow=python:slow.py:choose --scratch scratch".split()
    with subprocess.Popen([*OPE, *words]) as run:
        try:
            until(lambda: (tmp_path / "waiting").exists() or run.poll() is not None)
            assert list(scratch.iterdir())
            run.terminate()
            assert run.wait(60) == 128 + signal.SIGTERM
        finally:
            run.kill()
    assert list(scratch.iterdir()) == []


def test_version(capsys):
    assert ope("--version") == 0
    assert capsys.readouterr().out == f"ope {version('ope')}\n"


def test_outputs_inside_the_logs_folder_are_no_part_of_it(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "log.csv").rename("logs/log.csv")
    line = "evaluate logs --policy b=always:B --no-track"
    assert ope(f"{line} --out logs/out --scores logs/scores.parquet") == 0
    assert ope(f"{line} --out again") == 0
    assert Result.load("again").rows.read == len(night(0))


def test_an_edited_suite_is_kept(tmp_path):
    assert ope(EVALUATE) == 0
    suite = tmp_path / "out/gate-suite.json"
    suite.write_text(edited := suite.read_text().replace('"min_value": 1', '"min_value": 99'))
    assert ope(EVALUATE) == 2
    assert suite.read_text() == edited
