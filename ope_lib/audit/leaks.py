"""Catch an outcome among the features: a model that reads one reports production's value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.audit.diagnostic import Diagnostic, found, passed
from ope_lib.models.crossfit.sample import Sample
from ope_lib.models.crossfit.training import Training
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.totals import Case
from ope_lib.study import Study

NAME = "no outcome among the features"
REMEDY = (
    "If it is recorded after the action, remove it from the features. If it is truly known "
    "before, pass --known-before with its name."
)
_ROWS = 50_000
_FEWEST_ROWS = 100
# The share of a reward's variance that no honest feature explains alone.
_TOO_GOOD_FOR_EVENTS, _TOO_GOOD = 0.8, 0.97


@dataclass(frozen=True)
class Leaks(Diagnostic):
    """Features that all but give a reward away. Subtler ones show as a lack of balance."""

    per = "log"
    leaks: list[Check]

    @classmethod
    def of_sample(cls, training: Training, scorer: Scorer) -> Self | None:
        study, sample, encoder = training.checked.study, training.sample, training.design.context
        if sample is None or training.examples is None or not study.features:
            return None
        rows, outcomes = cls.outcomes(sample, study)
        leaks, step = {}, len(rows) // (_ROWS + 1) + 1
        context = training.examples.context.values[rows[::step], -len(encoder.names) :]
        suspects = set(study.features) - set(study.known_before)
        for values, column, levels in zip(context.T, encoder.columns, encoder.levels, strict=True):
            if column not in suspects or len(values) < _FEWEST_ROWS:
                continue
            bins = _bins(values, levels)
            for name, outcome in outcomes.items():
                known = ~np.isnan(reward := outcome[::step])
                if known.any() and (how := _gives_away(values[known], bins[known], reward[known])):
                    message = (
                        f"The feature {column!r} {how} {name}, so it looks like an outcome, "
                        "which pulls every estimate towards production's value."
                    )
                    leaks[column, name] = found(NAME, True, message, REMEDY, column)
        return cls(list(leaks.values()))

    @staticmethod
    def outcomes(sample: Sample, study: Study) -> tuple[Ints, dict[str, Floats]]:
        """Rows of the sample, and what their features must not give away."""
        rewards = {repr(metric): sample.arrays["reward", metric] for metric in study.row_metrics}
        return np.arange(len(sample)), rewards

    def checks(self, case: Case, lift: Interval) -> list[Check]:
        return self.leaks or [passed(NAME, "No feature gives a reward away.")]


def _gives_away(values: Floats, bins: np.ndarray, reward: Floats) -> str | None:
    """How, in words that lead up to the reward's name."""
    happened = reward > reward.min()
    events = happened.sum()
    if 5 <= events <= 0.95 * len(reward):  # events, such as clicks or purchases
        share, limit = _explained(bins, happened.astype(float)), _TOO_GOOD_FOR_EVENTS
    else:
        share, limit = max(_explained(bins, reward), _linear(values, reward)), _TOO_GOOD
    if share >= limit:
        return f"alone explains {share:.0%} of"
    # A step on the way to the reward, as a cart is to a sale, is mostly absent and then often met.
    unusual = bins != np.bincount(bins).argmax()
    if events >= 30 and unusual.mean() <= 0.5 and happened[~unusual].sum() <= 0.01 * events:
        return "has to leave its usual value for any" if 4 * events >= unusual.sum() else None
    return None


def _bins(values: Floats, levels: int) -> np.ndarray:
    """Quantiles, with a bin of its own for each tied value and for what is missing."""
    missing = np.isnan(values)
    if levels or missing.all():
        return np.where(missing, 0, values + 1).astype(np.int64)
    ordered = np.sort(values[~missing])
    edges = np.unique(
        ordered[np.linspace(0, len(ordered) - 1, min(33, len(values) // 20)).astype(int)]
    )
    below = edges.searchsorted(values).clip(max=len(edges) - 1)
    return np.where(missing, 0, 1 + 2 * below + (edges[below] == values))


def _explained(bins: np.ndarray, reward: Floats) -> float:
    """The adjusted R² of the bins' means."""
    centred, counts = reward - reward.mean(), np.bincount(bins)
    spare = len(reward) - np.count_nonzero(counts)
    if not centred.any() or spare < len(reward) / 2:
        return 0.0
    between = (np.bincount(bins, centred) ** 2 / np.maximum(counts, 1)).sum()
    return float(1 - (1 - between / (centred @ centred)) * (len(reward) - 1) / spare)


def _linear(values: Floats, reward: Floats) -> float:
    known = ~np.isnan(values)
    if known.mean() < 0.5:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(values[known], reward[known])[0, 1] ** 2))
