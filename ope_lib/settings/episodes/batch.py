"""Steps as Rows, so that the formulas for single decisions are those for episodes too.

Jiang and Li's (2016) doubly robust estimate is V(s₀) + Σ γᵗ ρₜ (rₜ + γ V(sₜ₊₁) − Q(sₜ, aₜ)). So a
step has the weight ρₜ and the predicted reward Q − γ V, only the first has a `q_target`, and each
counts γᵗ times.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.estimators.rows import Rows
from ope_lib.inference.score import Score, mean
from ope_lib.log.decisions import Decisions
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.scoring.predictions import Predictions
from ope_lib.settings.episodes.trajectories import Trajectories, column


@dataclass(frozen=True, eq=False, kw_only=True)
class Steps(Rows):
    normalised: Callable[[bool], Floats]  # ρ δ, or else ρ r, over the mean of ρ at the row's step


def wpdis(rows: Steps) -> Score:
    """Precup, Sutton and Singh, 2000."""
    return mean(rows.normalised(False))


def wdr(rows: Steps) -> Score:
    """Thomas and Brunskill, 2016."""
    return mean(rows.q_target) + mean(rows.normalised(True))


class EpisodeBatch(ScoredBatch):
    opens: Floats
    discount: Floats

    def __init__(self, whole: Trajectories, scorer: Scorer, decisions: Decisions) -> None:
        self.step: Ints = decisions.group["rank"].to_numpy()
        gamma = scorer.checked.study.discount
        self.discount = (gamma ** np.arange(self.step.max() + 1.0))[self.step]
        super().__init__(scorer, decisions, None if gamma == 1 else self.discount)
        self.opens, self.by_step = (self.step == 0) * 1.0, whole.steps
        _, self._along = whole.rows.matches(decisions.batch)

    def along(self, kind: str, policy: str, metric: str | None = None) -> Floats:
        return np.asarray(self._along[column(self.study, kind, policy, metric)])

    def weigh(self, policy: str) -> dict[str, Floats]:
        own = self.along("own", policy)
        return {"plain": self.along("before", policy) * own, "slot": own}

    def predict(self, metric: str) -> dict[str, Predictions]:
        return {policy: self._predict(policy, metric) for policy in self.study.policies}

    def rows(self, policy: str, metric: str) -> Rows:
        rows = super().rows(policy, metric)
        return Steps(**vars(rows), normalised=partial(self._normalised, policy, metric, rows))

    def segment(self, name: str) -> Ints:
        return np.asarray(self._along[f"segment{self.study.segment.index(name)}"])

    def _predict(self, policy: str, metric: str) -> Predictions:
        q = self.decisions.rewards[metric] - self.along("error", policy, metric)
        dist, count = self.dists[policy], len(self.checked.actions)
        factor, answer = self.counted(dist.scale), dist.answer
        cells = factor[answer.rows] * answer.values if answer.lists else factor @ answer.values
        mass = np.bincount(dist.actions.ravel(), cells.ravel(), count).astype(float)
        mass[dist.among] += 0 if answer.even is None else factor @ answer.even
        return Predictions(q, q, self.along("v", policy, metric) * self.opens, mass, 0 * mass)

    def _normalised(self, policy: str, metric: str, rows: Rows, corrected: bool) -> Floats:
        """A ratio for each step would take a column for each. So the ratios are linearised: the
        terms added here sum to 0 over the log, and give each episode its exact influence."""
        weights, sums = self.by_step.weights[policy], self.by_step.rewards[policy, metric]
        scale, gamma = weights.normaliser, self.study.discount
        level = (sums.correction if corrected else sums.weighted) * scale / weights.rows[0]
        onward = accumulate(
            (level * scale)[:0:-1], lambda ahead, own: gamma * (own + ahead), initial=0.0
        )
        afterwards = np.array(list(onward))[::-1]  # what an ended episode's weight still takes
        outcome = rows.residual if corrected else rows.reward
        terms = (outcome - level[self.step]) * scale[self.step]
        terms -= self._along["closes"].to_numpy() * afterwards[self.step]
        total = level @ gamma ** np.arange(len(level), dtype=float)
        return np.asarray(rows.weight * terms + self.opens * total)
