"""Time each reader at two sizes. Growth is the ratio of CPU time per row: 1.0 is linear.

python benchmarks/readers.py [--rows N]
"""

from __future__ import annotations

import argparse
import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from ope_lib.log.formats import read_table
from ope_lib.log.labels import Labels
from ope_lib.study import Study

ACTIONS = ["red", "green", "blue", "gold"]
FEATURES = ["x0", "x1", "x2", "x3"]
SCALE = 4


def simulate(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    log = {
        "action": random.choice(ACTIONS, rows),
        "propensity": random.uniform(0.05, 0.9, rows).round(6),
        "reward": random.binomial(1, 0.1, rows),
    }
    return pd.DataFrame(log | {name: random.normal(size=rows).round(4) for name in FEATURES})


def write_sqlite(log: pd.DataFrame, path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection:
        log.to_sql("log", connection, index=False)


def write_dsjson(log: pd.DataFrame, path: Path) -> None:
    offered = [{"_tag": action, "look": {"colour": action}} for action in ACTIONS]
    with path.open("w") as file:
        for action, propensity, reward, *values in log.itertuples(index=False):
            event = {
                "_label_cost": -reward,
                "_label_probability": propensity,
                "_labelIndex": ACTIONS.index(action),
                "a": [1, 2, 3, 4],
                "c": dict(zip(FEATURES, values, strict=True)) | {"_multi": offered},
            }
            print(json.dumps(event), file=file)


def write_vw(log: pd.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        for action, propensity, reward, *values in log.itertuples(index=False):
            label = f"{ACTIONS.index(action) + 1}:{-reward}:{propensity} "
            context = " ".join(map("{}:{}".format, FEATURES, values))
            if path.suffix == ".cb":
                print(f"{label}| {context}", file=file)
            else:
                lines = [f"{label * (other == action)}|look {other}\n" for other in ACTIONS]
                print(f"shared | {context}\n{''.join(lines)}", file=file)


# By reader: the file's name, how to write it, and by how much to cut the rows of a slow writer.
WRITERS: dict[str, tuple[str, Callable[[pd.DataFrame, Path], object], int]] = {
    "Parquet": ("log.parquet", pd.DataFrame.to_parquet, 1),
    "Arrow IPC": ("log.arrow", pd.DataFrame.to_feather, 1),
    "CSV": ("log.csv", lambda log, path: log.to_csv(path, index=False), 1),
    "CSV, gzip": ("log.csv.gz", lambda log, path: log.to_csv(path, index=False), 1),
    "CSV, decimal commas": ("log.txt", lambda log, path: log.to_csv(path, sep=";", decimal=","), 1),
    "JSON Lines": (
        "log.jsonl",
        lambda log, path: log.to_json(path, orient="records", lines=True),
        4,
    ),
    "SQL (SQLite)": ("log.db", write_sqlite, 4),
    "xlsx": ("log.xlsx", lambda log, path: log.to_excel(path, index=False), 10),
    "DSJSON": ("log.json", write_dsjson, 4),
    "VW `--cb`": ("log.cb", write_vw, 4),
    "VW `--cb_adf`": ("log.adf", write_vw, 4),
}


def cpu_seconds(reader: str, rows: int) -> float:
    """The best of three reads, each of which turns every column into labels or numbers."""
    name, write, _ = WRITERS[reader]
    with TemporaryDirectory() as folder:
        path = Path(folder, name)
        write(simulate(rows), path)
        is_sql = path.suffix == ".db"
        source = f"sqlite:///{path}" if is_sql else path
        study = Study(query="SELECT * FROM log" if is_sql else None)
        times = []
        for _ in range(3):
            start = time.process_time()
            table = read_table([source], study, Path(folder, "scratch"))
            for batch in table.batches(["action", "propensity", "reward", *FEATURES]):
                Labels.of(batch.frame["action"])
                batch.matrix(["propensity", "reward", *FEATURES])
            times.append(time.process_time() - start)
            assert table.rows == rows
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="The smaller size.")
    size = parser.parse_args().rows
    print(f"| Reader | Rows | Seconds | With {SCALE}× the rows | Growth |\n|---|--:|--:|--:|--:|")
    for reader, (*_, cut) in WRITERS.items():
        rows = size // cut
        small, large = cpu_seconds(reader, rows), cpu_seconds(reader, SCALE * rows)
        growth = large / small / SCALE
        print(f"| {reader} | {rows:,} | {small:.3f} | {large:.3f} | {growth:.2f} |", flush=True)


if __name__ == "__main__":
    main()
