"""Error, coverage and alarms with default settings, on worlds whose truth is known.

python -m benchmarks.accuracy [--logs 200] [--world-seed 0] [WORLD ...]

The yardstick is the oracle: doubly robust with the true reward function, on the same logs.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import gmean

import ope_lib
from ope_lib.simulate.worlds import WORLDS


def answer(draw, **options):
    result = ope_lib.evaluate(draw.log, {"new": draw.candidate}, features=["x*"], **options)
    return result.metrics["reward"].policies["new"]


def trial(world, truth, seed):
    draw = world.draw(seed)
    found, logged = answer(draw, jobs=1), (np.arange(world.rows), draw.log["action"])
    weight = draw.candidate[logged] / draw.logger[logged]
    oracle = np.vecdot(draw.candidate, draw.expected_reward) + weight * (
        draw.log["reward"].to_numpy() - draw.expected_reward[logged]
    )
    per_user = oracle.reshape(-1, world.rows_per_user).mean(1)
    return {
        "error": (found.value.point - truth[0]) ** 2,
        "oracle error": (oracle.mean() - truth[0]) ** 2,
        "width": found.value.high - found.value.low,
        "oracle variance": per_user.var(ddof=1) / len(per_user),
        "covers value": found.value.low <= truth[0] <= found.value.high,
        "covers lift": found.lift.low <= truth[1] <= found.lift.high,
        "unreliable": found.verdict == "unreliable",
        "ess": found.diagnostics.ess,
    }


def score(world, logs, jobs=-1):
    runs = pd.DataFrame(
        Parallel(jobs)(delayed(trial)(world, world.truth, seed) for seed in range(logs))
    )
    return {
        "error": runs["error"].mean() / runs["oracle error"].mean(),
        "width": runs["width"].median() / (3.92 * np.sqrt(runs["oracle variance"].mean())),
        **runs[["covers value", "covers lift", "unreliable"]].mean(),
        "ess": runs["ess"].median(),
    }


def with_propensity(change):
    return lambda draw: replace(
        draw, log=draw.log.assign(propensity=change(draw.log["propensity"]))
    )


def without_support(draw):
    """Where x0 > 0 the logger never takes actions 0 to 2. Its propensities are right."""
    log, barred = draw.log, draw.log["x0"] > 0
    kept = ~(barred & (log["action"] < 3)).to_numpy()
    log = log.assign(propensity=log["propensity"] / np.where(barred, draw.logger[:, 3:].sum(1), 1))
    return replace(draw, log=log[kept], candidate=draw.candidate[kept])


FAULTS = {
    "propensities a third of the truth": with_propensity(lambda p: p / 3),
    "propensities from other rows": with_propensity(lambda p: np.roll(p, 1)),
    "propensities logged as 1/K": with_propensity(lambda p: 0.1),
    "actions the logger never takes": without_support,
}


def caught(fault, world_seed, seed):
    draw = replace(WORLDS["clicks"], rows=20_000, world_seed=world_seed).draw(seed)
    return answer(FAULTS[fault](draw), jobs=1).verdict == "unreliable"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORLD", default=list(WORLDS))
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--world-seed", type=int, default=0)
    args = parser.parse_args()
    table = pd.DataFrame(
        {
            name: score(replace(WORLDS[name], world_seed=args.world_seed), args.logs)
            for name in args.names
        }
    ).T
    print(table.round(3).to_string())
    print(f"geometric means: error {gmean(table['error']):.3f}, width {gmean(table['width']):.3f}")
    for fault in FAULTS:
        rate = np.mean(
            Parallel(-1)(delayed(caught)(fault, args.world_seed, seed) for seed in range(20))
        )
        print(f"caught {rate:.0%}: {fault}")
