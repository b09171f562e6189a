import bz2
import io
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope_lib import DataError, evaluate


def rows(*actions):
    return "action,propensity,reward\n" + "".join(f"{action},0.5,1\n" for action in actions)


def test_files_may_order_and_spell_columns_differently(read, write):
    log = read(write("a.csv", rows("A")), write("b.tsv", "Reward\tACTION\tnew\n2\tB\tx\n"))
    assert (log.labels("action"), log.numbers("reward")) == (["A", "B"], [1, 2])
    assert log.locate(1) == "b.tsv, line 2"
    with pytest.raises(DataError, match=r"no column 'propensity' in b\.tsv"):
        log.numbers("propensity")


def test_a_folder_holds_more_than_the_log(read, write):
    names = "_SUCCESS .a.csv.crc README.md out/result.json _temporary/0.csv new.csv"
    for name in names.split():
        write(f"logs/{name}", "not a log")
    write("logs/a.csv", rows("A"))
    write("logs/deeper/_b.csv", rows("B"))
    write("logs/none.csv", "")
    log = read("logs", policies={"new": "softmax:0.5:file:logs/new.csv"})
    assert log.labels("action") == ["A", "B"]
    assert log.notes == [
        "Empty files: 'logs/none.csv'.",
        "Not read as data: 'logs/README.md', 'logs/new.csv', 'logs/out/result.json'.",
    ]


def test_a_file_is_read_once(read, write):
    write("logs/a.csv", rows("A"))
    Path("link.csv").symlink_to("logs/a.csv")
    assert read("logs", "logs/*.csv", "./logs/../logs/a.csv", Path("link.csv")).rows == 1


LOG = pd.DataFrame(
    {
        "time": pd.date_range("2026-03-01 00:00:07", periods=48, freq="h", tz="UTC"),
        "action": ["A", "7", None] * 16,
        "propensity": 1 / 3,
        "reward": [True, False] * 24,
    }
)


@pytest.mark.parametrize(
    "copy",
    [
        lambda: LOG.to_csv("logs/copy.gz"),
        lambda: LOG.rename(columns=str.title).to_csv("logs/copy", sep=";", decimal=","),
        lambda: LOG[::-1].to_parquet("logs/copy"),
        lambda: LOG.to_json("logs/copy", orient="records", lines=True, date_format="iso"),
        lambda: LOG[:30].to_feather("logs/copy"),
        lambda: LOG[17:].to_csv("logs/copy"),
        lambda: LOG.assign(time=LOG["time"].dt.as_unit("ms").astype(int)).to_json(
            "logs/copy", orient="records", lines=True
        ),
        lambda: LOG.to_csv("logs/copy", date_format="%d/%m/%Y %H:%M"),
        lambda: LOG.to_csv("logs/copy", date_format="%m/%d/%Y %H:%M"),
    ],
)
def test_a_copy_is_refused_in_any_format(read, write, copy):
    write("logs/a.csv", LOG.to_csv(index=False))
    copy()
    with pytest.raises(DataError, match=r"logs/copy.* the same rows as logs/a\.csv"):
        read("logs")


@pytest.mark.parametrize("later", ["1s", "7D"])
def test_the_same_rows_at_other_times_are_no_copy(read, write, later):
    write("logs/a.csv", LOG.to_csv(index=False))
    LOG.assign(time=LOG["time"] + pd.Timedelta(later)).head(20).to_parquet("logs/b")
    assert read("logs").rows == 68


def test_an_overlap_is_found_across_the_parts_of_a_file(read, write, monkeypatch):
    monkeypatch.setattr("ope_lib.log.table.PART_ROWS", 50)
    write("logs/a.csv", rows(*range(90, 130)))
    write("logs/b.csv", rows(*range(1000, 3000), *range(110)))
    with pytest.raises(DataError, match=r"a\.csv starts with the same rows as logs/b\.csv"):
        read("logs")


def test_files_that_are_only_alike_are_all_read(read, write):
    for name, rewards in {"a": (1, 0), "b": (0, 1), "day=2/a": (1, 0)}.items():
        write(f"logs/{name}.csv", "action,reward\nA,{}\nB,{}\n".format(*rewards))
    write("logs/a.csv.part", "action,reward\nA,1\n")
    assert read("logs").numbers("reward") == [1, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("source", ["logs", "logs/**/*.csv"])
def test_a_folder_that_links_to_itself(read, write, source):
    write("logs/a.csv", rows("A"))
    for name in "bc":
        Path("logs", name).symlink_to(".")
    with pytest.raises(DataError, match="links to a folder that holds it"):
        read(source)


def test_globs_links_and_names_that_look_like_globs(read, write):
    write("logs/day1/a.csv", rows("A"))
    write("elsewhere/log [1].csv", rows("B"))
    Path("logs/day2").symlink_to("../elsewhere")
    for pattern in ("logs", "logs/day*", "logs/*/*.csv", "logs/**/*.csv"):
        assert read(pattern).labels("action") == ["A", "B"], pattern
    assert read("logs/*/*.csv").locate(0) == "logs/day1/a.csv, line 2"
    assert read("elsewhere/log [1].csv").rows == 1


def test_a_pipe(read):
    out, into = os.pipe()
    os.write(into, rows("A").encode())
    os.close(into)
    assert read(f"/dev/fd/{out}").labels("action") == ["A"]
    os.close(out)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("lgo.csv", "Did you mean 'log.csv'"),
        ("*.parquet", "no data files"),
        ("delta", "deleted rows"),
        ("delta/*/*.parquet", "deleted rows"),
        ("delta/day=1/a.parquet", "deleted rows"),
        ("iceberg/data", "deleted rows"),
        ("nothing://log.csv", "Protocol not known"),
        ("postgresql://host/db", "--query"),
        (7, "not a table"),
    ],
)
def test_wrong_sources(read, write, source, says):
    write("log.csv", rows("A"))
    write("delta/_delta_log/0.json", "{}")
    for name in "delta/day=1/a.parquet", "iceberg/data/a", "iceberg/metadata/v1.metadata.json":
        write(name, "")
    with pytest.raises(DataError, match=says):
        read(source)


def test_partition_keys_are_columns_of_text(read, write):
    write("logs/shop=007/city=S%C3%A3o/a.csv", rows("A"))
    write("logs/shop=__HIVE_DEFAULT_PARTITION__/city=Bonn/a.csv", rows("B"))
    log = read("logs")
    assert (log.labels("shop"), log.labels("city")) == (["007", None], ["São", "Bonn"])
    assert "shop" not in read("logs/shop=007", is_log=False).columns


@pytest.mark.parametrize("layout", ["date=2026-03-0{}", "dt=2026030{}", "year=2026/month=3/day={}"])
def test_partitions_outside_the_window_cannot_fail_it(read, write, layout):
    for day in range(1, 6):
        write(f"logs/{layout.format(day)}/a", rows(day) if 1 < day < 5 else b"PAR1 broken")
    log = read("logs", start="2026-03-03", end="2026-03-04", timezone="Europe/Berlin")
    assert log.labels("action") == ["2", "3", "4"]  # their days may be another zone's


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_rows_count_by_their_own_time_wherever_they_are_filed(read, save):
    filed = {"02-01": [1], "03-01": [0, 2], "03-09": [3, 30], "03-10": [40]}
    for day, places in filed.items():
        Path(f"logs/date=2026-{day}").mkdir(parents=True)
        getattr(LOG.iloc[places].assign(reward=places), save)(f"logs/date=2026-{day}/a")
    window = {"time": "time", "start": "2026-03-01", "end": "2026-03-02"}
    assert read("logs", **window).numbers("reward") == [1, 0, 2, 3, 30]
    os.utime("logs/date=2026-02-01/a", (0, 0))  # written before the window began
    assert read("logs", **window).numbers("reward") == [0, 2, 3, 30]


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times,
        lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda times: times.dt.date,
        lambda times: times.astype("str"),
        lambda times: times.dt.as_unit("ms").astype("int64"),
    ],
)
def test_statistics_prune_row_groups_and_keep_row_numbers(read, spell):
    times = pd.Series(pd.date_range("2026-03-01", periods=30))
    log = pd.DataFrame({"time": spell(times), "action": "A", "propensity": 1, "reward": range(30)})
    log.to_parquet("log", row_group_size=10)
    window = {"time": "time", "start": "2026-03-14", "end": "2026-03-17"}
    assert read("log", **window).numbers("reward") == list(range(10, 20))
    new = pd.DataFrame({"A": [0] * 14 + [1] * 16, "B": [1] * 14 + [0] * 16})
    result = evaluate("log", policies={"new": new}, estimators=["ips"], **window)
    assert result.rows.left_out == {"outside the window": 27}
    assert result.policy("new").estimates["ips"].point == pytest.approx((14 + 15) / 3)


@pytest.mark.parametrize(
    "times",
    [
        [1_700_000_000, 1_772_366_400, 1_700_000_000_000],  # seconds among milliseconds
        [1.7e9, float("nan"), 1.7e9],
        [1_700_000_000, None, 1_700_000_000],
        ["2026-02-28T23:00:00-12:00"] * 3,
        ["01/01/2025", "01/03/2026", "31/01/2025"],
    ],
)
def test_statistics_never_hide_a_row_that_may_count(read, times):
    pq.write_table(pa.table({"time": times, "reward": [1, 2, 3]}), "a")
    pq.write_table(pa.table({"time": times[:1], "reward": [4]}), "b", write_statistics=False)
    log = read("a", "b", time="time", start="2026-03-01 10:00", end="2026-03-01 13:00")
    assert log.numbers("reward") == [1, 2, 3, 4]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_window_of_hours_reads_only_the_hours_near_it(read, zone):
    times = pd.date_range("2026-03-01", periods=48, freq="h", tz=zone)
    pd.DataFrame({"time": times, "reward": range(48)}).to_parquet("log", row_group_size=4)
    window = {"start": "2026-03-01 13:00", "end": "2026-03-01 15:00", "timezone": "Asia/Tokyo"}
    assert read("log", time="time", **window).numbers("reward") == [12, 13, 14, 15]


def test_small_parquet_files_share_a_part_and_keep_their_rows(read):
    for number in range(3):
        names = pd.Categorical([f"{number} {n}" for n in range(100)])
        tags = pa.ListArray.from_arrays(range(101), pa.array(names))
        pq.write_table(pa.table({"action": names, "tags": tags}), f"{number}.parquet")
    log = read("*.parquet")
    assert (len(log.parts), len(set(log.labels("action")))) == (1, 300)
    assert log.locate(101) == "1.parquet, row 2"


@pytest.mark.parametrize("name", ["date=2026-03-02/a", "load_date=2026-03-02/a", "log_20260302.x"])
@pytest.mark.parametrize(
    "content",
    [
        b"action,reward\nA,1\nB",
        b'action,reward\nA,1\nB,"1',
        b"action,reward\nA,1\nGr\xc3",
        b'{"action": "A", "reward": 1}\n{"action": "B',
    ],
)
def test_an_unfinished_line_is_skipped_only_in_a_later_partition(read, write, name, content):
    write(f"logs/{name}", content)
    log = read("logs", end="2026-03-02")
    assert (log.labels("action"), log.skipped) == (["A"], {"unfinished last lines": 1})
    with pytest.raises(DataError, match=r"line [23]"):
        read("logs", end="2026-03-03")


@pytest.mark.parametrize("kind", ["gzip", "bz2", "zstd", "parquet", "feather"])
def test_a_half_written_file_fails_only_its_own_window(read, write, kind):
    write("logs/date=2026-03-01/a.csv", rows("A"))
    table, whole = (
        pd.DataFrame({"action": range(50_000), "propensity": 0.5, "reward": 1}),
        io.BytesIO(),
    )
    if typed := kind in ("parquet", "feather"):
        getattr(table, f"to_{kind}")(whole)
    else:
        text = rows(*table["action"]).encode()
        whole.write(bz2.compress(text, 1) if kind == "bz2" else pa.compress(text, kind))
    content = whole.getvalue()
    write("logs/date=2026-03-02/b", content[: len(content) // 2])
    log = read("logs", end="2026-03-02")
    if typed:
        assert log.labels("action") == ["A"]
        assert "not readable: 'logs/date=2026-03-02/b'" in log.notes[0]
    else:  # its first rows may belong to the window
        assert log.labels("action")[:3] == ["A", "0", "1"]
    with pytest.raises(DataError, match="date=2026-03-02/b"):
        read("logs", end="2026-03-03")


def test_other_dates_do_not_narrow_the_window(read, write):
    write("logs/signup_date=2020-01-01/a.csv", rows("A"))
    write("rewards/date=2020-01-01/a.csv", rows("A"))
    assert read("logs", start="2026-03-03").rows == 1
    assert read("rewards", start="2026-03-03", is_log=False).rows == 1


def test_an_empty_window_has_columns(read, write):
    write("logs/date=2020-01-01/a.csv", rows("A"))
    log = read("logs", start="2026-03-03")
    assert (log.columns, log.parts) == (["action", "propensity", "reward", "date"], [])


def test_open_bandit_layout(read, write):
    header = (
        ",timestamp,item_id,position,click,propensity_score,user_feature_0,user-item_affinity_0"
    )
    write("men/men.csv", f"{header}\n0,2019-11-24 00:00:17+00:00,0,1,0,0.5,ab,0.0\n")
    write("men/item_context.csv", ",item_id,item_feature_0\n0,0,1.5\n")
    assert read("men").defaults == {
        "action": "item_id",
        "reward": ["click"],
        "propensity": "propensity_score",
        "position": "position",
        "time": "timestamp",
        "features": ["user_feature_0"],
        "pair_features": ["user-item_affinity_"],
        "action_features": str(Path("men/item_context.csv").resolve()),
    }
    assert read("men/men.csv", is_log=False).defaults == {}


def test_small_files_share_a_part_and_keep_their_lines(read, write):
    for day in range(10, 40):
        write(f"logs/day={day}/a.csv", rows(day, "B"))
    log = read("logs")
    assert [part.rows for part in log.parts] == [60]
    assert (log.labels("action")[-2:], log.labels("day")[-3:]) == (["39", "B"], ["38", "39", "39"])
    assert log.locate(3) == "logs/day=11/a.csv, line 3"


@pytest.mark.parametrize("held_bytes", [0, 2**40])
def test_small_files_are_read_as_one_part_from_memory_or_disk(read, write, monkeypatch, held_bytes):
    monkeypatch.setattr("ope_lib.log.formats.chunks._HELD_BYTES", held_bytes)
    for number in range(40):
        write(f"logs/{number:02}.csv", rows(2 * number, 2 * number + 1))
    log = read("logs")
    assert (len(log.parts), log.numbers("action")) == (1, list(range(80)))
    assert log.locate(79) == "logs/39.csv, line 3"
