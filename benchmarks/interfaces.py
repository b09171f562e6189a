"""Time each feature through Python, the command and the flow, at one size and at ten times that.

python -m benchmarks.interfaces [FEATURE ...] [--rows 50000]

Python is warm. The command (with --no-track) and the flow include start-up, and write a report.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import yaml

import ope_lib
from ope_lib.simulate.worlds import World

OPE = str(Path(sys.executable).with_name("ope"))
NEW = {"policies": {"new": "probs:p_"}}
TIMED = {"id": "id", "time": "at"}
# A command, its study, and what it takes beside the study.
FEATURES = {
    "evaluate": ("evaluate", NEW, {}),
    "csv": ("evaluate", {**NEW, "log": "log.csv"}, {}),
    "scores": ("evaluate", NEW, {"scores": "scores.parquet"}),
    "users": ("evaluate", {**NEW, **TIMED, "unit": "customer", "segment": "region"}, {}),
    "estimated": ("evaluate", {**NEW, "propensity": "estimate"}, {}),
    "metrics": (
        "evaluate",
        {**NEW, "metrics": {"basket": "sum(spend) / sum(reward)", "slow": "quantile(wait, 0.9)"}},
        {},
    ),
    "events": (
        "evaluate",
        {**NEW, **TIMED, "reward_file": "orders.parquet", "reward": "paid", "horizon": "2d"},
        {},
    ),
    "select": (
        "evaluate",
        {"policies": {f"only {n}": f"always:{n}" for n in range(12)}, "select": True},
        {},
    ),
    "episodes": ("evaluate", {**NEW, "episode": "journey", "step": "visit"}, {}),
    "learn": ("learn", {}, {}),
    "plan": ("plan", {**NEW, "detect": "5%"}, {}),
    "replay": ("replay", {}, {"learner": "thompson"}),
}


def write_logs(rows):
    draw, random = World(rows, 12).draw(0), np.random.default_rng(0)
    log = draw.log.join(pd.DataFrame(draw.candidate).add_prefix("p_")).assign(
        id=range(rows),
        at=pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(rows) * 14 / rows, "D"),
        customer=random.integers(rows // 4, size=rows),
        region=random.choice(list("NESW"), rows),
        spend=draw.log.reward * random.lognormal(3, size=rows),
        wait=random.gamma(2, size=rows),
        journey=np.arange(rows) // 4,
        visit=np.arange(rows) % 4,
    )
    log.to_parquet("log.parquet")
    log.to_csv("log.csv", index=False, float_format="%.6g")
    bought = log[log.reward > 0]
    later = bought["at"] + pd.to_timedelta(random.exponential(size=len(bought)), "D")
    pd.DataFrame({"id": bought.id, "paid_at": later, "paid": bought.spend}).to_parquet(
        "orders.parquet"
    )


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ways_in(command, options, more):
    Path("study.yaml").write_text(yaml.dump({"log": "log.parquet", "features": "x*", **options}))
    words = [OPE, command, "--study", "study.yaml", "--out", "out"]
    words += [word for name, value in more.items() for word in (f"--{name}", value)]
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    function = ope_lib.scores if "scores" in more else partial(getattr(ope_lib, command), **more)
    return (
        partial(function, study="study.yaml"),
        partial(run, [*words, "--no-track"]),
        partial(run, words),
    )


def main(names, rows):
    table = {name: [] for name in names}
    for size in (rows, 10 * rows):
        write_logs(size)
        for name in names:
            ways = ways_in(*FEATURES[name])
            for warm_up in ways[: 3 if name == names[0] else 1] if size == rows else ():
                warm_up()
            table[name] += map(seconds, ways)
            shutil.rmtree("out")
    print(f"| Seconds for {rows:,} and {10 * rows:,} rows | Python | Command | Flow |")
    print("|---|--:|--:|--:|")
    for name, times in table.items():
        cells = (f"{small:.1f}, {large:.1f}" for small, large in np.reshape(times, (2, 3)).T)
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"ope --help: {seconds(partial(subprocess.check_output, [OPE, '--help'])):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FEATURE", default=list(FEATURES))
    parser.add_argument("--rows", type=int, default=50_000)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["PREFECT_HOME"] = f"{folder}/prefect"
        main(args.names, args.rows)
