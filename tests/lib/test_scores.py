import inspect

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError, Study
from ope_lib.deployments.cli import main
from ope_lib.log import table
from ope_lib.simulate.worlds import World
from scripts import write_options
from tests.nights import night

BY_HAND = pd.DataFrame(
    {"action": ["A", "B"], "propensity": [0.25, 0.5], "reward": [3, 1], "q_A": 2, "q_B": [0, 4]},
    index=["first", "second"],
)


def test_scores_by_hand():
    found = ope_lib.scores(BY_HAND, {"even": "uniform"}, predictions="q_")
    assert found.drop(columns="fold").to_dict("list") == {
        "row": ["first", "second"],
        "metric": ["reward"] * 2,
        "policy": ["even"] * 2,
        "weight": [2, 1],
        "q_logged": [2, 4],
        "q_target": [1, 3],
        "score": [3, 0],
    }


def test_action_scores_by_hand():
    found = ope_lib.action_scores(BY_HAND, predictions="q_")
    assert found.to_dict("index") == {"first": {"A": 6, "B": 0}, "second": {"A": 2, "B": -2}}
    limited = ope_lib.action_scores(
        BY_HAND.assign(to=["A", "A|B"]), predictions="q_", eligible="to"
    )
    assert limited.isna().to_numpy().tolist() == [[False, True], [False, False]]


def test_the_scores_average_to_the_estimates(monkeypatch):
    monkeypatch.setattr(table, "PART_ROWS", 700)
    draw = World(rows=2000, actions=4).draw(0)
    log = draw.log.assign(cost=draw.log.x0**2)
    options = {"features": "x*", "reward": ["reward", "cost"], "known_before": "x0"}
    policies = {"new": draw.candidate, "two": "always:2"}
    found, result = (
        ope_lib.scores(log, policies, **options),
        ope_lib.evaluate(log, policies, **options),
    )
    assert len(found) == 4 * len(log) and set(found.fold) == set(range(5))
    for (metric, policy), mean in found.groupby(["metric", "policy"]).score.mean().items():
        assert mean == pytest.approx(result.policy(policy, metric).estimates["dr"].point)


def test_any_policys_value_follows_from_the_action_scores():
    draw = World(rows=2000, actions=4).draw(0)
    table = ope_lib.action_scores(draw.log, features="x*")
    value = ope_lib.evaluate(draw.log, {"new": draw.candidate}, features="x*").policy().value
    assert (table.to_numpy() * draw.candidate).sum(1).mean() == pytest.approx(value.point, abs=3e-3)
    assert table.index.equals(draw.log.index)


def test_a_slates_scores_add_up_to_its_value():
    view = np.arange(600) // 3
    log, options = (
        night(0).assign(view=view, slot=np.arange(600) % 3),
        {"slate": "view", "position": "slot"},
    )
    found = ope_lib.scores(log, {"b": "uniform"}, **options)
    value = ope_lib.evaluate(log, {"b": "uniform"}, **options).policy().value.point
    assert found.groupby(view).score.sum().mean() == pytest.approx(value)
    assert (found.groupby(view).fold.nunique() == 1).all()
    with pytest.raises(DataError, match="single, discrete"):
        ope_lib.action_scores(log, **options)


def test_split_by_time_no_model_sees_a_later_row():
    log = night(0, 1600)
    changed = log.assign(reward=log.reward.mask(log.index >= 900, 7))
    one, other = (
        ope_lib.scores(rows, {"b": "always:B"}, time="time", split="time")
        for rows in (log, changed)
    )
    assert one.fold.is_monotonic_increasing and one.fold.value_counts()[4] == 800
    assert one.q_target.equals(other.q_target)


@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv"])
def test_the_command_writes_them_over_no_file_but_its_own(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    night(0).to_csv("log.csv", index=False)
    words = [
        "evaluate",
        "log.csv",
        "--policy",
        "b=always:B",
        "--id",
        "id",
        "--no-track",
        "--scores",
    ]
    assert [main([*words, name]), main([*words, name])] == [0, 0]
    written = pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)
    expected = ope_lib.scores("log.csv", {"b": "always:B"}, id="id")
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    night(1).to_csv("mine.csv")
    assert [main([*words, other]) for other in ("log.csv", "mine.csv", "a.txt")] == [2, 2, 2]
    assert len(pd.read_csv("log.csv")) == len(pd.read_csv("mine.csv")) == 600


@pytest.mark.parametrize("name", ["evaluate", "validate", "scores", "action_scores", "backtest"])
def test_each_function_shows_its_options(name):
    function = getattr(ope_lib, name)
    shown = inspect.signature(function).parameters
    assert (shown["folds"].annotation, shown["folds"].default) == ("int", 5)
    assert Study.model_fields["features"].description in function.__doc__


def test_editors_see_the_same_options():
    assert write_options.STUB.read_text() == write_options.stub(), "run scripts/write_options.py"
