"""Parquet, tables in memory, JSON and workbooks."""

import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope_lib import DataError
from ope_lib.errors import ReadError
from ope_lib.log.table import PART_ROWS
from ope_lib.log.times import to_times

BIG = 2**62 + 1


def test_parquet_types(read):
    key = uuid.UUID(int=5)
    columns = {
        "id": [BIG, None],
        "key": pa.array([key.bytes, None], pa.uuid()),
        "bytes": [b"A", b"B"],
        "clicked": [True, None],
        "price": [Decimal("1.234"), Decimal("2")],
        "eligible": [[BIG, 2], [3]],
        "user": [{"age": 30, "home": {"city": "Bonn"}}, None],
    }
    pq.write_table(pa.table(columns), "log.parquet")
    for log in read("log.parquet", decimal=","), read(pa.table(columns), decimal=","):
        assert log.labels("id") == [str(BIG), None]
        assert (log.labels("key"), log.labels("bytes")) == ([str(key), None], ["A", "B"])
        assert log.numbers("clicked") == pytest.approx([1, np.nan], nan_ok=True)
        assert log.numbers("price") == [1.234, 2]
        assert log.lists("eligible") == [[str(BIG), "2"], ["3"]]
        assert (log.labels("user.home.city"), log.labels("user.age")[0]) == (["Bonn", None], "30")


def test_row_groups_become_small_parts_that_threads_can_read(read):
    rows = 2 * PART_ROWS + 10
    table = pa.table({"reward": np.arange(rows)})
    pq.write_table(table, "log.parquet", row_group_size=1024)
    log = read("log.parquet")
    assert [part.rows for part in log.parts] == [PART_ROWS, PART_ROWS, 10]
    assert log.locate(rows - 1) == f"log.parquet, row {rows}"
    assert len(pickle.dumps(log.parts[0])) < 2000

    def total(part):
        return sum(frame["reward"].sum() for frame in part.frames(["reward"], 5000))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(total, log.parts * 4)) == 4 * sum(range(rows))


def test_row_groups_may_have_more_categories_than_the_codes_of_one_can_count(read):
    names = [[f"{group} {n % 100}" for n in range(4000)] for group in range(4)]
    tables = [pa.table({"action": pd.Categorical(n), "reward": np.arange(4000.0)}) for n in names]
    tags = (pa.ListArray.from_arrays(range(4001), table["action"].chunk(0)) for table in tables)
    table = pa.concat_tables(tables).append_column("tags", pa.chunked_array(tags))
    pq.write_table(table, "log.parquet", row_group_size=4000)
    assert read("log.parquet").labels("action") == np.ravel(names).tolist()


def test_a_parquet_file_that_changes_is_not_mixed_with_its_past(read):
    pq.write_table(pa.table({"reward": range(20_000)}), "log.parquet")
    log = read("log.parquet")
    pq.write_table(pa.table({"reward": [2, 3]}), "log.parquet")
    with pytest.raises(ReadError, match="changed"):
        log.numbers("reward")
    assert read("log.parquet").numbers("reward") == [2, 3]


def test_a_frame_is_not_copied(read):
    frame = pd.DataFrame({"reward": np.ones(5)}, index=list("abcde"))
    log = read(frame)
    assert np.shares_memory(next(log.batches(["reward"])).numbers("reward"), frame["reward"])
    assert list(log.index) == list("abcde")


def test_text_in_typed_formats_shows_its_decimal_mark(read):
    frame = pd.DataFrame({"reward": ["1.234", "2,5"]})
    frame.to_parquet("log.parquet")
    assert read(frame).numbers("reward") == read("log.parquet").numbers("reward") == [1234, 2.5]


def test_bandit_feedback(read):
    feedback = {
        "n_rounds": 2,
        "n_actions": 3,
        "action": np.array([2, 0]),
        "reward": np.array([1, 0]),
        "pscore": np.array([0.25, 0.5]),
        "position": None,
        "context": np.array([[1.0, 2.0], [3.0, 4.0]]),
        "action_context": np.array([[5], [6], [7]]),
    }
    log = read(feedback)
    assert (log.labels("action"), log.numbers("propensity")) == (["2", "0"], [0.25, 0.5])
    assert log.numbers("context_1") == [2, 4]
    described = log.defaults.pop("action_features").to_dict("list")
    assert described == {"action": [0, 1, 2], "action_context_0": [5, 6, 7]}
    assert log.defaults == {"features": ["context_0", "context_1"], "actions": ["0", "1", "2"]}
    assert read(feedback | {"position": np.array([0, 1])}).defaults["position"] == "position"
    with pytest.raises(DataError, match=r"'pscore'\] has the shape \(3,\)"):
        read(feedback | {"pscore": np.ones(3)})


def test_json_lines(read, write):
    lines = [
        '{"id": 12345678901234567890, "reward": 1.234, "user": {"age": 30}, "open": ["a,b", 1]}',
        "",
        "{}",
        '{"reward": "2,5", "id": null, "late": true, "open": []}',
    ]
    log = read(write("log.jsonl", "\n".join(lines)))
    assert log.labels("id") == ["12345678901234567890", None]
    assert log.numbers("reward") == [1.234, 2.5]
    assert (log.labels("user.age"), log.labels("late")) == (["30", None], [None, "true"])
    assert log.lists("open") == [["a,b", "1"], []]
    assert log.locate(1) == "log.jsonl, line 4"


def test_a_json_key_that_comes_late(read, write):
    log = read(write("log.jsonl", '{"reward": 1}\n' * PART_ROWS + '{"reward": 2, "late": "x"}'))
    assert log.labels("late") == [None] * PART_ROWS + ["x"]


@pytest.mark.parametrize("bad", ['{"reward": ', "[1]", "[" * 9999])
def test_broken_json_lines(read, write, bad):
    write("log.jsonl", f'{{"reward": 1}}\n{bad}\n{{"reward": 2}}\n')
    with pytest.raises(DataError, match=r"log\.jsonl, line 2"):
        read("log.jsonl")
    log = read("log.jsonl", drop_invalid=True)
    assert (log.numbers("reward"), log.skipped) == ([1, 2], {"malformed lines": 1})


def test_a_json_list_cut_between_objects(read, write):
    with pytest.raises(DataError, match="cut short"):
        read(write("log.json", '[{"reward": 1},\n{"reward": 2},'))


def save_sheets(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("log.xlsx")
    return "log.xlsx"


def test_workbook(read):
    rows = [
        [],
        [None, "March"],
        [None, "action", "reward"],
        [None, 7, 1.234],
        [],
        [None, "007", "2,5"],
    ]
    log = read(save_sheets(Notes=[["Read me"]], Log=rows))
    assert (log.labels("action"), log.numbers("reward")) == (["7", "007"], [1.234, 2.5])
    assert log.locate(1) == "log.xlsx, sheet 'Log', row 6"
    assert log.notes == ["Only log.xlsx, sheet 'Log' was read."]


def test_sheets_that_could_each_be_the_log(read):
    save_sheets(March=[["action"], ["A"]], April=[["action"], ["B"]])
    with pytest.raises(DataError, match=r"'March', 'April'.*--sheet"):
        read("log.xlsx")
    assert read("log.xlsx", sheet="april").labels("action") == ["B"]
    with pytest.raises(DataError, match="Did you mean 'March'"):
        read("log.xlsx", sheet="Marhc")


def test_errors_and_formulas_without_a_value_are_not_empty_cells(read):
    rows = [["action", "reward"], ["A", "#REF!"], ["B", "=1+1"], ["C", None], ["=A2", "=B2"]]
    cells = read(save_sheets(Log=[[None, *row] for row in rows])).labels("reward")
    assert [cell and cell[:8] for cell in cells] == ["#REF!", "=formula", None, "=formula"]


def test_a_stray_cell_far_below_is_refused(read):
    book = openpyxl.Workbook()
    book.active.append(["action", "reward"])
    book.active["BZ1048576"] = "x"
    book.save("log.xlsx")
    with pytest.raises(DataError, match="row 1,048,576 and column 78"):
        read("log.xlsx")


def test_int96_times_are_in_utc(read):
    table = pa.table({"time": pa.array([1772361000], pa.timestamp("s"))})
    pq.write_table(table, "log", use_deprecated_int96_timestamps=True, store_schema=False)
    times = next(read("log").batches(["time"])).frame["time"]
    assert to_times(times, None, "America/New_York").tolist() == [1772361000]
