import io
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ope_lib import DataError, best_tree
from ope_lib.learning.trees import Grid, Tree
from ope_lib.learning.trees.grid import round_between
from ope_lib.log.kinds import Clock

HOSTILE = ["it's", 'say "hi"', "back\\", "\\'); DROP TABLE log; --", "é /* ?\n:x $1 %s"]
COLUMNS = {
    "single": np.array([0.1, 0.2, 0.3, 0.7, 16_777_216, 16_777_218], np.float32),
    "double": [-np.inf, -1e-9, 0, 1e-300, 0.1 + 0.2, 1e22, np.inf],
    "whole": pd.array([-3, 0, 1, 2, 10**12], "Int64"),
    "number as text": ["9", "10", "10.5", "-2"],
    "truth": pd.array([True, False], "boolean"),
    "truth as text": ["TRUE", "false"],
    "truth as a category": pd.Categorical([True, False]),
    "time as text": ["2026-03-01", "2026-03-01T10:00:00", "2026-03-01 11:30", "2026-04-01"],
    "label": [*HOSTILE, "NA", " padded "],
    "digits": ["007", "7", "08"],
    "category": pd.Categorical([1.0, 2.0, 30.0]),
    "time": pd.to_datetime(
        ["2026-03-01", "2026-03-02", "2026-03-02 00:00:00.5", "2026-03-02 00:00:30", "2026-03-09"],
        format="ISO8601",
    ),
}


def in_duckdb(tree, frame):
    with duckdb.connect() as db:
        db.register("log", pa.Table.from_pandas(frame))
        return [row[0] for row in db.execute(f"SELECT {tree.to_sql()} FROM log").fetchall()]


def in_sqlite(tree, frame):
    with closing(sqlite3.connect(":memory:")) as db:
        frame.to_sql("log", db, index=False)
        return [row[0] for row in db.execute(f"SELECT {tree.to_sql()} FROM log")]


def labels(tree, x):
    return [tree.actions[place] for place in tree.predict(x)]


@pytest.mark.parametrize("database", [in_duckdb, in_sqlite])
@pytest.mark.parametrize("kind", COLUMNS)
def test_sql_picks_what_python_picks(kind, database):
    values = pd.Series(COLUMNS[kind])
    frame = values.reindex(range(len(values) + 1)).to_frame(" ".join(HOSTILE))
    for seed in range(6):
        best = np.random.default_rng(seed).integers(5, size=len(frame))
        seen = len(frame) - seed % 2  # with the gap, or without
        tree = best_tree(frame[:seen], pd.DataFrame(np.eye(5)[best[:seen]], columns=HOSTILE), 3)
        tree = Tree.model_validate_json(tree.model_dump_json())
        assert tree.predict(frame)[:seen].tolist() == best[:seen].tolist()
        assert database(tree, frame) == labels(tree, frame)


def test_nan_and_empty_text_are_gaps_in_sql():
    tree = best_tree([1, 2, 3, np.nan], np.eye(3)[[0, 1, 1, 2]])
    with duckdb.connect() as db:
        query = f"SELECT {tree.to_sql()} FROM (SELECT 'nan'::DOUBLE AS x0)"
        assert db.execute(query).fetchall() == [("2",)]
    assert in_sqlite(tree, pd.DataFrame({"x0": ["", "1", "10"]})) == ["2", "0", "1"]


def test_a_single_leaf_is_a_case_expression_too():
    tree = best_tree([1, 2], pd.DataFrame({"it's": [1, 1], "b": [0, 0]}))
    assert tree.to_sql() == "CASE WHEN 1 = 1 THEN 'it''s' END"
    assert tree.rules() == ["Always: it's (2 rows, 100.0%)"]


@pytest.fixture(scope="module")
def mailing():
    x = pd.DataFrame({"spend": [12.3, 18.1, 93.7, 140.2, 250], "zone": list("aabca")})
    scores = pd.DataFrame(np.eye(3)[[0, 0, 1, 2, 2]], columns=["none", "mail", "call"])
    return best_tree(x, scores, weights=[1, 1, 2, 2, 4])


def test_rules_read_in_the_logs_own_names(mailing):
    assert mailing.rules() == [
        "If spend < 60: none (2 rows, 20.0%)",
        "If spend ≥ 60 or empty, and spend < 100: mail (1 row, 20.0%)",
        "If spend ≥ 60 or empty, and spend ≥ 100 or empty: call (2 rows, 60.0%)",
    ]


def test_columns_are_found_by_name_and_others_are_not_needed(mailing):
    assert labels(mailing, pd.DataFrame({"other": 1, "spend": ["$70", "NA"]})) == ["mail", "call"]
    with pytest.raises(DataError, match="Did you mean 'Spend'"):
        mailing.predict(pd.DataFrame({"Spend": [1]}))
    with pytest.raises(DataError, match="as numbers, but it holds"):
        mailing.predict(pd.DataFrame({"spend": ["lots"]}))
    with pytest.raises(DataError, match="2 columns, not 3"):
        mailing.predict(np.zeros((1, 3)))


def test_an_unseen_label_goes_with_most_rows_and_a_rare_one_is_never_named():
    x = pd.DataFrame({"who": ["a", "a", "a", "b", "b", "ann@example.com"]})
    tree = best_tree(x[:5], np.eye(2)[[0, 0, 0, 1, 1]])
    assert tree.predict(pd.DataFrame({"who": ["new", None, "b"]})).tolist() == [0, 0, 1]
    tree = best_tree(Grid.of(x, min_label=2), np.eye(2)[[0, 0, 0, 0, 0, 1]])
    assert tree.predict(x).tolist() == [0, 0, 0, 0, 0, 1]
    assert "ann@" not in tree.model_dump_json()


@pytest.mark.parametrize("column", ["n", "member", "size", "at"])
def test_a_csv_and_its_dataframe_give_one_tree(column):
    csv = "n,member,size,at\n1,True,S,2026-03-01 23:00\n,False,38,2026-03-02 01:00\n3,,,\n"
    text = pd.read_csv(io.StringIO(csv), dtype=str, keep_default_na=False)[[column]]
    typed = pd.read_csv(io.StringIO(csv), parse_dates=["at"])[[column]]
    clock = Clock(zone="Asia/Tokyo")
    tree = best_tree(Grid.of(text, clock=clock), np.eye(3))
    assert tree == best_tree(Grid.of(typed, clock=clock), np.eye(3))
    assert tree.predict(text).tolist() == tree.predict(typed).tolist() == [0, 1, 2]


def test_times_are_cut_on_the_clocks_wall():
    x = pd.DataFrame({"at": pd.to_datetime(["2026-03-01 14:00Z", "2026-03-01 16:10Z"])})
    tree = best_tree(Grid.of(x, clock=Clock(zone="Asia/Tokyo")), np.eye(2))
    assert tree.rules()[0] == "If at < 2026-03-02: 0 (1 row, 50.0%)"
    assert Tree.model_validate_json(tree.model_dump_json()).predict(x).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("low", "high", "short"),
    [
        (2, 3, 2.5),
        (-3, 8, 0),
        (87.2, 131.9, 100),
        (0.1234, 0.1291, 0.126),
        (1, 1 + 2**-52, 1 + 2**-52),
    ],
)
def test_thresholds_are_round(low, high, short):
    assert round_between(low, high) == short


def test_a_file_cannot_put_code_in_a_threshold_or_name_a_missing_action(mailing):
    stored = mailing.model_dump_json()
    for old, new in [('"threshold":60.0', '"threshold":"1; --"'), ('"action":0', '"action":3')]:
        with pytest.raises(ValueError, match="validation error"):
            Tree.model_validate_json(stored.replace(old, new))


@pytest.mark.parametrize("x", [np.empty((2, 0)), [np.nan] * 2, [None] * 2, ["a", "a"], [True] * 2])
def test_features_that_tell_nothing_give_one_leaf(x):
    assert best_tree(x, [[0, 2], [1, 0]]).predict(x).tolist() == [1, 1]
