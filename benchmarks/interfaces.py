"""Time each way of calling ope, start-up included, on small and large logs.

python -m benchmarks.interfaces [--rows 10000 1000000] [--obp OBP_PYTHON]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import ope_lib
from ope_lib.simulate.worlds import World

OPE = str(Path(sys.executable).with_name("ope"))


def seconds(action, repeats=1):
    """The best of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return round(min(times), 2)


def command(*words, repeats=1, **settings):
    words, environment = [str(word) for word in words], os.environ | settings
    return seconds(
        lambda: subprocess.run(words, env=environment, check=True, capture_output=True), repeats
    )


def time_log(path, folder, repeats):
    evaluate = [OPE, "evaluate", path, "--policy", "new=probs:p_", "--features", "x*"]
    return {
        "Python, warm": seconds(
            lambda: ope_lib.evaluate(path, {"new": "probs:p_"}, features="x*"), 2
        ),
        "--no-track": command(*evaluate, "--no-track", repeats=repeats),
        "--no-track --out": command(*evaluate, "--no-track", "--out", folder, repeats=repeats),
        "flow, embedded server": command(
            *evaluate, "--out", folder, repeats=2, PREFECT_HOME=str(folder / "prefect")
        ),
    }


def main(sizes, obp, folder):
    table = {}
    for rows in sizes:
        draw = World(rows, 20).draw(0)
        log = draw.log.join(pd.DataFrame(draw.candidate).add_prefix("p_"))
        log.to_parquet(folder / "log.parquet")
        log.to_csv(folder / "log.csv", index=False, float_format="%.6g")
        for kind in ("csv", "parquet"):
            table[f"{rows:,} rows, {kind}"] = time_log(
                folder / f"log.{kind}", folder, 3 if rows < 1e5 else 1
            )
    print(pd.DataFrame(table).T.to_string())

    World(50_000, 20).draw(0).log.to_parquet(folder / "trees.parquet")
    trees = [
        OPE,
        "evaluate",
        folder / "trees.parquet",
        "--policy",
        "new=uniform",
        "--features",
        "x*",
    ]
    trees += ["--reward-model", "boosting", "--no-track"]
    first, later = (command(*trees, NUMBA_CACHE_DIR=str(folder / "numba")) for _ in range(2))
    print(f"boosting on 50,000 rows: {first} s with the first compile, then {later} s")
    print(f"ope --help: {command(OPE, '--help', repeats=3)} s")
    if obp:
        print(f"import obp.ope: {command(obp, '-c', 'import obp.ope', repeats=3)} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--obp", help="a Python that has obp")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        main(args.rows, args.obp, Path(folder))
