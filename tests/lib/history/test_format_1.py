"""What format 1 stored opens, whole, in every later version. The fixture is never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from ope_lib import GateError, Result
from ope_lib.history.served import Served
from ope_lib.planning.plan import Plan
from tests.nights import gate, night, run, trend, write_night

FIXTURE = Path(__file__).parents[2] / "fixtures" / "format-1"


@pytest.fixture
def shop(tmp_path):
    return Served.load(shutil.copytree(FIXTURE, tmp_path / "kept") / "shop.yaml")


def holds(opened, stored):
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def test_each_result_opens_whole_and_can_be_drawn():
    paths = list(FIXTURE.rglob("result.json"))
    assert len(paths) == 4
    for path in paths:
        result = Result.load(path)
        assert holds(result.to_dict(), json.loads(path.read_bytes()))
        assert "shop" in result.to_html()


def test_the_history_keeps_its_verdict(shop):
    found = trend(shop)
    assert [each.status for each in found.runs] == ["evaluated", "evaluated", "failed", "empty"]
    (series,) = found.series
    assert series.verdict == "better"
    assert list(dict(series.lift).values()) == pytest.approx([0.14625, 0.067425, 0.247693], 1e-5)


def test_new_windows_add_to_it_and_know_its_ids(shop):
    write_night(shop.path.parent, night(4, rows=400))
    write_night(shop.path.parent, night(5, rows=400).assign(id=night(0, rows=400).id))
    run(shop, 4)
    assert len(trend(shop).series[0].points) == 3
    with pytest.raises(GateError, match="400 ids that another window has"):
        gate(shop, 5)


def test_a_plan_and_a_pick_open_whole():
    plan, result = (FIXTURE.with_name("plan-1") / name for name in ("plan.json", "result.json"))
    opened = Plan.model_validate_json(plan.read_text()), Result.load(result)
    for path, each in zip((plan, result), opened, strict=True):
        assert holds(json.loads(each.to_json()), json.loads(path.read_text()))
    assert opened[0].recommended and opened[1].selected in opened[1].to_html()
