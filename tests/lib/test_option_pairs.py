"""Every pair of options that change the kind of log or estimate gives a result or a DataError."""

from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib import DataError

ROWS = 120
ITEMS = pd.DataFrame({"action": [0, 1, 2], "genre": ["x", "x", "y"]})
OPTIONS = {
    "slates": {"slate": "view", "position": "slot"},
    "episodes": {"episode": "view", "step": "slot", "discount": 0.9},
    "positions": {"position": "slot"},
    "continuous": {"continuous": True, "estimator": "kernel-dr"},
    "logger": {"logger": "by"},
    "logger with gaps": {"logger": "gappy"},
    "loggers": {"loggers": {"old": "uniform"}},
    "embedding": {"embedding": "genre", "action_features": ITEMS},
    "logged embedding": {"embedding": "x"},
    "eligible": {"eligible": "open"},
    "actions": {"actions": ["0", "1", "2", "3"]},
    "row weights": {"row_weight": "w"},
    "units": {"unit": "gappy"},
    "ids": {"id": "id"},
    "reward file": {"id": "id", "reward_file": pd.DataFrame({"id": [1, 2], "sale": 1.0})}
    | {"reward": "sale", "missing_reward": 0},
    "window": {"time": "time", "start": "2026-03-02"},
    "split by time": {"time": "time", "split": "time"},
    "dropping": {"drop_invalid": True, "reward": "holed"},
    "segments": {"segment": ["gappy", "x"]},
    "uniform": {"propensity": "uniform"},
    "estimated": {"propensity": "estimate", "features": "x", "propensity_model": "linear"},
    "predictions": {"predictions": "q_"},
    "pair features": {"pair_features": "q_"},
    "mrdr": {"fitting": "mrdr"},
    "all estimators": {"estimators": "all"},
    "own estimator": {"estimators": [lambda rows: rows.weighted_reward], "estimator": "lambda"},
    "tuned": {"estimator": "switch-dr"},
    "bootstrap": {"interval": "bootstrap"},
    "bound": {"interval": "bound", "reward_range": (0, 1)},
    "guardrail": {"guardrails": {"w": 0.1}},
    "baseline": {"policies": {"new": "always:1", "old": "column:pick"}, "baseline": "old"},
    "logged only": {"policies": {"new": "logged:propensity2"}},
    "exploring": {"policies": {"new": "epsilon-greedy:0.1:q_", "even": "uniform"}},
}


@pytest.fixture(scope="module")
def log():
    random, row = np.random.default_rng(0), np.arange(ROWS)
    columns = {name: random.random(ROWS) for name in ("x", "w", "q_0", "q_1", "q_2")}
    reward = random.integers(2, size=ROWS)
    return pd.DataFrame(columns).assign(
        action=random.integers(3, size=ROWS),
        pick=row % 3,
        propensity=1 / 3,
        propensity2=0.3,
        reward=reward,
        holed=np.where(row % 17, reward, np.nan),
        id=row,
        view=row // 2,
        slot=row % 2,
        by="old",
        gappy=np.where(row % 9, row % 5, np.nan),
        open="0|1|2",
        time=pd.Timestamp("2026-03-01") + pd.to_timedelta(row, "h"),
    )


@pytest.mark.parametrize("first", list(OPTIONS)[:-1])
def test_a_result_or_a_clear_refusal(log, first):
    for one, other in combinations(OPTIONS, 2):
        if one == first:
            options = {"policies": {"new": "always:1"}, "folds": 2} | OPTIONS[one] | OPTIONS[other]
            with suppress(DataError):
                result = ope_lib.evaluate(log, **options)
                assert result.policy().value.point is not None, other
                assert ope_lib.Result.model_validate_json(result.to_json()).metrics, other


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "logger with gaps"])
def test_each_alone_gives_a_result(log, name):
    assert ope_lib.evaluate(log, **{"policies": {"new": "always:1"}} | OPTIONS[name]).metrics
