"""Awkward inputs, each as a ratio to a plain one: of warm times in one run, or of peak memory.

python -m benchmarks.corners [parquet] [files] [uniform] [candidates] [lists] [--repeats 3]
"""

from __future__ import annotations

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

import ope_lib

Work = Callable[[], object]
Pairs = Iterator[tuple[str, Work, Work]]  # a shape, the awkward work and the plain


def simulate(rows: int, actions: int, features: int = 0, metrics: int = 1) -> pd.DataFrame:
    random = np.random.default_rng(0)
    odds = random.uniform(1, 2, actions)
    action = random.choice(actions, rows, p=odds / odds.sum())
    log = {"action": action, "propensity": odds[action] / odds.sum()}
    log |= {f"x{n}": random.normal(size=rows).round(4) for n in range(features)}
    chance = 0.1 + 0.1 * (action % 2) * (log.get("x0", 1) > 0)
    log |= {f"reward{n or ''}": random.binomial(1, chance) for n in range(metrics)}
    return pd.DataFrame(log)


def evaluation(log: object, *policies: str, **options: object) -> Work:
    named = {f"candidate {n}": policy for n, policy in enumerate(policies)}
    return partial(ope_lib.evaluate, log, named, **options)


def query(sql: str) -> object:
    """On a connection that is open already."""
    return duckdb.execute(sql).fetchall()


def parquet(folder: Path) -> Pairs:
    for actions, label in ((10, int), (80, "item {}".format)):
        log, path = simulate(1_000_000, actions), folder / f"{actions}.parquet"
        log.assign(action=log.action.map(label)).to_parquet(path)
        ips = f"SELECT avg((action = {label(1)!r})::INT * reward / propensity) FROM '{path}'"
        shape = f"{actions} {'numbered' if label is int else 'named'} actions"
        yield shape, evaluation(path, f"always:{label(1)}"), partial(query, ips)


def files(folder: Path) -> Pairs:
    writers = {
        "csv": partial(pd.DataFrame.to_csv, index=False),
        "parquet": partial(pd.DataFrame.to_parquet, index=False),
        "jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True),
    }
    shapes = [("csv", 100_000, 0), ("csv", 400_000, 6), ("parquet", 400_000, 6)]
    for suffix, rows, columns in [*shapes, ("jsonl", 100_000, 0)]:
        log, many = simulate(rows, 10, columns), folder / f"{suffix}{rows}"
        many.mkdir()
        writers[suffix](log, one := many.with_suffix(f".{suffix}"))
        for number, piece in log.groupby(log.index * 400 // rows):
            writers[suffix](piece, many / f"{number:03}.{suffix}")
        shape = f"{suffix}, {rows:,} rows x {log.shape[1]} columns"
        yield shape, evaluation(many, "always:1"), evaluation(one, "always:1")


def uniform(folder: Path) -> Pairs:
    for rows, features in ((200_000, 0), (100_000, 5)):
        run = partial(evaluation, simulate(rows, 8000, features), features=["x*"][:features])
        yield f"{rows:,} rows, {features} features", run("uniform"), run("always:1")


def candidates(folder: Path) -> Pairs:
    for rows, features in ((200_000, 0), (50_000, 5)):
        log = simulate(rows, 40, features, metrics=6)
        options = {"reward": list(log.filter(like="reward")), "features": ["x*"][:features]}
        many = evaluation(log, *(f"always:{n}" for n in range(40)), **options)
        yield f"{rows:,} rows, {features} features", many, evaluation(log, "always:1", **options)
    log = simulate(100_000, 10, 10, metrics=6)
    options = {"reward": list(log.filter(like="reward")), "features": ["x0", "x1", "x2"]}
    log = log.join(log.filter(like="x").rename(columns=lambda name: f"score_{name[1:]}"))
    sweep = [f"softmax:{1 + n / 10}:score_" for n in range(40)]
    many, one = (evaluation(log, *each, **options) for each in (sweep, sweep[:1]))
    yield "100,000 rows, 3 features, softmax", many, one


def lists(folder: Path) -> Pairs:
    for rows, suffix in ((200_000, "parquet"), (50_000, "csv")):
        log, runs = simulate(rows, 5).assign(propensity=0.2, eligible="0|1|2|3|4"), []
        for count in (4000, 5):
            log.loc[rows // 2, "eligible"] = "|".join(map(str, range(count)))
            log.loc[rows // 2, "propensity"] = 1 / count
            path = folder / f"{count}.{suffix}"
            if suffix == "csv":
                log.to_csv(path, index=False)
            else:
                log.assign(eligible=log.eligible.str.split("|")).to_parquet(path)
            runs.append(evaluation(path, "uniform", "always:1", eligible="eligible"))
        yield f"{suffix}, {rows:,} rows", *runs


CORNERS = {
    parquet: ("A million Parquet rows, over a DuckDB query for IPS", 20),
    files: ("400 small files, over the same rows in one", 3),
    uniform: ("`uniform` over `always:`, with 8,000 actions", 2),
    candidates: ("40 candidates over one, with 6 metrics", 3),
    lists: ("Peak memory with one list of 4,000 eligible actions, over none", 1.3),
}


def seconds(works: list[Work], repeats: int) -> np.ndarray:
    """Each work's least wall and CPU time. They take turns, and the first turn warms up."""

    def timed(work: Work) -> tuple[float, float]:
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        return time.perf_counter() - wall, time.process_time() - cpu

    return np.min([[timed(work) for work in works] for _ in range(1 + repeats)][1:], axis=0)


def megabytes(work: Work) -> float:
    work()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="The corners to measure. By default, all.")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.names) - {corner.__name__ for corner in CORNERS}:
        parser.error(f"There is no corner {unknown.pop()!r}.")
    print("| Work | Shape | Measured | Ratio | CPU seconds | CPU ratio | Target |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for corner, (title, target) in CORNERS.items():
        if given.names and corner.__name__ not in given.names:
            continue
        with TemporaryDirectory() as folder:
            for shape, *works in corner(Path(folder)):
                (wall, cpu), (plain_wall, plain_cpu) = seconds(works, given.repeats)
                measured = f"{wall:.3f} / {plain_wall:.3f} s | {wall / plain_wall:.1f}x"
                if corner is lists:  # a process for each, from a server that holds nothing
                    with get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
                        peak, plain = pool.map(megabytes, works, chunksize=1)
                    measured = f"{peak:.0f} / {plain:.0f} MB | {peak / plain:.2f}x"
                on_cpu = f"{cpu:.3f} / {plain_cpu:.3f} | {cpu / plain_cpu:.1f}x"
                print(f"| {title} | {shape} | {measured} | {on_cpu} | {target}x |", flush=True)


if __name__ == "__main__":
    main()
