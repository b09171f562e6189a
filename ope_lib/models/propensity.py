"""Estimate the logging policy from the actions it took."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from ope_lib.arrays import Floats, Ints
from ope_lib.models.examples import Features
from ope_lib.models.tables import AsIndicators


@dataclass(frozen=True)
class PropensityModel:
    encoder: AsIndicators
    classifier: Any
    action_count: int

    def predict(self, context: Floats) -> Floats:
        odds = np.full((len(context), self.action_count), 1e-4 / self.action_count)
        odds[:, self.classifier.classes_] += self.classifier.predict_proba(self.encoder(context))
        return np.asarray(odds / odds.sum(1, keepdims=True))


def fit_propensity_model(
    context: Features, action: Ints, action_count: int, group: Ints, seed: int, choice: Any = "auto"
) -> PropensityModel:
    encoder = AsIndicators.of(context, 32, standardise=True, sparse=False)
    classifier = LogisticRegression().fit(encoder(context.values), action)
    return PropensityModel(encoder, classifier, action_count)
