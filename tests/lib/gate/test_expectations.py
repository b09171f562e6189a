import json
from concurrent.futures import ThreadPoolExecutor

import great_expectations as gx
import great_expectations.expectations as expect
import numpy as np
import pytest
from great_expectations.expectations.row_conditions import Column
from hypothesis import given
from hypothesis import strategies as st

import ope_lib
from ope_lib import DataError
from ope_lib.deployments.cli import main
from ope_lib.gate.gx import engine, suites
from ope_lib.gate.gx.validator import GXValidator
from ope_lib.gate.rule import Rule, Validator
from ope_lib.limits import LARGEST
from tests.nights import night

NAMES = st.sampled_from([" ", "a.b", "`x`", "$y", "{z}", "é 日本", "0", "c0"]) | st.text(
    min_size=1, max_size=5
)
VALUES = st.sampled_from([0.0, 1.0, 0.5, 1e-15, np.nan, np.inf, -np.inf]) | st.floats()
RANGES = st.sampled_from([None, (1, 1), (1e-15, 1 + 1e-6), (-LARGEST, LARGEST), (0.0, 1.0)])
ROWS = gx.expectations.ExpectTableRowCountToBeBetween(min_value=1)
GX = GXValidator()


@given(st.dictionaries(NAMES, RANGES, min_size=1, max_size=4), st.integers(1, 6), st.data())
def test_gx_counts_what_numpy_counts(ranges, rows, data):
    rules = [Rule(name, "", "", None, name, bounds) for name, bounds in ranges.items()]
    column = st.lists(VALUES, min_size=rows, max_size=rows).map(np.array)
    batches = [[data.draw(column) for _ in rules] for _ in range(2)]
    assert GX.count_broken(rules, batches) == Validator().count_broken(rules, batches)


@given(st.lists(NAMES, min_size=1, unique=True), st.lists(NAMES, unique=True))
def test_gx_misses_what_numpy_misses(required, columns):
    assert GX.missing(required, columns) == Validator().missing(required, columns)


@given(
    st.integers(0, 10),
    st.sampled_from(["propensity", "reward", "p_A", "id", "action", "time"]),
    VALUES,
    NAMES,
)
def test_both_validators_give_a_log_the_same_checks(row, column, value, name):
    log = night(0, 11).assign(p_A=0.3, p_B=0.7, id=np.arange(11.0), reward=0.0)
    log.loc[row, column] = None if column in ("action", "time") else value
    options = {"policies": {name: "probs:p_"}, "id": "id", "time": "time"}
    by_gx = ope_lib.validate(
        log, suite={"expectations": [ROWS.configuration.to_json_dict()]}, **options
    )
    own = [check for check in by_gx.gate.checks if not check.name.startswith("suite")]
    assert own == ope_lib.validate(log, **options).gate.checks


def test_threads_that_share_a_validator_get_their_own_counts():
    def broken(count):
        return GX.count_broken([Rule("r", "", "", None, "r", (0, 1))], [[np.full(count, 2.0)]])[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(broken, range(1, 25))) == list(range(1, 25))


@pytest.mark.parametrize(
    ("column", "value"),
    [(None, None), ("p", 1.5), ("p", None), ("arm", None), ("sale", None), ("id", "2026-03-01-0")],
)
def test_gx_itself_loads_the_gates_suite_and_agrees(tmp_path, column, value):
    log = night(0).rename(columns={"propensity": "p", "action": "arm", "reward": "sale"})
    options = {"propensity": "p", "action": "arm", "reward": "sale", "id": "id", "time": "time"}
    ope_lib.evaluate(log, {"b": "always:B"}, **options).save(tmp_path)
    saved = json.loads((tmp_path / "gate-suite.json").read_text())
    suite = gx.ExpectationSuite(**saved)
    assert len(suite.expectations) == len(saved["expectations"])
    if column:
        log.loc[5, column] = value
    results = engine.validate(suite.expectations, log)
    failed = {each.expectation_config.kwargs["column"] for each in results if not each.success}
    assert failed == {check.column for check in ope_lib.validate(log, **options).gate.failures}
    assert failed == {column} - {None}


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
    result = ope_lib.validate(log, suite=suite, time="time", **options)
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
    monkeypatch.setattr(suites, "BATCH_ROWS", 100)
    found = finding(log, expectation)
    assert found.status == status, found.message


@pytest.mark.parametrize(("mostly", "status"), [(0.5, "pass"), (0.51, "fail")])
def test_a_condition_picks_the_rows_that_mostly_is_a_share_of(log, monkeypatch, mostly, status):
    monkeypatch.setattr(suites, "BATCH_ROWS", 100)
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
        GXValidator({"expectations": expectations})


def test_a_suite_is_never_skipped(log, tmp_path, capsys):
    suite = gx.ExpectationSuite("own", [expect.ExpectColumnValuesToBeUnique(column="row")])
    (path := tmp_path / "suite.json").write_text(json.dumps(suite.to_json_dict()))
    assert main(["validate", str(log), "--suite", str(path), "--no-track"]) == 3
    assert "300 of 300 rows" in capsys.readouterr().out
    assert not ope_lib.validate(log, suite=suite).gate.passed
    with pytest.raises(DataError, match="300 of 300 rows"):
        ope_lib.evaluate(log, {"b": "uniform"}, suite=path)
