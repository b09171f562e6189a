"""Estimate the logging policy from the actions that it took."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import is_classifier

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.models.calibration import calibrate
from ope_lib.models.classifiers import Classifier, Labelled, fit_classifiers
from ope_lib.models.examples import Features
from ope_lib.models.reward import check_choice
from ope_lib.models.subsampling import held_out, thinned

MOST_CLASSES = 200
FEWEST_ROWS_IN_CLASS = 10
HELD_ROWS = 20_000
HELD_CELLS = 1_000_000  # rows × classes
PRIOR_ROWS = 10
PRIOR_COUNT = 0.5  # the most that an unseen action is counted as


@dataclass(frozen=True)
class PropensityModel:
    """Common actions are a class each. The rare ones share a class, in proportion to count."""

    classifiers: list[Classifier]
    sharpness: Floats  # per classifier
    weight: Floats  # per classifier
    label: Ints  # each action's class
    share: Floats  # each action's share of its class
    background: Floats  # each action's probability from the part of the blend that ignores context
    correction: Floats | float = 1.0  # so that each class is expected about as often as it is seen

    def predict(self, context: Floats) -> Floats:
        """Rows × actions. Every probability is positive, and each row sums to 1."""
        by_class = np.zeros((len(context), self.label.max() + 1))
        for i, classifier in enumerate(self.classifiers if len(context) else []):
            logs = classifier.log_probabilities(context)
            by_class += self.weight[i] * softmax(self.sharpness[i] * logs, axis=1)
        odds = (by_class[:, self.label] * self.share + self.background) * self.correction
        probabilities: Floats = odds / odds.sum(1, keepdims=True)
        return probabilities


def fit_propensity_model(
    context: Features, action: Ints, action_count: int, group: Ints, seed: int, choice: Any = "auto"
) -> PropensityModel:
    """`choice` is 'auto', 'linear', 'boosting' or a scikit-learn classifier."""
    check_choice(choice, "propensity model")
    if not isinstance(choice, str) and not is_classifier(choice):
        raise DataError(
            f"The propensity model {type(choice).__name__} is not a classifier. Use one, or 'auto'."
        )
    held = held_out(group, seed)
    counts = np.bincount(action[~held], minlength=action_count)
    label, frequency = _classes(counts), _frequency(counts)
    share, classes = frequency / np.bincount(label, frequency)[label], label.max() + 1
    checked = np.flatnonzero(held)[thinned(held.sum(), min(HELD_ROWS, HELD_CELLS // classes))]

    labelled = Labelled(context, label[action])
    check, classifiers = labelled.where(checked), []
    if held.any() and context.levels and np.ptp(label[action[~held]]) > 0:
        classifiers = fit_classifiers(choice, labelled.where(~held), check, classes, seed)
    logs = [classifier.log_probabilities(check.context.values) for classifier in classifiers]
    fixed = np.stack([frequency[action[checked]], np.full(len(checked), 1 / action_count)])
    sharpness, weight = calibrate(logs, check.label, share[action[checked]], fixed)
    classifiers = classifiers[: len(sharpness)]
    frequency = _frequency(np.bincount(action, minlength=action_count))
    background = weight[-2] * frequency + weight[-1] / action_count
    model = PropensityModel(classifiers, sharpness, weight[:-2], label, share, background)
    rows = thinned(len(action), min(HELD_ROWS, HELD_CELLS // action_count))
    seen = np.bincount(label[action[rows]], minlength=classes)
    expected = np.bincount(label, model.predict(context.values[rows]).sum(0))
    return replace(model, correction=((seen + PRIOR_ROWS) / (expected + PRIOR_ROWS))[label])


def _classes(counts: Ints) -> Ints:
    common = np.argsort(-counts, kind="stable")[: MOST_CLASSES - 1]
    common = common[counts[common] >= FEWEST_ROWS_IN_CLASS]
    label = np.full(len(counts), len(common))
    label[common] = np.arange(len(common))
    return label


def _frequency(counts: Ints) -> Floats:
    """Unseen actions share as many rows as there are actions seen once, after Good and Turing."""
    unseen = counts == 0
    smoothed = counts + unseen * min(PRIOR_COUNT, (1 + (counts == 1).sum()) / max(1, unseen.sum()))
    return np.asarray(smoothed / smoothed.sum())
