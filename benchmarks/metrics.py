"""Coverage of metrics that are expressions, on returning users and a logger that reads a feature.

python -m benchmarks.metrics [--logs 300]
"""

import argparse
from functools import cache

import numpy as np
import pandas as pd

import ope_lib

METRICS = {
    "profit": "revenue - 2 * orders",
    "order value": "sum(revenue) / sum(orders)",
    "revenue per user": "sum(revenue) / users()",
    "95th percentile": "quantile(wait, 0.95)",
    "90th percentile of whole numbers": "quantile(retries, 0.9)",
    "mean of the last tenth": "tail_mean(wait, 0.9)",
}


def draw(rng, users, always=None):
    user = np.repeat(np.arange(users), 1 + rng.poisson(2, users))
    keen, size = rng.normal(size=users)[user], len(user)
    chance = np.where(rng.random(size) < 0.5, 0.3, 0.6)
    action = (rng.random(size) < chance) * 1 if always is None else np.full(size, always)
    orders = rng.poisson(0.3 * np.exp(0.4 * keen + 0.2 * action))
    return pd.DataFrame(
        {
            "user_id": user,
            "action": action,
            "propensity": np.where(action, chance, 1 - chance),
            "orders": orders,
            "revenue": orders * rng.gamma(4, 10 - action + keen.clip(-3)),
            "wait": rng.lognormal(4 + 0.3 * keen + 0.1 * action, 0.5),
            "retries": rng.poisson(6 + action),
        }
    )


def values(log):
    slowest = log.wait[log.wait > log.wait.quantile(0.9)]
    return np.array(
        [
            (log.revenue - 2 * log.orders).mean(),
            log.revenue.sum() / log.orders.sum(),
            log.revenue.sum() / log.user_id.nunique(),
            log.wait.quantile(0.95),
            log.retries.quantile(0.9),
            slowest.mean(),
        ]
    )


@cache
def truth():
    old, new = (values(draw(np.random.default_rng(1), 400_000, always)) for always in (None, 1))
    return dict(zip(METRICS, zip(new, new - old, strict=True), strict=True))


@cache
def found(seed):
    log = draw(np.random.default_rng([2, seed]), 1500)
    result = ope_lib.evaluate(log, {"new": "always:1"}, metrics=METRICS, folds=2, jobs=1)
    return {
        name: {
            "covers value": policy.value.low - 1e-9 <= value <= policy.value.high + 1e-9,
            "covers lift": policy.lift.low - 1e-9 <= lift <= policy.lift.high + 1e-9,
            "unreliable": policy.verdict == "unreliable",
        }
        for name, (value, lift) in truth().items()
        for policy in [result.policy(metric=name)]
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=300)
    logs = parser.parse_args().logs
    print((sum(pd.DataFrame(found(seed)).T * 1.0 for seed in range(logs)) / logs).round(3))
