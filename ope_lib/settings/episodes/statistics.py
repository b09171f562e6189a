"""The shared statistics that differ for episodes."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.audit.leaks import Leaks
from ope_lib.models.crossfit.sample import Sample
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.noise import Noise
from ope_lib.scoring.statistics import Overlap
from ope_lib.scoring.totals import Key
from ope_lib.settings.episodes.batch import EpisodeBatch
from ope_lib.study import Study


@dataclass(frozen=True)
class Hindsight(Leaks):
    """A state may well give its step's reward away, but the first cannot tell how all will end."""

    @staticmethod
    def outcomes(sample: Sample, study: Study) -> tuple[Ints, dict[str, Floats]]:
        episode = np.unique(sample.arrays["episode"], return_inverse=True)[1]
        first = np.flatnonzero(sample.arrays["step"] == 0)
        terms = {f"an episode's {m!r}": sample.arrays["reward", m] for m in study.row_metrics}
        terms["an episode's length"] = np.ones(len(sample))
        sums = {name: np.bincount(episode, each).astype(float) for name, each in terms.items()}
        return first, {name: each[episode[first]] for name, each in sums.items()}


@dataclass(frozen=True)
class EpisodeOverlap(Overlap):
    """A slice's effective size counts episodes, and not their rows."""

    @classmethod
    def key(cls, policy: str, metric: str, gaps: Container[str]) -> Key:
        return Overlap.key(policy, metric, gaps)

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, found = cast(EpisodeBatch, scores.batch), super().of(scores)
        rows = batch.by_step.weights[scores.policy].rows
        length = rows @ batch.study.discount ** np.arange(len(rows)) / rows[0]
        weight, squares = scores.weight, length * scores.weight**2
        slices = {cut: (by(weight).sum(1), by(squares).sum(1)) for cut, by in batch.cuts.items()}
        return replace(found, by_slice=slices)


@dataclass(frozen=True)
class StepNoise(Noise):
    """The lift's noise is Σ γᵗ (ρ − 1) δ. The moments of δ at each step are taken from all the
    rows that took the candidate's action there, and not from the few heavy ones."""

    @classmethod
    def key(cls, policy: str, metric: str, gaps: Container[str]) -> Key:
        return Noise.key(policy, metric, gaps)

    @classmethod
    def of(cls, scores: Scores) -> Self:
        batch, error = cast(EpisodeBatch, scores.batch), scores.rows.residual
        span = batch.checked.profile.rewards[scores.metric]
        width = span.high - span.low or 1.0  # the unit in which Noise counts
        played, *sums = batch.by_step.rewards[scores.policy, scores.metric].errors
        variance, upward, third = (
            (each / np.maximum(played, 1))[batch.step] * (batch.discount / width) ** power
            for each, power in zip(sums, (2, 2, 3), strict=True)
        )
        weights = np.array([np.ones(len(batch)), *map(batch.audited, batch.study.policies)])
        own = np.array([weights[0], scores.weight])
        squares = own * own
        return cls(
            squared_error=float(error @ error),
            errors=np.full(2, width**2),
            shape=np.ones(2),
            expected=(own * variance) @ weights.T,
            upward=squares @ upward,
            skewed=(squares * third) @ weights.T,
            observed=(own * batch.counted(error) ** 2) @ weights.T,
            residual=batch.by_bucket(error),
        )
