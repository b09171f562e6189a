"""The pick among 30 candidates: the error of its lift, and how often the intervals hold.

python -m benchmarks.selection [--logs 200] [CASE ...]
"""

import argparse

import numpy as np
import pandas as pd

import ope_lib

ROWS, ACTIONS, CANDIDATES, RATE = 2_000, 4, 30, 0.2
CASES = {"placebo": (False, 0.0), "one is better": (False, 0.06), "a sweep": (True, 0.06)}


def draw(sweep, gain, seed):
    """A log, its candidates and their true lifts. The first one's picks earn the most."""
    random, rows = np.random.default_rng(seed), np.arange(ROWS)
    picks = random.integers(ACTIONS, size=(CANDIDATES, ROWS))
    chance = RATE + gain * (np.eye(ACTIONS)[picks[0]] * ACTIONS - 1) / (ACTIONS - 1)
    action = random.integers(ACTIONS, size=ROWS)
    reward = random.random(ROWS) < chance[rows, action]
    log = pd.DataFrame({"action": action, "reward": reward * 1.0, "propensity": 1 / ACTIONS})
    if sweep:
        scores = np.eye(ACTIONS)[picks[0]] + random.normal(size=(ROWS, ACTIONS))
        temperatures = np.geomspace(0.05, 1, CANDIDATES).round(3)
        odds = np.exp(scores / temperatures[:, None, None])
        policies = {"s": f"softmax:{{{','.join(map(str, temperatures))}}}:s_"}
        log = log.join(pd.DataFrame(scores).add_prefix("s_"))
    else:
        odds = np.eye(ACTIONS)[picks]
        policies = {f"c{place}": pick for place, pick in enumerate(picks)}
    return log, policies, (odds / odds.sum(2, keepdims=True) * chance).sum(2).mean(1) - RATE


def measure(sweep, gain, logs):
    found = []
    for seed in range(logs):
        log, policies, lifts = draw(sweep, gain, seed)
        result = ope_lib.evaluate(log, policies, select=True, folds=2)
        every = result.metrics["reward"].policies
        truth = dict(zip(every, lifts, strict=True))
        true, honest = truth[result.selected], result.policy("selected")
        kept = [result.selected, *result.selection.not_ruled_out]
        found.append(
            {
                "plain error": (every[result.selected].lift.point - true) / RATE,
                "honest error": (honest.lift.point - true) / RATE,
                "lift covered": honest.lift.low <= true <= honest.lift.high,
                "value covered": honest.value.low <= RATE + true <= honest.value.high,
                "all covered": all(p.lift.low <= truth[n] <= p.lift.high for n, p in every.items()),
                "best kept": max(truth, key=truth.get) in kept,
            }
        )
    table = pd.DataFrame(found).astype(float)
    return pd.DataFrame({"mean": table.mean(), "error": table.sem()}).map("{:.1%}".format)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--logs", type=int, default=200)
    args = parser.parse_args()
    for name in args.cases:
        print(name, measure(*CASES[name], args.logs), sep="\n", flush=True)
