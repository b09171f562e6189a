"""A user's suite gets the answer that GX gives when pandas reads the same file."""

import json
from datetime import date, datetime

import great_expectations as gx
import great_expectations.expectations as expect
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest
from great_expectations.expectations.row_conditions import Column

import ope_lib
from ope_lib import DataError
from ope_lib.gate.gx.engine import validate

CSV = """\
action,propensity,reward,time,born,shop,size,city,score,tip,paid,month,region
A,0.5,1,2026-03-01T10:00:00Z,1990-01-05,1,38, Oslo,1.0,1,True,01,EU
B,0.5,0,2026-03-01T12:00:00Z,2001-07-09,2,S,Rome,2.0,,False,12,NA
"""
AT = datetime.fromisoformat
IN_SET, OF_TYPE = expect.ExpectColumnValuesToBeInSet, expect.ExpectColumnValuesToBeOfType
BETWEEN = expect.ExpectColumnValuesToBeBetween
EXPECTATIONS = [
    IN_SET(column="shop", value_set=[1, 2, "other"]),
    IN_SET(column="size", value_set=[38, "S"]),
    IN_SET(column="size", value_set=["38", "S"]),
    IN_SET(column="month", value_set=[1, 12]),
    IN_SET(column="city", value_set=["Oslo", "Rome"]),
    IN_SET(column="city", value_set=[" Oslo", "Rome"]),
    IN_SET(column="paid", value_set=[True, False]),
    expect.ExpectColumnValuesToNotBeInSet(column="shop", value_set=[1, "other"]),
    expect.ExpectColumnDistinctValuesToEqualSet(column="shop", value_set=[1, 2]),
    expect.ExpectColumnValueLengthsToEqual(column="city", value=4),
    expect.ExpectColumnValuesToMatchRegex(column="city", regex=r"^\S"),
    expect.ExpectColumnValuesToNotBeNull(column="region"),
    expect.ExpectColumnMeanToBeBetween(column="month", min_value=6, max_value=7),
    expect.ExpectColumnValuesToBeInTypeList(column="score", type_list=["int64", "int32"]),
    *(
        OF_TYPE(column=column, type_=kind)
        for column in ("shop", "score", "tip", "paid", "city")
        for kind in ("int64", "float64", "bool", "str")
    ),
    OF_TYPE(column="born", type_="datetime64"),
    OF_TYPE(column="time", type_="Timestamp"),
    BETWEEN(column="time", min_value=AT("2026-03-01T10:30:00+01:00")),
    BETWEEN(column="time", min_value=AT("2026-03-01T10:30:00+00:00")),
    expect.ExpectColumnMaxToBeBetween(column="time", max_value=AT("2026-03-01T12:30:00+01:00")),
    expect.ExpectColumnMaxToBeBetween(column="time", max_value=AT("2026-03-01T13:30:00+01:00")),
    BETWEEN(column="born", min_value=AT("1990-01-01T06:00")),
    BETWEEN(column="born", max_value=AT("2000-01-01T06:00")),
    expect.ExpectColumnMinToBeBetween(column="born", min_value=AT("1990-01-01T06:00")),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each file, with the frame that a user of GX would make of it."""
    folder = tmp_path_factory.mktemp("log")
    (folder / "log.csv").write_text(CSV)
    frame = pd.read_csv(folder / "log.csv", parse_dates=["time", "born"])
    frame.to_parquet(folder / "log.parquet")
    return folder, frame


def passes(path, expectation, **parameters):
    suite = gx.ExpectationSuite("own", [expectation.copy()], suite_parameters=parameters)
    saved = json.loads(json.dumps(suite.to_json_dict()))
    options = {"time": "time", "timezone": "America/New_York", "suite": saved}
    checks = ope_lib.validate(path, **options).gate.checks
    return next(check for check in checks if check.name.startswith("suite")).status == "pass"


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_the_answers_are_those_of_gx(files, name):
    folder, frame = files
    theirs = [result.success for result in validate(EXPECTATIONS, frame)]
    ours = [passes(folder / name, expectation) for expectation in EXPECTATIONS]
    assert [repr(e) for e, a, b in zip(EXPECTATIONS, ours, theirs, strict=True) if a != b] == []
    assert 10 < sum(theirs) < len(theirs) - 10


def test_a_column_that_pandas_leaves_as_text_may_be_judged_as_text(files):
    assert passes(files[0] / "log.csv", OF_TYPE(column="time", type_="str"))
    assert passes(
        files[0] / "log.csv", IN_SET(column="born", value_set=["1990-01-05", "2001-07-09"])
    )


def test_a_condition_on_iso_times_compares_what_is_written(files):
    early = BETWEEN(column="shop", max_value=1, row_condition=Column("time") < "2026-03-01T11")
    assert validate([early], pd.read_csv(files[0] / "log.csv"))[0].success
    assert passes(files[0] / "log.csv", early)


@pytest.mark.parametrize(("column", "kind"), [("born", "date"), ("tip", "float64")])
def test_a_file_that_pandas_did_not_write_has_the_types_that_it_reads(
    files, tmp_path, column, kind
):
    path, expectation = tmp_path / "log.parquet", OF_TYPE(column=column, type_=kind)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(files[0] / "log.csv"), path)
    assert validate([expectation], pd.read_parquet(path))[0].success
    assert passes(path, expectation)


def test_a_cell_that_is_no_date_fails_a_range_of_dates(tmp_path):
    (path := tmp_path / "log.csv").write_text(CSV.replace("2001-07-09", "soon"))
    assert not passes(path, BETWEEN(column="born", min_value=date(1980, 1, 1)))


@pytest.mark.parametrize(("most", "passed"), [(2, True), (1, False)])
def test_parameters_take_the_suites_values(files, most, passed):
    expectation = BETWEEN(column="shop", max_value={"$PARAMETER": "most"})
    assert passes(files[0] / "log.csv", expectation, most=most) == passed
    with pytest.raises(DataError, match="without a value"):
        passes(files[0] / "log.csv", expectation)
