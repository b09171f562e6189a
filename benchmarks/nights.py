"""How often a study that is looked at every night ever says `better`, and how soon if it should.

python -m benchmarks.nights [--studies 200] [--nights 60] [KIND ...]
"""

import argparse
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from ope_lib import Study, pipeline
from ope_lib.history.admission import Admitted
from ope_lib.history.records import Record
from ope_lib.history.served import Served
from ope_lib.history.store import Store
from ope_lib.history.trend import trend_of
from ope_lib.history.visits import Visit
from ope_lib.history.window_totals import record_window
from ope_lib.history.windows import Calendar

ROWS, USERS, LIFT = 2_000, 3_000, 0.2
SHOCK = 0.02  # the standard deviation of a night's own lift
LOGGER = np.array([0.5, 0.3, 0.2])
KINDS = {
    "clicks": {},
    "clicks, exact": {"reward_range": (0, 1)},
    "revenue": {},
    "returning users": {},
    "day shocks": {},
}


def nightly_logs(kind, lift, seed):
    """Always taking action 2 earns the share `lift` more than the logger does."""
    rng = np.random.default_rng(seed)
    taste = rng.beta(1, 9, (USERS, 3))  # each user's own click rate for each action
    activity = rng.lognormal(size=USERS)
    boost = np.array([1, 1, (1 + lift) * (1 - LOGGER[2]) / (1 - (1 + lift) * LOGGER[2])])
    while True:
        action = rng.choice(3, ROWS, p=LOGGER)
        log, rate = pd.DataFrame({"action": action, "propensity": LOGGER[action]}), 0.1
        if kind == "returning users":
            log["user"] = rng.choice(USERS, ROWS, p=activity / activity.sum())
            rate = taste[log["user"], action]
        if kind == "day shocks":  # each night favours action 2, or the others
            rate = rate + rng.normal(0, SHOCK) * np.where(action == 2, 1, -0.25)
        reward = (rng.random(ROWS) < rate * boost[action]).astype(float)
        yield log.assign(reward=reward * rng.lognormal(3, 1, ROWS) if kind == "revenue" else reward)


def record_of(served, window, log):
    visit = Visit.of(served, served.study, window)
    study = visit.study.but(log=log.assign(time=window.start))
    with pipeline.workspace(study) as scratch:
        gated = pipeline.gate(study, scratch)
        admitted = Admitted(visit, Record(window=window, rows=len(log)), gated)
        return record_window(admitted, *pipeline.conclude(gated, pipeline.cross_fit(gated)))


def trial(kind, lift, nights, seed):
    study = Study(policies={"new": "always:2"}, time="time", window="day", jobs=1, **KINDS[kind])
    served = Served(study, Path("study.yaml"), Calendar.of(study), Store(Path("unused")))
    first = datetime(2026, 1, 1, tzinfo=UTC)
    windows = served.calendar.between(first, first + timedelta(nights))
    logs = nightly_logs(kind, lift, seed)
    (series,) = trend_of(served, [record_of(served, each, next(logs)) for each in windows]).series
    clear = [(point.so_far.low or 0) > 0 for point in series.points]
    return {
        "any night": any(point.verdict == "better" for point in series.points),
        "sequence": any(clear),
        "night": clear.index(True) + 1 if any(clear) else np.inf,
    }


def score(kind, studies, nights, jobs=-1):
    none, real = (
        pd.DataFrame(Parallel(jobs)(delayed(trial)(kind, lift, nights, n) for n in range(count)))
        for lift, count in ((0, studies), (LIFT, studies // 5))
    )
    return {
        "false, by any night alone": none["any night"].mean(),
        "false, by the sequence": none["sequence"].mean(),
        "real lift found": real["sequence"].mean(),
        "median nights to find it": real["night"].median(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", default=list(KINDS))
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--nights", type=int, default=60)
    args = parser.parse_args()
    for kind in args.kinds:
        found = pd.Series(score(kind, args.studies, args.nights))
        print(f"{kind}\n{found.to_string()}\n", flush=True)
