import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression

import ope_lib
from ope_lib import DataError, Result, Study, parallel
from ope_lib.log import table
from ope_lib.simulate.worlds import WORLDS, World

BY_HAND = pd.DataFrame(
    {
        "action": list("ABAB"),
        "propensity": [0.5, 0.5, 0.25, 0.8],
        "reward": [1, 0, 0, 1],
        "q_A": [0.6, 0.4, 0.2, 0.1],
        "q_B": [0.2, 0.3, 0.5, 0.7],
        "p_A": [0.8, 0.6, 0.5, 0.0],
        "p_B": [0.2, 0.4, 0.5, 1.0],
    }
)


def points(policy):
    return {name: estimate.point for name, estimate in policy.estimates.items()}


def test_the_five_formulas_by_hand():
    result = ope_lib.evaluate(BY_HAND, {"new": "probs:p_"}, predictions="q_")
    # The weights are 1.6, 0.8, 2 and 1.25, and the weighted residuals sum to 0.375.
    assert points(result.policy()) == pytest.approx(
        {
            "dm": 0.4825,
            "ips": 2.85 / 4,
            "snips": 2.85 / 5.65,
            "dr": 0.4825 + 0.375 / 4,
            "sndr": 0.4825 + 0.375 / 5.65,
        }
    )
    assert result.metrics["reward"].baseline.point == 0.5
    assert result.policy().lift.point == pytest.approx(0.07625)
    assert result.policy().diagnostics.ess == pytest.approx(
        5.65**2 / (1.6**2 + 0.8**2 + 4 + 1.25**2)
    )
    assert result.policy().estimates["dm"].low is None
    assert sum(shift.contribution for shift in result.policy().actions) == pytest.approx(0.07625)


def test_a_row_weight_counts_like_repeated_rows():
    options = {"policies": {"new": "probs:p_"}, "predictions": "q_"}
    weighted = ope_lib.evaluate(BY_HAND.assign(n=[3, 1, 2, 1]), row_weight="n", **options)
    repeated = ope_lib.evaluate(BY_HAND.loc[[0, 0, 0, 1, 2, 2, 3]], **options)
    assert points(weighted.policy()) == pytest.approx(points(repeated.policy()))


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_tiny_log_gets_numbers_and_no_verdict(rows):
    result = ope_lib.evaluate(BY_HAND[:rows], {"new": "always:A"})
    assert result.policy().estimates["ips"].point == pytest.approx(2 / rows)
    assert result.policy().verdict == "unreliable"
    assert json.loads(result.to_json(), parse_constant=pytest.fail) == result.to_dict()


class Memoriser(RegressorMixin, BaseEstimator):
    """Predicts 1 for a first feature that it has seen, and 0 otherwise."""

    def fit(self, X, y):
        self.seen_ = np.unique(X[:, 0])
        return self

    def predict(self, X):
        return (np.abs(X[:, :1] - self.seen_).min(1) < 1e-9).astype(float)


def test_no_row_is_scored_by_a_model_that_saw_its_unit():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(50), 8)
    log = pd.DataFrame(
        {
            "who": user,
            "x": rng.normal(size=50)[user],
            "action": rng.integers(2, size=400),
            "reward": rng.random(400),
        }
    )
    options = {"propensity": 0.5, "features": ["x"], "reward_model": Memoriser()}
    assert (
        ope_lib.evaluate(log, {"new": "uniform"}, unit="who", **options)
        .policy()
        .estimates["dm"]
        .point
        == 0
    )
    assert ope_lib.evaluate(log, {"new": "uniform"}, **options).policy().estimates["dm"].point > 0.9


@pytest.mark.parametrize(
    "model",
    [
        "auto",
        "linear",
        "boosting",
        LogisticRegression(),
        RandomForestRegressor(10, min_samples_leaf=20),
    ],
)
def test_text_and_missing_features_and_an_action_seen_once(model):
    rng = np.random.default_rng(1)
    log = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Lima", None], 3000),
            "age": rng.normal(size=3000),
            "action": rng.choice(["A", "B"], 3000),
        }
    )
    log["reward"] = rng.random(3000) < 0.2 + 0.3 * (log["action"] == "A") + 0.2 * (
        log["city"] == "Oslo"
    )
    log.loc[::7, "age"], log.loc[0, "action"] = np.nan, "once"
    result = ope_lib.evaluate(
        log, {"new": "always:A"}, propensity=0.5, features=["city", "age"], reward_model=model
    )
    assert result.policy().value.point == pytest.approx(0.5 + 0.2 / 3, abs=0.04)
    assert result.policy().verdict == "better"
    assert result.metrics["reward"].model.skill > 0.03


def test_the_result_does_not_depend_on_cores_or_batches(monkeypatch):
    draw = World(20_000, 6).draw(0)
    options = {
        "policies": {"new": draw.candidate},
        "features": ["x*"],
        "segment": "x0",
        "train_rows": 5000,
    }
    whole = ope_lib.evaluate(draw.log, jobs=1, **options)
    monkeypatch.setattr(table, "PART_ROWS", 1500)
    one, many = (ope_lib.evaluate(draw.log, jobs=jobs, **options) for jobs in (1, 3))
    assert one == many
    assert one.provenance.fingerprint == whole.provenance.fingerprint
    assert dict(one.policy().lift) == pytest.approx(dict(whole.policy().lift), rel=1e-9)
    assert one.rows.used == 20_000 and 4700 < one.rows.trained < 5300


def test_the_fingerprint_follows_the_values():
    def fingerprint(log):
        return ope_lib.evaluate(log, {"new": "uniform"}).provenance.fingerprint

    assert fingerprint(BY_HAND) == fingerprint(BY_HAND.astype(str))
    assert fingerprint(BY_HAND) != fingerprint(BY_HAND.assign(reward=[0, 1, 0, 1]))


def test_sparse_and_dense_candidates_agree_however_actions_are_scored():
    draw = World(3000, 60, reward="gaussian").draw(0)
    best = draw.candidate.argmax(1)
    options = {"features": ["x*"], "reward_model": "linear"}
    alone = ope_lib.evaluate(draw.log, {"best": best, "one": "always:7"}, **options)
    dense = ope_lib.evaluate(
        draw.log, {"best": np.eye(60)[best], "one": "always:7", "all": "uniform"}, **options
    )
    for name in ("best", "one"):
        assert points(alone.policy(name)) == pytest.approx(points(dense.policy(name)), rel=1e-5)


def test_row_by_action_features_reach_the_model():
    rng = np.random.default_rng(0)
    fit, action = rng.normal(size=(2000, 3)), rng.integers(3, size=2000)
    log = (
        pd.DataFrame(fit)
        .add_prefix("fit_")
        .assign(action=action, reward=fit[np.arange(2000), action] + rng.normal(0, 0.1, 2000))
    )
    result = ope_lib.evaluate(
        log, {"new": "greedy:fit_"}, propensity="uniform", pair_features="fit_"
    )
    assert result.policy().estimates["dm"].point == pytest.approx(fit.max(1).mean(), abs=0.02)


def test_action_features_reach_the_model():
    rng = np.random.default_rng(0)
    size, action = rng.normal(size=500), rng.integers(500, size=600)
    log = pd.DataFrame({"action": action, "reward": size[action] + rng.normal(0, 0.1, 600)})
    items = pd.DataFrame({"action": range(500), "size": size})[::-1]
    result = ope_lib.evaluate(log, {"new": "uniform"}, propensity="uniform", action_features=items)
    assert result.metrics["reward"].model.skill > 0.95


def test_a_unit_is_noticed_by_its_name_and_can_be_declined():
    log = WORLDS["repeat-users"].draw(0).log.rename(columns={"user": "CustomerID"})
    noticed, declined = (
        ope_lib.evaluate(log, {"new": "uniform"}, unit=unit) for unit in (None, "none")
    )
    assert (noticed.rows.units, declined.rows.units) == (300, 6000)
    assert "CustomerID" in noticed.notes[0]
    widths = [
        r.metrics["reward"].baseline.high - r.metrics["reward"].baseline.low
        for r in (noticed, declined)
    ]
    assert widths[0] > 2 * widths[1]


def test_more_units_than_buckets_are_counted_exactly():
    log = pd.DataFrame(
        {"user": np.arange(60_000) // 3, "action": np.arange(60_000) % 2, "reward": 1.0}
    ).astype({"user": str})
    log.loc[:5, "user"] = None
    assert ope_lib.validate(log, propensity=0.5).rows.units == 20_000 - 2 + 6


def test_a_window_keeps_its_start_and_leaves_its_end():
    log = BY_HAND.assign(
        at=["2026-03-01T22:59Z", "2026-03-01T23:00Z", "2026-03-02T12:00Z", "2026-03-02T23:00Z"]
    )
    window = {"time": "at", "timezone": "Europe/Berlin", "start": "2026-03-02", "end": "2026-03-03"}
    result = ope_lib.evaluate(log, {"new": "uniform"}, **window)
    assert (result.rows.used, result.rows.left_out) == (2, {"outside the window": 2})
    assert result.metrics["reward"].baseline.point == 0


def test_a_saved_result_loads_whole(tmp_path):
    result = ope_lib.evaluate(BY_HAND, {"new": "probs:p_"})
    result.save(tmp_path)
    assert Result.load(tmp_path / "result.json") == result
    assert {path.name for path in tmp_path.iterdir()} == {
        "report.html",
        "result.json",
        "gate-suite.json",
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fold": 3}, "Did you mean 'folds'"),
        ({"folds": 1}, "'folds' cannot be 1"),
        ({"policies": {}}, "no candidate"),
        ({"features": ["reward"]}, "'reward' is among the features"),
        ({"features": ["z*"]}, "No column matches"),
        ({"propensity": "estimate"}, "without features"),
        ({"propensity": 25}, "give 0.25"),
        ({"reward_model": "boost"}, "Did you mean 'boosting'"),
        ({"baseline": "nw"}, "Did you mean 'new'"),
        ({"interval": "bound"}, "reward's range"),
        ({"lower_is_better": "cost"}, "not one of the study's rewards"),
        ({"predictions": BY_HAND[["q_A"]].set_axis(["A"], axis=1)}, "predictions lack 'B'"),
        ({"start": "2026-01-01"}, "--time"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises(DataError, match=words):
        ope_lib.evaluate(BY_HAND, **{"policies": {"new": "uniform"}} | options)


def test_the_library_runs_without_prefect_or_gx():
    code = """
import sys, pandas, ope_lib
log = pandas.DataFrame({"action": [0, 1], "reward": [1, 0]})
ope_lib.evaluate(log, {"a": "uniform"}, propensity=0.5).to_html()
above = {"prefect", "great_expectations", "ope_lib.flows", "ope_lib.tasks"}
print(sorted(above & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_threads_that_lose_the_warning_filters_leave_the_callers_whole():
    before = list(warnings.filters)
    list(
        parallel.run(
            "",
            lambda _: warnings.resetwarnings(),
            [1, 2],
            Study(log=pd.DataFrame(), policies={"u": "uniform"}),
        )
    )
    assert warnings.filters == before


def test_one_large_row_group_is_shared_and_each_row_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr("ope_lib.log.formats.parquet.PART_ROWS", 1000)
    monkeypatch.setattr("ope_lib.log.table.PART_ROWS", 3000)
    rows = np.arange(20_001)
    log = pd.DataFrame({"action": rows % 3, "propensity": 1 / 3, "reward": rows % 7 * 1.0})
    log.to_parquet(tmp_path / "log.parquet")
    scores = ope_lib.scores(tmp_path / "log.parquet", policies={"new": "always:1"})
    assert scores.weight.tolist() == (3.0 * (rows % 3 == 1)).tolist()
    log.assign(propensity=log.propensity.mask(rows == 15_000, 7)).to_parquet(
        tmp_path / "log.parquet"
    )
    with pytest.raises(ope_lib.GateError, match="row 15001"):
        ope_lib.evaluate(tmp_path / "log.parquet", {"new": "always:1"})


def test_clicks_with_no_features_are_fitted_as_if_row_by_row():
    """A weight of 1 for every row changes nothing, but keeps the rows from being tallied."""
    random = np.random.default_rng(0)
    action = random.integers(6, size=3000)
    log = pd.DataFrame({"action": action, "propensity": 1 / 6, "times": 1.0})
    log["reward"] = random.random(3000) < 0.05 * (1 + action)
    tallied = ope_lib.action_scores(log)
    assert np.allclose(tallied, ope_lib.action_scores(log, row_weight="times"), atol=1e-4)
