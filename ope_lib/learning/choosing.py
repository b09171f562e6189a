"""Choose a class of policy, from what each would have done on rows that it did not see."""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.learning.scored_sample import ScoredSample

# In standard errors:
TIE = 0.5
CLEAR = 2.0  # the lead that personalising needs where the model finds no one who differs
MOST_SAY = 1.5  # that the model has, so that a wrong one cannot outvote the scores
DIFFERS = 1.3
TRUST = 0.6  # the model's say beside the scores, which alone are too noisy to choose by
TRIFLE = 0.02  # of the gain over a random action


def pick(sample: ScoredSample, tried: dict[str, tuple[Floats, Floats]], costs_differ: bool) -> str:
    """The first that ties with the best. `tried` has each row's score, and its prediction."""
    weight, differ = sample.weight, costs_differ or _rows_differ(sample)
    last_scores, last_predicted = list(tried.values())[-1]

    def believed(scores: Floats, predicted: Floats) -> float:
        lead, reach = scores - last_scores, MOST_SAY * _error(sample, scores - last_scores)
        doubt = differ * TRUST * weight @ (predicted - last_predicted - lead)
        return float(weight @ scores + np.clip(doubt, -reach, reach))

    value = {name: believed(*each) for name, each in tried.items()}
    best = max(value, key=value.__getitem__)
    gain = value[best] - weight @ sample.predicted.mean(1, where=sample.situation.eligible)

    def ties(name: str, errors: float) -> bool:
        error = _error(sample, tried[best][0] - tried[name][0])
        return bool(value[best] - value[name] <= max(errors * error, TRIFLE * gain))

    return next(n for place, n in enumerate(tried) if ties(n, TIE if place or differ else CLEAR))


def _rows_differ(sample: ScoredSample) -> bool:
    """Whether actions do better where the model says that they stand out, as grf tests it."""
    weight, eligible = sample.weight, sample.situation.eligible

    def interaction(table: Floats) -> Floats:
        table = table - table.mean(1, where=eligible, keepdims=True)
        means = weight @ (table * eligible) / np.maximum(weight @ eligible, 1e-300)
        centred: Floats = (table - means) * eligible
        return centred

    agreement = np.vecdot(interaction(sample.predicted), interaction(sample.scores))
    return bool(weight @ agreement > DIFFERS * _error(sample, agreement))


def _error(sample: ScoredSample, values: Floats) -> float:
    centred = sample.weight * (values - sample.weight @ values)
    return float(np.linalg.norm(np.bincount(sample.bucket, centred)))
