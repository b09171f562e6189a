import json
import re
import subprocess
import sys

import numpy as np
import pytest

from ope_lib.deployments.cli import EXAMPLES, main
from ope_lib.simulate import examples
from ope_lib.simulate.worlds import World, act


@pytest.fixture
def ope(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with log.csv, where A is clicked and B is not."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{'AB'[i % 2]},0.5,{int(i % 2 == 0 and i % 10 > 0)},{i % 7}" for i in range(200)]
    (tmp_path / "log.csv").write_text("\n".join(["action,propensity,reward,age", *rows]))

    def run(line):
        code = main(line.split())
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--policy new=always:A --require better", 0),
        ("--policy new=always:B", 0),
        ("--policy new=always:B --require better", 4),
        ("--policy a=always:A --policy b=always:B --require better", 4),
        ("--policy new=always:A --min-lift 0.9 --require better", 4),
        ("--policy new=always:A --propensity age --require better", 3),
        ("--policy new=file:absent.csv --require better", 2),
        ("--policy always:A", 2),
        ("--policy a=uniform --policy a=always:A", 2),
        ("--policy new=uniform --folds many", 2),
        ("--policy new=uniform --out log.csv", 2),
    ],
)
def test_exit_codes(ope, options, code):
    found, _, errors = ope(f"evaluate log.csv --no-track {options}")
    assert found == code
    assert errors.startswith("ope: ") == (code == 2)


def test_json_is_alone_on_standard_output(ope, tmp_path):
    (tmp_path / "rule.py").write_text(
        "def pick(rows):\n    print('hello')\n    return ['A'] * len(rows)\n"
    )
    _, out, _ = ope("evaluate log.csv --policy new=python:rule.py:pick --no-track --json --out out")
    assert json.loads(out) == json.loads((tmp_path / "out/result.json").read_text())
    assert json.loads(out)["metrics"]["reward"]["policies"]["new"]["verdict"] == "better"


def test_a_failed_gate_is_printed_and_saved(ope, tmp_path):
    code, out, errors = ope("validate log.csv --propensity age --no-track --json --out out")
    assert (code, json.loads(out)["gate"]["passed"]) == (3, False)
    assert "log.csv, line 2: '0'" in errors
    assert "the action was drawn" in (tmp_path / "out/report.html").read_text()


def test_flags_build_the_same_study_as_a_file(ope, tmp_path):
    (tmp_path / "study.yaml").write_text(
        "log: log.csv\npolicies: {new: uniform}\n"
        "guardrails: {age: 2}\nreward_range: [0, 9]\nestimators: [dros, replay]"
    )
    flags = (
        "log.csv --policy new=uniform --guardrail age=2 --reward-range 0,9 --estimators dros,replay"
    )
    results = [
        json.loads(ope(f"evaluate {given} --no-track --json")[1])
        for given in (flags, "--study study.yaml", "study.yaml")
    ]
    assert results[0]["metrics"] == results[1]["metrics"] == results[2]["metrics"]
    assert results[0]["metrics"]["age"]["margin"] == 2


def test_init_then_evaluate_then_report(ope, tmp_path):
    assert ope("init log.csv")[0] == 0
    assert ope("evaluate --study study.yaml --no-track --out out")[0] == 0
    page = (tmp_path / "out/report.html").read_text()
    (tmp_path / "log.csv").unlink()
    assert ope("report out/result.json --out again")[0] == 0
    assert (tmp_path / "again/report.html").read_text() == page


@pytest.mark.parametrize("example", examples.EXAMPLES)
def test_each_example_study_finds_the_truth(ope, example):
    code, out, _ = ope(f"demo {example} --rows 9000 --no-track --json")
    (metric,) = json.loads(out)["metrics"].values()
    assert code == 0 and sorted([*examples.EXAMPLES, "replay"]) == EXAMPLES
    for name, truth in examples.true_values(example).items():
        value = metric["policies"][name]["value"]
        assert abs(value["point"] - truth) < 0.75 * (value["high"] - value["low"])
        assert metric["policies"][name]["verdict"] != "unreliable"


def test_the_replay_demo_finds_the_truth(ope):
    code, out, _ = ope("demo replay --rows 9000 --no-track")
    truth, low, high = re.search(r"earns (\S+) over.* \((\S+) to (\S+)\)", out).groups()
    assert code == 0 and float(low) < float(truth) < float(high)


def test_backtest_scores_estimators_against_live_results(ope):
    draw, rng = World(6000, 4, curvature=0).draw(0), np.random.default_rng(1)
    for name, policy in {"old": draw.logger, "flat": np.full((6000, 4), 0.25)}.items():
        action, propensity = act(rng, policy)
        reward = rng.random(6000) < draw.expected_reward[np.arange(6000), action]
        draw.log.assign(action=action, propensity=propensity, reward=reward).to_csv(f"{name}.csv")
    _, out, _ = ope("backtest old=old.csv flat=flat.csv --features x* --json")
    found = {(row["policy"], row["estimator"]): row for row in json.loads(out)}
    assert found["flat", "dr"]["live"] == pytest.approx(reward.mean())
    assert found["flat", "dr"]["within_noise"] and found["old", "dr"]["within_noise"]
    assert ("flat", "replay") not in found and found["old", "replay"]["within_noise"]
    assert "'flat' earned" in ope("backtest old=old.csv flat=flat.csv --estimators ips")[1]


def test_help_loads_nothing_heavy():
    code = """
import sys
from ope_lib.deployments.cli import build_parser
build_parser().format_help()
print(sorted({"numpy", "pandas", "prefect", "rich"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
