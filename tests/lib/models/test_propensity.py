import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

from ope_lib.errors import DataError
from ope_lib.models.calibration import calibrate
from ope_lib.models.examples import Features
from ope_lib.models.multinomial import fit_path
from ope_lib.models.propensity import fit_propensity_model
from tests.lib.models.simulated import messy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOGGERS = {
    "uniform": lambda x: np.full((len(x), 3), 1 / 3),
    "softmax": lambda x: softmax(x, axis=1),
    "greedy": lambda x: 0.1 + 0.7 * np.eye(3)[x.argmax(1)],
    "curved": lambda x: (
        softmax([2 * np.cos(2 * x[:, 0]), x[:, 1] * x[:, 2], x[:, 0] * 0], axis=0).T
    ),
    "rules": lambda x: 0.1 + 0.7 * np.eye(3)[np.where(abs(x[:, 0]) > 1, 0, 1 + (x[:, 1] > 0))],
}


def divergence(logger, choice):
    """Kullback-Leibler, from the true logger, on new contexts."""
    rng = np.random.default_rng(0)
    context = rng.normal(size=(6000, 3))
    truth = LOGGERS[logger](context)
    action = rng.multinomial(1, truth[:5000]).argmax(1)
    seen = Features(context[:5000], (0, 0, 0))
    model = fit_propensity_model(seen, action, 3, np.arange(5000), 0, choice=choice)
    return (truth[5000:] * np.log(truth[5000:] / model.predict(context[5000:]))).sum(1).mean()


@pytest.mark.parametrize("logger", LOGGERS)
def test_auto_follows_the_logger(logger):
    assert divergence(logger, "auto") < 0.04


@pytest.mark.parametrize("choice", ["linear", LogisticRegression()], ids=str)
def test_a_linear_model_is_right_only_for_a_linear_logger(choice):
    assert divergence("softmax", choice) < 0.005
    assert divergence("curved", choice) > 0.15


@pytest.mark.parametrize("classes", [2, 5])
def test_the_path_of_penalties_matches_scikit_learn(classes):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2000, 6)) @ rng.normal(size=(6, 6)) + 3
    label = 2 * rng.multinomial(1, softmax(table[:, :classes] / 2, axis=1)).argmax(1)
    for penalty, found in zip([300, 3], fit_path(table, label, [300, 3]), strict=True):
        wanted = LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=2000).fit(table, label)
        assert found.classes_.tolist() == wanted.classes_.tolist()
        assert found.predict_proba(table) == pytest.approx(wanted.predict_proba(table), abs=0.005)


@pytest.mark.parametrize(("order", "kept"), [([0, 1], 1), ([1, 0], 2)])
def test_a_later_classifier_is_dropped_only_if_it_adds_nothing(order, kept):
    rng = np.random.default_rng(0)
    truth, blind = softmax(rng.normal(size=(2, 6000, 3)), axis=2)
    label, logs = rng.multinomial(1, truth).argmax(1), np.log([truth, blind])[order]
    assert len(calibrate(list(logs), label, np.ones(6000), np.full((1, 6000), 1 / 3))[0]) == kept


def test_an_overconfident_classifier_is_calibrated():
    assert divergence("uniform", DecisionTreeClassifier()) < 0.005


@given(
    rows=st.sampled_from([0, 1, 2, 12, 30, 200]),
    actions=st.sampled_from([1, 2, 5, 10_000]),
    choice=st.sampled_from(["auto", "linear", "boosting", LogisticRegression()]),
)
def test_any_log_gives_a_positive_distribution(rows, actions, choice):
    examples, context = messy(0, rows, actions, binary=True)
    model = fit_propensity_model(
        examples.context, examples.action, actions, examples.group, 0, choice
    )
    predicted = pickle.loads(pickle.dumps(model)).predict(context)
    assert predicted.shape == (len(context), actions)
    assert (predicted > 0).all()
    np.testing.assert_allclose(predicted.sum(1), 1)


def test_rare_and_unseen_actions_get_about_their_share():
    action = np.append(np.arange(1996) % 2, [2, 2, 2, 3])
    context = Features(np.random.default_rng(0).normal(size=(2000, 1)), (0,))
    mean = (
        fit_propensity_model(context, action, 5, np.arange(2000), 0).predict(context.values).mean(0)
    )
    np.testing.assert_allclose(mean[:2], 0.5, atol=0.1)
    assert 1e-4 < mean[4] < mean[2] < 0.1


def test_a_regressor_is_refused():
    with pytest.raises(DataError, match="Ridge is not a classifier"):
        fit_propensity_model(
            Features(np.ones((2, 1)), (0,)), np.arange(2), 2, np.arange(2), 0, Ridge()
        )
