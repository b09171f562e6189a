"""With estimated propensities: which estimators survive a wrong model of either kind?

python -m benchmarks.robustness [--logs 200]

Logger and reward both depend on x0², which a linear model cannot follow.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special
from sklearn.linear_model import LinearRegression, LogisticRegression

import ope_lib

TRUTH = 1.5  # of always treating: the mean of 0.5 + x0² + x1
CASES = {
    "both right": {},
    "propensity model wrong": {"propensity_model": LogisticRegression()},
    "reward model wrong": {"reward_model": LinearRegression()},
    "both wrong": {"propensity_model": LogisticRegression(), "reward_model": LinearRegression()},
}


def trial(case, seed, rows=6_000):
    rng = np.random.default_rng(seed)
    x0, x1 = rng.uniform(-(3**0.5), 3**0.5, (2, rows))
    treated = rng.random(rows) < special.expit(0.9 * (x0**2 - 1) + 0.3 * x1)
    reward = 0.5 * treated + x0**2 + x1 + rng.normal(size=rows)
    log = pd.DataFrame({"x0": x0, "x1": x1, "action": treated.astype(int), "reward": reward})
    result = ope_lib.evaluate(
        log, {"treat": "always:1"}, propensity="estimate", features=["x*"], jobs=1, **CASES[case]
    )
    found = result.metrics["reward"].policies["treat"]
    return {
        **{f"{name} bias": found.estimates[name].point - TRUTH for name in ("dm", "ips", "dr")},
        "dr coverage": found.value.low <= TRUTH <= found.value.high,
        "unreliable": found.verdict == "unreliable",
    }


def score(case, logs, jobs=-1):
    return pd.DataFrame(Parallel(jobs)(delayed(trial)(case, seed) for seed in range(logs))).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    logs = parser.parse_args().logs
    print(pd.DataFrame({case: score(case, logs) for case in CASES}).T.round(3).to_string())
