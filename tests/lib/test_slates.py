"""Windows, units and samples keep a slate whole."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib.log import groups, table
from tests import nights

SLATES = {"slate": "view", "position": "slot"}


@pytest.fixture(params=["in memory", "on disk"], autouse=True)
def anywhere(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(groups, "MEMORY_CELLS", 0)
        monkeypatch.setattr(groups, "PART_ROWS", 7)
        monkeypatch.setattr(table, "PART_ROWS", 50)


def views(count=48):
    """A slate an hour, worth 30. Its second slot is logged an hour after its first."""
    view, slot = np.repeat(np.arange(count), 2), np.tile([0, 1], count)
    time = pd.Timestamp("2026-03-01") + pd.to_timedelta(view + slot, "h")
    log = pd.DataFrame({"view": view, "slot": slot, "time": time, "reward": 10 + 10 * slot})
    return log.assign(action="A", propensity=1.0)


def test_a_window_takes_the_slates_that_start_in_it(tmp_path):
    for _, rows in views().groupby(views().time.dt.date):
        nights.write_night(tmp_path, rows, "part.parquet")
    window = {"time": "time", "start": "2026-03-01 23:00", "end": "2026-03-02"}
    result = ope_lib.evaluate(tmp_path / "logs", {"a": "always:A"}, **SLATES, **window)
    assert (result.policy().estimates["ips"].point, result.rows.used) == (30, 2)
    served = nights.write_study(tmp_path, policies={"a": "always:A"}, **SLATES)
    for day in (0, 1):
        result = nights.run(served, day)
        assert (result.policy().estimates["ips"].point, result.rows.used) == (30, 48)


def test_a_slate_with_no_user_is_one_unit_and_one_that_signs_in_is_its_users():
    log = views().assign(user_id=None)
    log.loc[[1, 2, 3], "user_id"] = "ann"
    shuffled = log.sample(frac=1, random_state=0)
    assert ope_lib.evaluate(shuffled, {"a": "always:A"}, **SLATES).rows.units == 47


def test_weights_multiply_along_each_slate_wherever_its_rows_lie():
    log = views().assign(propensity=np.tile([0.5, 0.25], 48)).sample(frac=1, random_state=0)
    found = ope_lib.evaluate(log, {"a": "always:A"}, estimators="all", **SLATES).policy().estimates
    points = {name: found[name].point for name in ("sips", "iips", "rips", "pseudo-inverse")}
    assert points == pytest.approx({"sips": 240, "iips": 100, "rips": 180, "pseudo-inverse": 150})


def test_a_plan_does_not_take_a_slates_weight_for_one_draw_of_its_unit():
    rng = np.random.default_rng(0)
    view, slot = np.indices((60, 5)).reshape(2, -1)
    log = pd.DataFrame({"view": view, "slot": slot, "action": rng.integers(2, size=300)})
    log = log.assign(propensity=0.5, reward=rng.normal(5, 1, 300), p_0=0.45, p_1=0.55)
    plan = ope_lib.plan(log, policies={"a": "probs:p_"}, detect="5%", **SLATES)
    assert plan.notes and not any("drawn once" in note for note in plan.notes)
