"""Our models inside scikit-learn, and its pipelines inside ours."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import ope_lib
from ope_lib import DataError, RewardRegressor


@parametrize_with_checks([RewardRegressor(action=0)])
def test_the_regressor_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 400),
            "size": rng.choice(["38", "40.5", "XL"], 400),
            "offer": rng.choice(["mail", "sms"], 400),
            "near_mail": 1.0,
            "near_sms": 2.0,
        }
    )
    return log.assign(reward=log.age / 10 + 2 * (log.offer == "sms") + (log["size"] == "XL"))


def test_rows_without_a_group_form_one(log):
    rows, groups = log[["age", "size", "offer"]], log.index.where(log.index % 9 > 0)
    model = RewardRegressor("offer", "linear").fit(rows, log.reward, groups=groups)
    assert model.score(rows, log.reward) > 0.999


def test_the_regressor_predicts_for_any_action(log):
    rows = log[["age", "size", "offer"]]
    model = make_pipeline(FunctionTransformer(), RewardRegressor("offer"))
    assert cross_val_score(model, rows, log.reward, cv=3).min() > 0.999
    asked = pd.DataFrame({"age": 50, "size": "XL", "offer": ["mail", "sms", "new"]})
    predicted = model.fit(rows, log.reward).predict(asked)
    np.testing.assert_allclose(predicted[:2], [6, 8], atol=0.001)
    assert 6 < predicted[2] < 8


def watching(seen, last, numbers, labels):
    def note(frame):
        seen.append(frame)
        return frame[numbers]

    noted = FunctionTransformer(note), lambda frame: list(frame.columns)
    return make_pipeline(make_column_transformer(noted, (OneHotEncoder(), labels)), last)


def evaluate(log, policy="always:sms", **options):
    options = {"action": "offer", "propensity": 0.5, "features": ["age", "size"]} | options
    return ope_lib.evaluate(log, policies={"new": policy}, **options).policy("new")


def test_a_reward_pipeline_gets_named_columns(log):
    seen, items = [], pd.DataFrame({"offer": ["sms", "mail"], "age": [5, 9], "tone": ["a", "b"]})
    model = watching(seen, LinearRegression(), ["age"], ["offer", "size"])
    found = evaluate(log, reward_model=model, action_features=items, pair_features=["near_"])
    truth = log.age.mean() / 10 + 2 + (log["size"] == "XL").mean()
    assert found.estimates["dm"].point == pytest.approx(truth)
    assert list(seen[0]) == ["age", "size", "offer", "offer.age", "tone", "pair_0"]
    assert set(seen[0]["size"]) == {"38", "40.5", "XL"}
    of_actions = set(seen[0].iloc[:, 2:].itertuples(index=False, name=None))
    assert of_actions == {("sms", 5, "a", 2), ("mail", 9, "b", 1)}


def test_an_amount_has_the_name_of_its_column(log):
    model = watching([], LinearRegression(), ["age"], ["size"])
    options = {"action": "age", "continuous": True, "features": ["size"], "propensity": 1 / 62}
    found = evaluate(log.assign(reward=log.age / 10), "always:50", reward_model=model, **options)
    assert found.estimates["dm"].point == pytest.approx(5)


def test_a_propensity_pipeline_gets_the_features_by_name(log):
    model = watching(seen := [], LogisticRegression(), ["age"], ["size"])
    evaluate(log, propensity="estimate", propensity_model=model)
    assert {tuple(frame) for frame in seen} == {("age", "size")}


def test_a_pipeline_that_asks_for_another_column_is_told_which_there_are(log):
    with pytest.raises(DataError, match="the columns 'age', 'size', 'offer'"):
        evaluate(log, reward_model=watching([], LinearRegression(), ["age"], ["action"]))
