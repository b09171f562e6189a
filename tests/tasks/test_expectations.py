import json
from concurrent.futures import ThreadPoolExecutor

import great_expectations as gx
import great_expectations.expectations as expect
import numpy as np
import pandas as pd
import pytest
from great_expectations.expectations.row_conditions import Column
from hypothesis import given
from hypothesis import strategies as st

import ope_lib
from ope_lib import DataError
from ope_lib.check.rule import LARGEST, NumpyJudge, Rule
from ope_lib.deployments.cli import main
from ope_lib.tasks import suites
from ope_lib.tasks.expectations import GXJudge
from tests.nights import night

NAMES = st.sampled_from(["", " ", "a.b", "`x`", "$y", "{z}", "é 日本", "0", "c0"]) | st.text(
    max_size=5
)
VALUES = st.sampled_from([0.0, 1.0, 0.5, 1e-15, np.nan, np.inf, -np.inf]) | st.floats()
RANGES = st.sampled_from([(1, 1), (1e-15, 1 + 1e-6), (-LARGEST, LARGEST), (0.0, 1.0)])
JUDGE = GXJudge()


@given(st.dictionaries(NAMES, RANGES, min_size=1, max_size=4), st.integers(1, 6), st.data())
def test_gx_counts_what_numpy_counts(ranges, rows, data):
    rules = [Rule(name, "", "", None, *limits) for name, limits in ranges.items()]
    column = st.lists(VALUES, min_size=rows, max_size=rows).map(np.array)
    measures = {name: data.draw(column) for name in ranges}
    assert JUDGE.count_broken(rules, measures) == NumpyJudge().count_broken(rules, measures)


@given(st.lists(NAMES, min_size=1, unique=True), st.lists(NAMES, unique=True), st.integers(0, 3))
def test_gx_misses_what_numpy_misses(required, columns, rows):
    assert JUDGE.missing(required, columns) == NumpyJudge().missing(required, columns)
    assert JUDGE.has_rows(rows) == NumpyJudge().has_rows(rows)


@given(st.integers(0, 10), st.sampled_from(["propensity", "reward", "p_A", "id"]), VALUES, NAMES)
def test_both_judges_give_a_log_the_same_checks(row, column, value, name):
    log = night(0, 11).assign(p_A=0.3, p_B=0.7, id=np.arange(11.0), reward=0.0)
    log.loc[row, column] = value
    options = {"policies": {name: "probs:p_"}, "id": "id"}
    assert ope_lib.validate(log, judge=JUDGE, **options) == ope_lib.validate(log, **options)


def test_threads_that_share_a_judge_get_their_own_counts():
    def broken(count):
        return JUDGE.count_broken([Rule("r", "", "", None, 0, 1)], {"r": np.full(count, 2.0)})["r"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(broken, range(1, 25))) == list(range(1, 25))


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Three files, so three batches, whose cells are all text."""
    folder = tmp_path_factory.mktemp("log")
    for day in range(3):
        part = night(day, 100).assign(age=20 + 20 * day, row=range(100), zip="00123", shop="7")
        part.assign(paid=part.reward == 1, tip=[None, 0.5] * 50).to_csv(
            folder / f"{day}.csv", index=False
        )
    return folder


def finding(log, expectation, **options):
    suite = {"expectations": [expectation.configuration.to_json_dict()]}
    result = ope_lib.validate(log, suite=suite, judge=GXJudge(suite), time="time", **options)
    return next(check for check in result.gate.checks if check.name.startswith("suite"))


@pytest.mark.parametrize(
    ("expectation", "status"),
    [
        (expect.ExpectColumnMeanToBeBetween(column="age", min_value=39, max_value=41), "pass"),
        (expect.ExpectColumnMeanToBeBetween(column="age", min_value=41), "fail"),
        (expect.ExpectTableRowCountToEqual(value=300), "pass"),
        (expect.ExpectColumnValuesToBeUnique(column="id"), "pass"),
        (expect.ExpectColumnValuesToBeUnique(column="row"), "fail"),
        (expect.ExpectCompoundColumnsToBeUnique(column_list=["row", "age"]), "pass"),
        (expect.ExpectColumnValuesToBeBetween(column="age", max_value=50, mostly=0.66), "pass"),
        (expect.ExpectColumnValuesToBeBetween(column="age", max_value=50, mostly=0.67), "fail"),
        (
            expect.ExpectColumnValuesToBeBetween(column="age", max_value=9, severity="warning"),
            "warn",
        ),
        (expect.ExpectColumnValuesToBeBetween(column="tip", min_value=1, mostly=0.4), "fail"),
        (expect.ExpectColumnValuesToBeBetween(column="action", min_value=0), "fail"),
        (expect.ExpectColumnValuesToBeBetween(column="time", min_value="2026-03-01"), "pass"),
        (expect.ExpectColumnValuesToBeBetween(column="time", min_value="2026-03-02"), "fail"),
        (expect.ExpectColumnValuesToNotBeNull(column="tip", mostly=0.5), "pass"),
        (expect.ExpectColumnValuesToNotBeNull(column="tip", mostly=0.6), "fail"),
        (expect.ExpectColumnValuesToBeInSet(column="shop", value_set=["7"]), "pass"),
        (expect.ExpectColumnValuesToBeInSet(column="shop", value_set=[7]), "pass"),
        (expect.ExpectColumnValuesToBeInSet(column="paid", value_set=[True, False]), "pass"),
        (expect.ExpectColumnValuesToMatchRegex(column="zip", regex=r"^00\d{3}$"), "pass"),
        (expect.ExpectColumnValuesToBeOfType(column="age", type_="int64"), "pass"),
        (expect.ExpectColumnPairValuesAToBeGreaterThanB(column_A="age", column_B="shop"), "pass"),
        (expect.ExpectColumnPairValuesAToBeGreaterThanB(column_A="age", column_B="row"), "fail"),
        (expect.ExpectColumnToExist(column="zip"), "pass"),
        (expect.ExpectTableColumnCountToEqual(value=3), "fail"),
        (expect.ExpectColumnValuesToNotBeNull(column="absent"), "fail"),
    ],
    ids=lambda value: getattr(value, "expectation_type", value),
)
def test_a_suite_judges_the_whole_log(log, expectation, status, monkeypatch):
    monkeypatch.setattr(suites, "LARGEST_JOB", 100)
    found = finding(log, expectation)
    assert found.status == status, found.message


@pytest.mark.parametrize(("mostly", "status"), [(0.5, "pass"), (0.51, "fail")])
def test_a_condition_picks_the_rows_that_mostly_is_a_share_of(log, monkeypatch, mostly, status):
    monkeypatch.setattr(suites, "LARGEST_JOB", 100)
    older = (Column("age") > 30) & (Column("shop") == "7")
    young = expect.ExpectColumnValuesToBeBetween(
        column="age", max_value=50, mostly=mostly, row_condition=older
    )
    found = finding(log, young)
    assert found.status == status
    if status == "fail":
        assert found.rows == 100 and found.example.endswith("2.csv, line 2: '60'")


def test_a_suite_sees_only_the_window(log):
    assert (
        finding(log, expect.ExpectTableRowCountToEqual(value=100), end="2026-03-02").status
        == "pass"
    )


def test_whole_columns_past_the_limit_are_refused(log, monkeypatch):
    monkeypatch.setattr(suites, "MOST_CELLS", 299)
    with pytest.raises(DataError, match="in memory"):
        finding(log, expect.ExpectColumnValuesToBeUnique(column="id"))


def conditioned(condition):
    options = {"column": "age", "row_condition": condition, "condition_parser": "pandas"}
    return [{"type": "expect_column_values_to_not_be_null", "kwargs": options}]


PASS_THROUGH = {"type": "pass_through", "pass_through_filter": "age > 1"}


@pytest.mark.parametrize(
    ("expectations", "words"),
    [
        ([], "no expectations"),
        (
            [{"type": "expect_column_to_exit", "kwargs": {}}],
            "Did you mean 'expect_column_to_exist'",
        ),
        ([{"expectation_type": "expect_column_to_exist"}], "Great Expectations 1"),
        ([{"type": "expect_column_to_exist", "kwargs": {"colum": "a"}}], "cannot be used"),
        ([{"type": "unexpected_rows_expectation", "kwargs": {}}], "only in a database"),
        (conditioned("age > 1"), "would run as code"),
        (conditioned(PASS_THROUGH), "would run as code"),
        (conditioned({"type": "or", "conditions": [PASS_THROUGH]}), "would run as code"),
    ],
)
def test_a_suite_that_is_empty_unknown_or_code_is_refused(expectations, words):
    with pytest.raises(DataError, match=words):
        GXJudge({"expectations": expectations})


def test_a_suite_is_never_skipped(log, tmp_path, capsys):
    suite = gx.ExpectationSuite("own", [expect.ExpectColumnValuesToBeUnique(column="row")])
    (path := tmp_path / "suite.json").write_text(json.dumps(suite.to_json_dict()))
    assert main(["validate", str(log), "--suite", str(path), "--no-track"]) == 3
    assert "300 of 300 rows" in capsys.readouterr().out
    assert not ope_lib.validate(log, suite=suite, judge=GXJudge(suite)).gate.passed
    with pytest.raises(DataError, match="needs Great Expectations"):
        ope_lib.evaluate(pd.read_csv(log / "0.csv"), {"b": "uniform"}, suite=path)
