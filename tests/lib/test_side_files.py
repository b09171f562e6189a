"""Tables beside the log: rewards, action features and pair features."""

import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError

LOG = "id;action;propensity;reward\n1;A;0,5;1\n2;B;0,5;0\n3;A;0,5;2\n4;B;0,5;1\n"


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def evaluate(side="", log=LOG, **options):
        (tmp_path / "log.csv").write_text(log, options.get("encoding", "utf-8"))
        (tmp_path / "side.csv").write_text(side, "utf-8")
        return ope_lib.evaluate("log.csv", **{"policies": {"a": "always:A"}, "id": "id"} | options)

    return evaluate


SALES = {"reward_file": "side.csv", "reward": "sum", "missing_reward": 0}


def test_a_broken_line_of_rewards_is_never_dropped(evaluate):
    with pytest.raises(DataError, match=r"side\.csv, line 3"):
        evaluate("id,sum\n1,20\n3,1,500.00\n", drop_invalid=True, **SALES)


def test_a_bad_cell_is_named_in_its_own_file(evaluate):
    with pytest.raises(DataError, match=r"side\.csv, line 3 has .n\.v\.. in column 'sum'"):
        evaluate("id,sum\n1,20\n3,n.v.\n", **SALES)
    with pytest.raises(DataError, match=r"side\.csv, line 2 has .#REF!. in column 'B'"):
        evaluate("id,A,B\n1,1,#REF!\n2,1,0\n3,1,0\n4,1,0\n", policies={"a": "file:side.csv"})


def test_the_logs_decimal_mark_and_encoding_yield_to_a_files_own(evaluate):
    result = evaluate("id,sum\n1,1.234\n3,2.5\n", decimal=",", encoding="utf-16", **SALES)
    assert result.policy().estimates["ips"].point == pytest.approx(2 * 3.734 / 4)


def test_rewards_may_be_a_series_by_id(evaluate):
    sales = pd.Series({3: 10.0}, name="sum").rename_axis("id")
    assert evaluate(**SALES | {"reward_file": sales}).policy().estimates["ips"].point == 5


def test_features_that_match_nothing_are_named(evaluate):
    with pytest.raises(DataError, match="no number for any logged action"):
        evaluate("id,x,y\n1,3,4\n", pair_features="file:side.csv")
    assert "no row for 'B'" in evaluate("action,size\nA,3\n", action_features="side.csv").notes[-1]
    with pytest.raises(DataError, match="lacks 'B'"):
        evaluate("action,size\nA,3\n", action_features="side.csv", embedding="size")


@pytest.mark.parametrize("last", ["Total;;;4", ";Summe;;4"])
def test_a_row_of_totals_is_skipped_and_counted(evaluate, last):
    result = evaluate(log=LOG + last)
    assert result.metrics == evaluate().metrics and result.rows.left_out == {"rows of totals": 1}


def test_an_action_may_be_named_total(evaluate):
    assert evaluate(log=LOG.replace("B", "Total")).rows.used == 4
    assert evaluate(log=LOG + "5;Total;0,5;1").rows.used == 5
