"""Quantiles, and means beyond them, from the weighted distribution of a reward on a grid."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.inference.score import SumBy, ones
from ope_lib.scoring.batch import PERIODS, Scores
from ope_lib.scoring.totals import Statistic

REACH = 2  # standard errors, over which a quantile's slope is taken


@dataclass(frozen=True)
class Distribution:
    """Bin k holds the rewards above edge k, up to the next. Sums are coarse buckets × bins."""

    edges: Floats = field(compare=False)
    weight: Floats
    moment: Floats  # Σ w r

    def value(self, kind: str, share: float, draws: Floats) -> Floats:
        """For each line of `draws`, which counts the buckets."""
        weight = draws @ self.weight
        quantile = self._quantile(weight, share)
        if kind == "quantile":
            return quantile
        beyond = self._beyond(weight, draws @ self.moment, quantile[:, None], share)
        return np.asarray(quantile + beyond / weight.sum(1))

    def influence(self, kind: str, share: float) -> Floats:
        """Of each bucket."""
        by_bucket, whole = self.weight.sum(1), self.weight.sum(0, keepdims=True)
        (quantile,) = self._quantile(whole, share)
        if kind == "quantile":
            above = self.weight @ self._above(quantile)
            moved = (above - by_bucket * above.sum() / whole.sum()) / whole.sum()
            step = max(REACH * float(np.linalg.norm(moved)), 1e-9)
            near = [self._quantile(whole, min(max(share + s, 0), 1))[0] for s in (-step, step)]
            return np.asarray(moved * (near[1] - near[0]) / (2 * step))
        beyond = self._beyond(self.weight, self.moment, quantile, share)
        return np.asarray((beyond - by_bucket * beyond.sum() / whole.sum()) / whole.sum())

    def _quantile(self, weight: Floats, share: float) -> Floats:
        total, line = weight.cumsum(1), np.arange(len(weight))
        wanted = (share * total[:, -1] * (1 - 1e-12)).clip(1e-300)
        place = (total >= wanted[:, None]).argmax(1)
        over = (total[line, place] - wanted) / weight[line, place]
        return np.asarray(self.edges[place + 1] - over * np.diff(self.edges)[place])

    def _above(self, quantile: Floats | float) -> Floats:
        """The share of each bin that lies above it."""
        width = np.diff(self.edges)
        return np.asarray((self.edges[1:] - quantile).clip(0, width) / width)

    def _beyond(
        self, weight: Floats, moment: Floats, quantile: Floats | float, share: float
    ) -> Floats:
        """Σ w (r − quantile) over the nearer tail, divided by that tail's share."""
        above, excess = self._above(quantile), moment - weight * quantile
        upper = np.where(above < 1, weight * above * (self.edges[1:] - quantile) / 2, excess).sum(1)
        return np.asarray(upper / (1 - share) if share >= 0.5 else (excess.sum(1) - upper) / share)


@dataclass(frozen=True)
class Tails(Statistic):
    per = "policy and metric"
    candidate: dict[str | None, Distribution]  # by bucket, and with periods in their place
    production: dict[str | None, Distribution]

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch, reward = scores.batch, scores.rows.reward
        if (edges := batch.scorer.design.grids.get(scores.metric)) is None:
            return None
        bins, count = edges.searchsorted(reward) - 1, len(edges) - 1
        cuts: dict[str | None, SumBy] = {None: batch.split(bins, count)}
        if periods := batch.scorer.periods:
            cells = bins * len(periods.labels) + periods.of(batch.decisions.time)
            cuts[PERIODS] = SumBy(cells, (count, len(periods.labels)), batch.row_weight)
        return cls(
            *(
                {cut: Distribution(edges, by(w).T, by(w * reward).T) for cut, by in cuts.items()}
                for w in (scores.weight, ones(len(reward)))
            )
        )
