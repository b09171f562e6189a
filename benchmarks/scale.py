"""Time and peak memory, over all processes, of `ope evaluate` on large Parquet logs.

python -m benchmarks.scale FOLDER [CASE ...] [--no-track]

The logs are written to FOLDER once, and take about 5 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from ope_lib.simulate.worlds import World

GROUP_ROWS = 200_000


def shop(rows):
    """80 actions, ids and returning users, and a dense candidate in a table keyed on `segment`."""
    for number, start in enumerate(range(0, rows, GROUP_ROWS)):
        rng, ids = np.random.default_rng(number), np.arange(start, start + GROUP_ROWS)
        log = (
            World(GROUP_ROWS, 80, intercept=-4)
            .draw(number)
            .log.astype({f"x{i}": "float32" for i in range(8)})
        )
        users = pd.Series(rng.integers(rows // 5, size=GROUP_ROWS)).astype(str)
        yield log.assign(id=ids, user="u" + users, segment=ids % 7)


def picks(rows):
    """A second candidate, to be joined by id, in another order than the log's."""
    for start in reversed(range(0, rows, GROUP_ROWS)):
        rng = np.random.default_rng(start)
        yield pd.DataFrame(
            {"id": start + rng.permutation(GROUP_ROWS), "action": rng.integers(80, size=GROUP_ROWS)}
        )


def catalogue(rows, actions=10_000, shortlist=5):
    """A sparse candidate: five actions for each row, one of which the logger took."""
    rng = np.random.default_rng(0)
    x, listed = (
        rng.normal(size=(rows, 8)),
        (rng.integers(actions, size=(rows, 1)) + np.arange(shortlist)) % actions,
    )
    action = listed[np.arange(rows), rng.integers(shortlist, size=rows)]
    reward = rng.random(rows) < 1 / (1 + np.exp(2 - x[:, 0] - rng.normal(size=actions)[action]))
    log = (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(id=range(rows), action=action, propensity=1 / shortlist, reward=reward)
    )
    chances = rng.dirichlet(np.ones(shortlist), rows).ravel()
    return log, pd.DataFrame(
        {"id": np.repeat(range(rows), shortlist), "action": listed.ravel(), "probability": chances}
    )


def write(path, frames):
    if not path.exists():
        tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
        first = next(tables)
        with pq.ParquetWriter(path.with_suffix(".tmp"), first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        path.with_suffix(".tmp").rename(path)
    return path


def shop_case(folder, rows):
    table = pd.DataFrame(np.random.default_rng(0).dirichlet(np.ones(80), 7)).rename(columns=str)
    dense = write(folder / "by-segment.parquet", [table.assign(segment=range(7))])
    joined = write(folder / f"picks-{rows}.parquet", picks(rows))
    log = write(folder / f"shop-{rows}.parquet", shop(rows))
    return [log, "--policy", f"dense=file:{dense}", "--policy", f"joined=file:{joined}"]


def catalogue_case(folder):
    log, candidate = catalogue(1_000_000)
    candidate = write(folder / "shortlists.parquet", [candidate])
    return [write(folder / "catalogue.parquet", [log]), "--policy", f"sparse=file:{candidate}"]


CASES = {
    "2.6M": lambda folder: shop_case(folder, 2_600_000),
    "26M": lambda folder: shop_case(folder, 26_000_000),
    "10k-actions": catalogue_case,
}


def measure(words, folder):
    """The wall time, and the largest sum of resident memory over the command's processes."""
    command = [Path(sys.executable).with_name("ope"), "evaluate", *words, "--out", folder / "out"]
    environment = os.environ | {"PREFECT_HOME": str(folder / "prefect")}
    start, peak = time.perf_counter(), 0
    run = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in [run, *run.children(True)]))
        time.sleep(0.05)
    assert run.returncode == 0
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(CASES))
    parser.add_argument("--no-track", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.cases:
        words = [*CASES[name](args.folder), "--id", "id", "--features", "x*"]
        took, peak = measure([*words, "--no-track"] if args.no_track else words, args.folder)
        rows = json.loads((args.folder / "out" / "result.json").read_text())["rows"]
        print(f"{name}: {took:.0f} s, {peak / 1e9:.2f} GB, {rows}", flush=True)
