"""Verdicts on logs that break an assumption, each beside a sound twin with a real lift.

python -m benchmarks.messes [--logs 100] [NAME ...]

No action beats another in a broken log, so `better` and `worse` are wrong there.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import ope_lib

MESSES = {}


def mess(draw):
    MESSES[draw.__name__.replace("_", "-")] = draw
    return draw


def pick(rng, shares):
    return (shares.cumsum(1) < rng.random((len(shares), 1))).sum(1).clip(max=shares.shape[1] - 1)


def table(action, propensity, reward, **more):
    return pd.DataFrame({"action": action, "propensity": propensity, "reward": reward * 1, **more})


def days(offsets):
    return pd.Timestamp("2026-05-04") + pd.to_timedelta(offsets, "D")


@mess
def treatments_chance(rng, sound):
    """A score that set the chance of a call is logged for everyone. The twin declares that."""
    need = rng.beta(2, 2, 5000)
    chance = 0.25 + 0.5 * need
    called = rng.random(5000) < chance
    reward = 2 * need + 0.2 * sound * ~called + rng.normal(size=5000)
    log = table(np.where(called, "call", "none"), chance, reward)
    return log, {"policies": {"new": "always:none"}} | ({"propensity_of": "call"} if sound else {})


@mess
def uneven_logger(rng, sound):
    """Said to be uniform over 12 items. The candidate's has its share, but among the keen."""
    keen = rng.random(12_000) < 0.5
    shares = np.tile(np.ones(12) if sound else 1 / np.arange(2, 14), (12_000, 1))
    shares[:, 1] = 0
    own = np.full(12_000, 1 / 12) if sound else (0.2 + 1.6 * keen) / 12
    shares *= ((1 - own) / shares.sum(1))[:, None]
    shares[:, 1] = own
    action = pick(rng, shares)
    reward = rng.random(12_000) < 0.1 + 0.3 * keen + 0.1 * sound * (action == 1)
    return table(action, 0, reward), {"propensity": "uniform"}


@mess
def ramped_split(rng, sound):
    """A split grows from 10% to 50% while sales rise, and is logged as 30% throughout."""
    day = 10 * rng.random(10_000)
    chance = np.where(day < 5, 0.1, 0.5)
    action = (rng.random(10_000) < chance) * 1
    logged = chance if sound else 0.3
    reward = rng.random(10_000) < 0.1 + 0.02 * day + 0.06 * sound * action
    return table(action, np.where(action, logged, 1 - logged), reward, at=days(day)), {"time": "at"}


@mess
def wrong_split(rng, sound):
    """The holdout is stated as a tenth. In the broken log, good customers were kept out of it."""
    good = rng.random(10_000) < 0.4
    held = rng.random(10_000) < (0.1 if sound else 0.1 * ~good)
    reward = rng.random(10_000) < 0.1 + 0.3 * good + 0.08 * sound * held
    options = {"propensity": "mail=0.9,holdout=0.1", "policies": {"new": "always:holdout"}}
    return table(np.where(held, "holdout", "mail"), 0, reward), options


@mess
def lost_rewards(rng, sound):
    """Of four actions, the candidate's loses some of its low rewards. The twin's loss is even."""
    action, reward = rng.integers(4, size=12_000), rng.normal(size=12_000)
    lost = rng.random(12_000) < (0.04 if sound else 0.01 + 0.15 * (action == 1) * (reward < -0.5))
    reward = np.where(lost, np.nan, reward + 0.12 * sound * (action == 1))
    return table(action, 0.25, reward), {"drop_invalid": True}


@mess
def lost_propensities(rng, sound):
    """The other action's buyers sometimes lack a propensity. In the twin, one region's rows do."""
    action, region = rng.integers(2, size=20_000), rng.integers(10, size=20_000)
    reward = rng.random(20_000) < 0.1 + 0.01 * region + 0.03 * sound * action
    lost = rng.random(20_000) < (0.3 * (region == 0) if sound else 0.15 * reward * (action == 0))
    return table(action, np.where(lost, np.nan, 0.5), reward), {"drop_invalid": True}


@mess
def checkered_logger(rng, sound):
    """Propensities are estimated, and the cause is a checkerboard. The twin's is a curve."""
    x = rng.uniform(-1, 1, (6000, 5))
    cause = x[:, 0] ** 2 + x[:, 1] if sound else np.sign(x[:, :3]).prod(1)
    action = (rng.random(6000) < expit(cause)) * 1
    reward = cause + 0.25 * sound * action + rng.normal(size=6000)
    log = pd.DataFrame(x).add_prefix("x").assign(action=action, reward=reward)
    return log, {"propensity": "estimate", "features": "x*"}


def outcome(name, sound, seed):
    log, options = MESSES[name](np.random.default_rng([seed, sound]), sound)
    return ope_lib.evaluate(log, jobs=1, **{"policies": {"new": "always:1"}} | options).policy()


def score(name, logs, jobs=-1):
    broken, sound = (
        pd.Series(
            Parallel(jobs)(
                delayed(lambda s=s, n=n: outcome(name, s, n).verdict)() for n in range(logs)
            )
        )
        for s in (False, True)
    )
    return {"wrong": broken.isin(["better", "worse"]).mean(), "found": (sound == "better").mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(MESSES))
    parser.add_argument("--logs", type=int, default=100)
    args = parser.parse_args()
    print(pd.DataFrame({name: score(name, args.logs) for name in args.names}).T.to_string())
