"""One log gives the same values in every format that can carry it."""

import bz2
import gzip
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from ope_lib import DataError
from ope_lib.log.times import time_format, to_times
from ope_lib.study import Study

LOG = {
    "id": ["007", "12345678901234567890", "7", "e4"],
    "time": [f"2026-03-{day} 10:30:00" for day in ("01", "02", "13", "14")],
    "action": ["None", "NA", "Größer", "007"],
    "propensity": [0.25, 0.5, 0.125, 1.0],
    "reward": [1234.5, 0.0, -2.0, 1.234],
}
TIMES = [1772361000, 1772447400, 1773397800, 1773484200]
FRAME = pd.DataFrame(LOG)
CSV = FRAME.to_csv(index=False).encode()


def saved(save):
    save("log")
    return "log"


def raw(content):
    return saved(lambda path: Path(path).write_bytes(content))


def archive(opener, add):
    Path("inner.csv").write_bytes(CSV)
    with opener("log", "w") as file:
        getattr(file, add)("inner.csv")
    return "log"


def workbook():
    FRAME.assign(time=pd.to_datetime(FRAME.time)).to_excel("log.xlsx", index=False)
    return "log.xlsx"


def database():
    with closing(sqlite3.connect("log.db")) as connection:
        FRAME.to_sql("log", connection, index=False)
    return "sqlite:///log.db"


def dsjson():
    events = (
        {"_label_cost": -row.reward, "_label_probability": row.propensity, "_labelIndex": 0}
        | {"EventId": row.id, "Timestamp": row.time, "a": [1, 2]}
        | {"c": {"_multi": [{"_tag": row.action}, {"_tag": "other"}]}}
        for row in FRAME.itertuples()
    )
    return raw("\n".join(map(json.dumps, events)).encode())


FORMATS = {
    "pandas": lambda: FRAME,
    "pandas with categories": lambda: FRAME.astype("category"),
    "pandas with objects": lambda: FRAME.astype(object),
    "polars": lambda: pl.DataFrame(LOG).with_columns(pl.col("action").cast(pl.Categorical)),
    "lazy polars": lambda: pl.LazyFrame(LOG).with_columns(pl.col("time").str.to_datetime()),
    "arrow": lambda: pa.table(LOG),
    "csv": lambda: raw(CSV),
    "utf-16 tsv": lambda: raw(FRAME.to_csv(index=False, sep="\t").encode("utf-16")),
    "german csv": lambda: raw(FRAME.to_csv(sep=";", decimal=",").encode("cp1252")),
    "gzip": lambda: raw(gzip.compress(CSV)),
    "bz2": lambda: raw(bz2.compress(CSV)),
    "xz": lambda: raw(lzma.compress(CSV)),
    "zstd": lambda: raw(pa.compress(CSV, "zstd", asbytes=True)),
    "lz4": lambda: raw(pa.compress(CSV, "lz4", asbytes=True)),
    "zip": lambda: archive(zipfile.ZipFile, "write"),
    "tar.gz": lambda: archive(lambda path, _: tarfile.open(path, "w:gz"), "add"),  # noqa: SIM115
    "parquet": lambda: saved(lambda path: pq.write_table(pa.table(LOG), path, row_group_size=1)),
    "gzipped parquet": lambda: raw(gzip.compress(FRAME.to_parquet())),
    "feather": lambda: saved(lambda path: feather.write_feather(pa.table(LOG), path)),
    "arrow stream": lambda: saved(pl.DataFrame(LOG).write_ipc_stream),
    "json lines": lambda: raw(FRAME.to_json(orient="records", lines=True).encode()),
    "json": lambda: raw(FRAME.to_json(orient="records", indent=2).encode()),
    "xlsx": workbook,
    "sqlite": database,
    "dsjson": dsjson,
}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_log(read, format):
    log = read(FORMATS[format](), query="SELECT * FROM log" if format == "sqlite" else None)
    log.table.parts[:] = pickle.loads(pickle.dumps(log.parts))
    assert (log.labels("id"), log.labels("action")) == (LOG["id"], LOG["action"])
    assert (log.numbers("propensity"), log.numbers("reward")) == (LOG["propensity"], LOG["reward"])
    spelling = time_format(log.table, "time", Study())
    assert to_times(next(log.batches(["time"])).frame["time"], spelling, "UTC").tolist() == TIMES
    assert sum(map(len, log.batches([]))) == 4
    assert [len(frame) for frame in log.parts[0].frames(["reward", "id"], 3)] == [3, 1]


@pytest.mark.parametrize("format", ["gzip", "xz", "zstd", "zip", "parquet", "feather", "xlsx"])
def test_a_file_cut_short_is_refused(read, format):
    path = Path(FORMATS[format]())
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match="Cannot read log"):
        read(path.name)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "empty"),
        (b"\r\n \r\n", "empty"),
        (pickle.dumps(LOG), "pickle"),
        (b"SQLite format 3\0", "--query"),
        (bytes(range(256)) * 9, "not Parquet"),
    ],
)
def test_what_is_no_table_is_named(read, content, says):
    with pytest.raises(DataError, match=says):
        read(raw(content))
