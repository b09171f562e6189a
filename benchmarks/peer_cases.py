"""One study of each family, with predictions given, so that estimators can be compared exactly.

Imports no more than numpy, pandas and scipy, since the peers' environment reads it too.
"""

import numpy as np
import pandas as pd

from ope_lib.simulate import examples
from ope_lib.simulate.worlds import World

WEIGHTS = [
    "clipped-ips:3",
    "clipped-dr:3",
    "switch-dr:3",
    "dros:20",
    "subgaussian-ips:0.1",
    "subgaussian-dr:0.1",
]
KERNELS = ["gaussian", "epanechnikov", "triangular", "cosine"]


def single(rows, actions=10, seed=0):
    draw = World(rows, actions).draw(seed)
    return {
        "log": draw.log,
        "policies": {"new": draw.candidate},
        "predictions": 0.1 + 0.8 * draw.expected_reward,
        "estimators": WEIGHTS,
    }


def embeddings(rows, actions=40):
    draw = World(rows, actions).draw(0)
    return {
        "log": draw.log,
        "policies": {"new": draw.candidate},
        "predictions": draw.expected_reward,
        "loggers": {"production": draw.logger},
        "action_features": pd.DataFrame({"action": range(actions), "kind": np.arange(actions) % 5}),
        "embedding": "kind",
        "estimators": ["mips"],
    }


def loggers(rows):
    log = examples.loggers(rows, 0).log
    return {
        "log": log,
        "policies": {"new": log.filter(regex=r"^p_").to_numpy()},
        "predictions": 0.2 + 0.3 * log.filter(regex="^near_").to_numpy(),
        "logger": "logger",
        "loggers": {name: log.filter(regex=f"^{name}_").to_numpy() for name in ("far", "near")},
        "estimators": [
            f"{a}-{b}" for a in ("naive", "balanced", "weighted") for b in ("ips", "dr")
        ],
    }


def slates(rows):
    log = examples.slates(rows, 0).log
    candidate = log.filter(regex=r"^p_").to_numpy()
    return {
        "log": log,
        "policies": {"new": candidate},
        "predictions": 0.1 + 0.5 * candidate,
        "slate": "slate",
        "position": "position",
        "estimators": ["sips", "snsips", "iips", "sniips", "rips", "snrips", "cascade-dr"],
    }


def prices(rows, kernel="gaussian"):
    log = examples.prices(rows, 0).log
    return {
        "log": log.rename(
            columns={"price": "action", "density": "propensity", "revenue": "reward"}
        ),
        "policies": {"new": "column:proposed"},
        "predictions": 0.6 * log["proposed"].to_numpy(),
        "continuous": True,
        "kernel": kernel,
        "estimators": ["kernel-ips:1.5", "kernel-snips:1.5"],
        "estimator": "kernel-dr:1.5",
    }


FAMILIES = {
    "large weights": single,
    "embeddings": embeddings,
    "loggers": loggers,
    "slates": slates,
    "prices": prices,
}


def small_cases():
    """The studies whose estimates by the peers are a test fixture."""
    cases = {name: family(300) for name, family in FAMILIES.items() if name != "prices"}
    cases |= {f"prices, {kernel}": prices(300, kernel) for kernel in KERNELS}
    greedy = single(300)
    best = np.eye(10)[greedy["policies"]["new"].argmax(1)]
    cases["deterministic"] = greedy | {"policies": {"new": best}, "estimators": ["replay"]}
    # Cressie-Read has one formula for weights that average above 1, and one for below.
    return cases | {f"single {seed}": single(200, seed=seed) for seed in range(1, 5)}
