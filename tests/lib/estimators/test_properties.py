"""One suite of properties, run over every estimator in the catalogue."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import ope_lib
from benchmarks import peer_cases
from ope_lib import DataError
from ope_lib.estimators import Rows, formulas, mean, ratio
from ope_lib.log import table
from ope_lib.settings.estimators import OWNERS
from ope_lib.simulate.examples import EXAMPLES, true_values
from ope_lib.simulate.worlds import World

ROWS = 600
CATALOGUE = {name: setting.catalogue[name] for name, setting in OWNERS.items()}
NEEDS = {name: each.needs or OWNERS[name].option for name, each in CATALOGUE.items()}
del CATALOGUE["replay"]  # these logs are not uniform
FAMILY_OF = {
    None: "large weights",
    "embedding": "embeddings",
    "logger": "loggers",
    "loggers": "loggers",
    "slate": "slates",
    "episode": "episodes",
    "continuous": "prices",
}
FITTED = {"density-ratio-ips"}  # its folds follow the order of the rows
MODEL_ONLY = {"dm", "fqe"}
NONLINEAR = {"log-smoothing"}
SMOOTHED_BY_ONE_ROW = {"cressie-read"}
every_estimator = pytest.mark.parametrize("name", CATALOGUE)


def study_of(family):
    study = peer_cases.FAMILIES[family.replace("episodes", "slates")](ROWS)
    if family == "episodes":
        study |= {"episode": "slate", "step": "position", "slate": None, "position": None}
    names = [name for name in CATALOGUE if FAMILY_OF[NEEDS[name]] == family]
    # A fixed parameter, since a tuned one may rightly change with the data.
    parameters = {name: CATALOGUE[name].grid[-2] for name in names if CATALOGUE[name].grid}
    estimators = [f"{name}:{parameters[name]}" if name in parameters else name for name in names]
    return study | {
        "log": study["log"].assign(who=np.arange(ROWS) // 6),
        "unit": "who",
        "estimators": estimators,
    }


def reindexed(study, rows):
    def take(value):
        if isinstance(value, dict):
            return {key: take(item) for key, item in value.items()}
        if isinstance(value, np.ndarray | pd.DataFrame) and len(value) == ROWS:
            return value.iloc[rows] if isinstance(value, pd.DataFrame) else value[rows]
        return value

    return take(study)


def rescaled(study):
    log = study["log"]
    return study | {
        "log": log.assign(reward=1000 * log["reward"]),
        "predictions": 1000 * study["predictions"],
    }


CHANGES = {
    "none": lambda study: study,
    "split": lambda study: study,
    "shuffled": lambda study: reindexed(study, np.random.default_rng(0).permutation(ROWS)),
    "doubled": lambda study: reindexed(study, np.tile(np.arange(ROWS), 2)),
    "rescaled": rescaled,
}


@cache
def estimates(family, change):
    study = CHANGES[change](study_of(family))
    if change == "doubled" and "slate" in study:
        study["log"] = study["log"].assign(slate=np.arange(2 * ROWS) // 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "PART_ROWS", 70 if change == "split" else ROWS * 2)
        found = ope_lib.evaluate(**study).policy().estimates
    return {key.partition(":")[0]: found[key] for key in study["estimators"]}


def figures(name, change):
    found = estimates(FAMILY_OF[NEEDS[name]], change)[name]
    return np.array(
        [found.point, found.low, found.high, found.lift.point, found.lift.low, found.lift.high],
        float,
    )


def assert_same(name, change, factor=1):
    assert figures(name, change) == pytest.approx(
        factor * figures(name, "none"), rel=1e-8, nan_ok=True
    )


@every_estimator
def test_it_has_an_interval_around_its_point(name):
    point, low, high, lift, lift_low, lift_high = figures(name, "none")
    assert (
        np.isnan(low)
        if name in MODEL_ONLY
        else (low < point < high and lift_low < lift < lift_high)
    )


@every_estimator
def test_batches_equal_the_whole(name):
    assert_same(name, "split")


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name not in FITTED])
def test_the_order_of_rows_is_irrelevant(name):
    assert_same(name, "shuffled")


@pytest.mark.parametrize(
    "name", [name for name in CATALOGUE if name not in FITTED | SMOOTHED_BY_ONE_ROW]
)
def test_doubling_each_units_rows_changes_nothing(name):
    assert_same(name, "doubled")


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name not in NONLINEAR])
def test_the_rewards_unit_is_irrelevant(name):
    assert_same(name, "rescaled", 1000)


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name not in MODEL_ONLY])
def test_as_the_decider_a_policy_less_itself_is_zero(name):
    study = study_of(FAMILY_OF[NEEDS[name]])
    candidate = study["policies"]["new"]
    changes = {
        "policies": {"new": candidate, "twin": candidate},
        "baseline": "twin",
        "predictions": None,
    }
    policy = ope_lib.evaluate(
        **study | changes | {"estimator": name, "estimators": [], "segment": "x0"}
    ).policy()
    assert policy.estimator == name and policy.verdict in ("inconclusive", "unreliable")
    assert [policy.lift.low, policy.lift.high] == pytest.approx([0, 0], abs=1e-6)
    assert policy.segments["x0"][0].lift.point == pytest.approx(0, abs=1e-12)
    caveat = CATALOGUE[name].caveat
    assert caveat is None or any(caveat in reason for reason in policy.reasons)


def test_formulas_that_no_peer_has_by_hand():
    rows = Rows(np.array([1.0, 0, 2]), np.array([2.0, 3, 0.5]), np.zeros(3), np.zeros(3))
    assert formulas.log_smoothing(rows, 0.5).value == pytest.approx(2 * np.log(2 * 1.5) / 3)
    baseline = (2 * 1 - 0.25 * 2) / (2 + 6 - 0.25)
    assert formulas.optimal_baseline(rows).value == pytest.approx(
        baseline + (3 - 5.5 * baseline) / 3
    )


def test_tuning_shrinks_heavy_weights_and_leaves_light_ones():
    def errors(world):
        for seed in range(15):
            draw = world.draw(seed)
            options = {
                "predictions": draw.expected_reward,
                "estimators": ["switch-dr", "clipped-ips"],
            }
            found = (
                ope_lib.evaluate(draw.log, {"new": draw.candidate}, **options).policy().estimates
            )
            yield {name: (estimate.point - world.truth[0]) ** 2 for name, estimate in found.items()}

    heavy = pd.DataFrame(errors(World(2000, 10, logger_sharpness=9, exploration=0.03))).mean()
    light = pd.DataFrame(errors(World(20_000, 10))).mean()
    assert heavy["switch-dr"] < 0.7 * heavy["dr"]
    assert light["clipped-ips"] < 1.3 * light["ips"]


@pytest.mark.parametrize(
    "options", [{"fitting": "iw"}, {"fitting": "mrdr"}, {"estimator": "density-ratio-ips"}]
)
def test_models_fitted_to_a_candidate_find_its_value(options):
    world = World(6000, 4)
    draw = world.draw(0)
    policy = ope_lib.evaluate(draw.log, {"new": draw.candidate}, features="x*", **options).policy()
    assert policy.value.point == pytest.approx(world.truth[0], abs=0.035)


@pytest.mark.parametrize("where", ["the table", "the log"])
def test_marginal_weights_are_fitted_where_the_logger_is_unknown(where):
    simulation = EXAMPLES["embeddings"](20_000, 0)
    log = simulation.log.assign(
        action=simulation.log["action"] % 20, pick=simulation.log["pick"] % 20, propensity=0.05
    )
    options = {"action_features": simulation.tables["embeddings-items.csv"]}
    if where == "the log":
        log, options = log.assign(category="c" + (log["action"] % 10).astype(str)), {}
    policy = ope_lib.evaluate(
        log, {"new": "column:pick"}, features="x*", embedding="category", estimator="mdr", **options
    ).policy()
    assert policy.value.point == pytest.approx(true_values("embeddings")["new"], abs=0.03)


def test_an_estimator_of_ones_own():
    def capped(rows):
        return np.minimum(rows.weight, 3) * rows.reward

    def normalised(rows):
        return ratio(rows.weight * rows.residual, rows.weight) + mean(rows.q_target)

    study = peer_cases.single(ROWS) | {
        "estimators": [capped, normalised, "clipped-ips:3"],
        "estimator": "capped",
    }
    policy = ope_lib.evaluate(**study).policy()
    assert policy.value.high == pytest.approx(policy.estimates["clipped-ips:3"].high)
    assert policy.estimates["normalised"].point == pytest.approx(policy.estimates["sndr"].point)
    with pytest.raises(DataError, match="a number for each row"):
        ope_lib.evaluate(
            **study | {"estimators": [lambda rows: rows.reward.mean()], "estimator": None}
        )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("swich-dr:3", "Did you mean 'switch-dr'.*mips"),
        ("switch-dr:big", "at least 0"),
        ("subgaussian-ips:2", "from 0 to 1"),
        ("ips:2", "takes no parameter"),
        ("rips", "--slate"),
        ("dm", "cannot decide"),
    ],
)
def test_a_wrong_name_is_explained(name, words):
    with pytest.raises(DataError, match=words):
        ope_lib.evaluate(**peer_cases.single(20), estimator=name)


@pytest.mark.parametrize(
    ("family", "column", "value", "rule"),
    [
        ("slates", "position", 1, "one row per slot"),
        ("slates", "slate", np.nan, "slates named"),
        ("loggers", "logger", "third", "loggers known"),
        ("loggers", "propensity", 0.999, "loggers agree with the propensities"),
        ("prices", "propensity", 0.0, "densities positive"),
        ("prices", "action", np.nan, "amounts finite"),
        ("prices", "proposed", np.inf, "candidate 'new' finite"),
    ],
)
def test_each_family_has_its_checks_at_the_gate(family, column, value, rule):
    study = peer_cases.FAMILIES[family](30)
    study["log"].loc[4, column] = value
    assert [check.name for check in ope_lib.validate(**study).gate.failures] == [rule]


def test_a_density_may_exceed_one_and_a_kernel_decides_only_if_chosen():
    log = EXAMPLES["prices"](5000, 0).log
    log = log.assign(
        price=log["price"] / 100, proposed=log["proposed"] / 100, density=log["density"] * 100
    )
    study = {
        "continuous": True,
        "action": "price",
        "propensity": "density",
        "reward": "revenue",
        "features": "x*",
    }
    unchosen, chosen = (
        ope_lib.evaluate(log, {"new": "column:proposed"}, estimator=name, **study).policy()
        for name in (None, "kernel-dr")
    )
    assert (unchosen.verdict, chosen.verdict) == ("unreliable", "better")
    assert chosen.value.low < true_values("prices")["new"] < chosen.value.high
