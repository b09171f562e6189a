"""Classifiers that forecast the logged action from the context."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.models.additive.basis import STRAIGHT, Basis
from ope_lib.models.boosting import booster
from ope_lib.models.examples import Features
from ope_lib.models.multinomial import fit_path
from ope_lib.models.preprocessing import AsCodes, Transform, preprocessing
from ope_lib.models.screening import telling_first
from ope_lib.models.sklearn_adapter import failure, seeded_copy
from ope_lib.models.subsampling import thinned

# Limits on rows × classes, to which the time of a fit is proportional
LOGISTIC_CELLS = 3_000_000
BOOSTED_CELLS = 600_000
MOST_BOOSTED_CLASSES = 40  # for `auto`; each class has trees of its own
MOST_ROWS = 50_000
FUNCTIONS = 150
CURVE_SIZE = 0.3  # of a curve's coefficient, expected beside a line's
PENALTIES = (300.0, 30.0, 3.0, 0.3)
SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Labelled:
    context: Features
    label: Ints

    def where(self, keep: Bools | Ints | slice) -> Labelled:
        return Labelled(self.context.where(keep), self.label[keep])

    def at_most(self, rows: int) -> Labelled:
        return self.where(thinned(len(self.label), rows))


@dataclass(frozen=True)
class Classifier:
    encoder: Transform
    estimator: Any
    classes: int

    def log_probabilities(self, context: Floats) -> Floats:
        return self.of_table(self.encoder(context))

    def of_table(self, table: Any) -> Floats:
        probability = np.zeros((table.shape[0], self.classes))
        probability[:, self.estimator.classes_] = self.estimator.predict_proba(table)
        return np.log(np.fmax(probability, SMALLEST_PROBABILITY))


def _as_functions(basis: Basis, values: Floats) -> Floats:
    sizes = [np.sqrt(t.prior) * (1 if isinstance(t, STRAIGHT) else CURVE_SIZE) for t in basis.terms]
    return basis.expand(values).T * np.concatenate(sizes)


def fit_classifiers(
    choice: Any, fitted: Labelled, check: Labelled, classes: int, seed: int
) -> list[Classifier]:
    """What `choice` stands for. `check` sets penalties and stops the trees."""
    if not isinstance(choice, str):
        return [_fit_given(choice, fitted, classes, seed)]
    found = []
    if choice != "boosting":
        sample = fitted.at_most(min(MOST_ROWS, LOGISTIC_CELLS // classes))
        found += _fit_logistics(sample, check, classes, curves=choice == "auto")
    if choice == "boosting" or (choice == "auto" and classes <= MOST_BOOSTED_CLASSES):
        sample = fitted.at_most(min(MOST_ROWS, BOOSTED_CELLS // classes))
        found += _fit_trees(sample, check, classes, seed)
    return found


def _fit_logistics(
    fitted: Labelled, check: Labelled, classes: int, curves: bool
) -> list[Classifier]:
    if np.ptp(fitted.label) == 0:
        return []
    shapes = [False, True] if curves else [False]
    order = telling_first(fitted.context, fitted.label)
    bases = [Basis.choose(fitted.context, order, FUNCTIONS, curved) for curved in shapes]
    return [_fit_logistic(basis, fitted, check, classes) for basis in bases if basis.terms]


def _fit_logistic(basis: Basis, fitted: Labelled, check: Labelled, classes: int) -> Classifier:
    """Loosen the penalty for as long as the held-out rows gain."""
    encoder = partial(_as_functions, basis)
    tried: list[tuple[float, Classifier]] = []
    held = encoder(check.context.values)
    for estimator in fit_path(encoder(fitted.context.values), fitted.label, PENALTIES):
        classifier = Classifier(encoder, estimator, classes)
        logs = classifier.of_table(held)
        likelihood = logs[np.arange(len(logs)), check.label].sum()
        if tried and likelihood < tried[-1][0] + 1:
            break
        tried.append((likelihood, classifier))
    return tried[-1][1]


def _fit_trees(fitted: Labelled, check: Labelled, classes: int, seed: int) -> list[Classifier]:
    check = check.where(np.isin(check.label, fitted.label)).at_most(len(fitted.label))
    if np.ptp(fitted.label) == 0 or not len(check.label):
        return []
    encoder = AsCodes.of(fitted.context, takes_gaps=True)
    trees = booster(True, len(fitted.label) // classes, seed)
    trees.set_params(categorical_features=np.greater(fitted.context.levels, 0))
    table, held = encoder(fitted.context.values), encoder(check.context.values)
    trees.fit(table, fitted.label, X_val=held, y_val=check.label)
    return [Classifier(encoder, trees, classes)]


def _fit_given(choice: Any, fitted: Labelled, classes: int, seed: int) -> Classifier:
    estimator, context = seeded_copy(choice, seed), fitted.context
    encoder = preprocessing(estimator, context.levels, len(fitted.label))[0](context)
    table = encoder(context.values)
    try:
        return Classifier(encoder, estimator.fit(table, fitted.label), classes)
    except ValueError as error:
        raise failure(f"propensity model {type(choice).__name__}", table, error) from None
