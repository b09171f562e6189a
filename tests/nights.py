"""Nightly logs with a known lift, and a way to run their windows without Prefect."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import yaml

from ope_lib.history.admission import admit, opened
from ope_lib.history.records import Record
from ope_lib.history.served import Served
from ope_lib.history.snapshot import read_window
from ope_lib.history.trend import trend_of
from ope_lib.history.visits import Visit
from ope_lib.history.window_totals import record_window
from ope_lib.pipeline import IN_PROCESS, conclude, cross_fit
from ope_lib.private_folders import remove

FIRST = date(2026, 3, 1)


def night(day, rows=600, lift=0.1, seed=0):
    """Always B clicks `lift` more than the logger, which tosses a coin between A and B."""
    day = FIRST + timedelta(day) if isinstance(day, int) else day
    random = np.random.default_rng([seed, day.toordinal()])
    is_b = random.random(rows) < 0.5
    return pd.DataFrame(
        {
            "id": [f"{day}-{row}" for row in range(rows)],
            "time": pd.Timestamp(day) + pd.to_timedelta(np.arange(rows) * 86400 // rows, "s"),
            "age": random.integers(18, 80, rows),
            "action": np.where(is_b, "B", "A"),
            "propensity": 0.5,
            "reward": (random.random(rows) < 0.4 + np.where(is_b, lift, -lift)).astype(int),
        }
    )


def write_night(folder, log, name="part.csv"):
    path = folder / "logs" / f"date={log.time.iloc[0].date()}" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    log.to_parquet(path) if name.endswith("parquet") else log.to_csv(path, index=False)
    return path


def write_study(folder, name="shop", **options):
    study = {"log": "logs", "policies": {"b": "always:B"}, "time": "time", "window": "day"}
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(study | options))
    return Served.load(path)


def midnight(day):
    return datetime.combine(FIRST + timedelta(day), datetime.min.time(), UTC)


def gate(served, window, study=None):
    window = served.calendar.holding(midnight(window)) if isinstance(window, int) else window
    visit = Visit.of(served, study or served.study, window)
    with opened(visit, record := Record(window=window)) as scratch:
        return admit(visit, record, read_window(visit, scratch), scratch, IN_PROCESS.validator)


def finish(admitted):
    result, evidence = conclude(admitted.gated, cross_fit(admitted.gated))
    admitted.visit.store.add(record_window(admitted, result, evidence))
    remove(admitted.gated.scratch)
    return result


def run(served, *windows, study=None):
    return [finish(gate(served, window, study)) for window in windows][-1]


def trend(served):
    return trend_of(served, served.store.records())
