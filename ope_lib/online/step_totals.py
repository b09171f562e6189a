"""Sums of the scores by the learner's step, and the intervals that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.inference.intervals import Floors, analytic
from ope_lib.inference.score import ratio
from ope_lib.result_fields import Interval

BINS = 512  # of steps; they double in width as the runs grow
GROUPS = 128  # of units, in all lanes together


class StepTotals:
    def __init__(self, buckets: int, lanes: int, random: np.random.Generator) -> None:
        each = max(1, min(GROUPS, buckets) // lanes)
        self.lanes, self.width = lanes, 1
        self.group = random.permutation(buckets) % (each * lanes)
        self.lane = self.group % lanes  # of each bucket
        self.sums = np.zeros((3, each * lanes, BINS))  # of c, c × score and c × reward

    def add(self, buckets: Ints, steps: Ints, rate: float, scores: Floats, rewards: Floats) -> None:
        while steps.max() >= BINS * self.width:
            halved = self.sums[..., ::2] + self.sums[..., 1::2]
            self.sums, self.width = np.dstack([halved, 0 * halved]), 2 * self.width
        for sums, values in zip(self.sums, (np.ones(len(steps)), scores, rewards), strict=True):
            np.add.at(sums, (self.group[buckets], steps // self.width), rate * values)

    def common(self, taken: Sequence[int], restart: int | None) -> Stretch:
        """The steps that every lane has taken. Each counts once, however many runs reached it."""
        last, counts = restart or max(taken) + 1, np.array(taken)[:, None]
        edges = np.minimum(np.arange(BINS + 1) * self.width, restart or np.inf).astype(np.int64)
        sizes = np.diff(edges)
        visits = counts // last * sizes + np.clip(counts % last - edges[:-1], 0, sizes)
        done = np.count_nonzero((visits >= sizes).all(0) & (sizes > 0))
        sums = self.sums.reshape(3, -1, self.lanes, BINS)[..., :done]
        return Stretch(sums * sizes[:done] / visits[:, :done], edges[: done + 1])


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive steps."""

    sums: Floats  # 3 × groups × lanes × bins
    edges: Ints
    share: float = 1  # of the replay

    def parts(self, most: int) -> list[Stretch]:
        cuts = np.unique(np.linspace(0, len(self.edges) - 1, most + 1).round().astype(int))
        return [
            Stretch(self.sums[..., a:b], self.edges[a : b + 1], (b - a) / cuts[-1])
            for a, b in pairwise(cuts)
        ]

    def mean(
        self,
        learner: int,
        production: int,
        level: float,
        noise: Floors,
        bias: float = 0,
        luck: Any = 0,
    ) -> Interval:
        """Of so many times the learner's reward, plus so many times production's.

        The spread between lanes holds the luck of the learner's own run. Few lanes can agree by
        chance, so it has floors: the variance of the rows within them, the `noise` that the rewards
        should bring to the whole log, and the `luck` that no run happened to have.
        """
        count, scores, rewards = self.sums.sum(3)
        total = learner * scores + production * rewards
        within = np.square(total - count * total.sum(0) / count.sum(0)).sum() / count.sum() ** 2
        below, above = np.maximum(np.divide(noise, self.share).clip(within), luck)
        axis = int(count.shape[1] == 1)  # a single lane has only its groups
        score = ratio(total.sum(axis), count.sum(axis))
        reach = np.hypot(
            np.subtract(analytic(score, level, (below, above)).ends, score.value), bias
        )
        return Interval(point=score.value, low=score.value - reach[0], high=score.value + reach[1])
