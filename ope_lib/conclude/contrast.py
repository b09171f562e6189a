"""Values of the policies on one metric, and differences between them, with intervals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.estimators.estimator import select
from ope_lib.inference import intervals
from ope_lib.inference.betting import bounded_value
from ope_lib.inference.score import Score
from ope_lib.result import Interval
from ope_lib.scoring.scene import Stage
from ope_lib.scoring.tally import Tally

LOGGER = None  # stands where a candidate's name would
HALF_THE_BANDWIDTH = 2  # steps along its grid


class Contrasts:
    def __init__(self, stage: Stage, tally: Tally, metric: str) -> None:
        self.stage, self.tally, self.metric = stage, tally, metric
        self.plan, self.study, self.totals = stage.plan, stage.plan.study, tally.metrics[metric]
        self.tuned = {
            (name, estimator): select(variants)
            for name, outcome in self.totals.outcomes.items()
            for estimator, variants in outcome.scores.items()
        }

    def score(self, policy: str | None, estimator: str | None = None, wary: bool = False) -> Score:
        """`wary` takes a tuned estimator with its weights unshrunk, or half its bandwidth."""
        if policy is None:
            return self.totals.logged
        estimator = estimator or self.plan.deciding(policy).name
        variants = self.totals.outcomes[policy].scores[estimator]
        place = list(variants).index(self.tuned[policy, estimator])
        if wary:
            place = max(place - HALF_THE_BANDWIDTH, 0) if self.study.continuous else 0
        return list(variants.values())[place]

    def sliced(self, policy: str | None, cut: str) -> Score:
        if policy is None:
            return self.totals.logged_slices[cut]
        parameter = self.tuned[policy, self.plan.deciding(policy).name]
        return self.totals.outcomes[policy].slices[cut][parameter]

    def value(self, policy: str | None, level: float, estimator: str | None = None) -> Interval:
        if self._bounded(estimator):
            return self._bound(policy, level)
        signs = {policy: 1} if self._keeps_weights(policy, estimator) else {}
        found = self._allowing_for_tuning(partial(self.score, policy, estimator), level, signs)
        return self._within_range(found)

    def difference(
        self, policy: str, other: str | None, level: float, estimator: str | None = None
    ) -> Interval:
        alike = self.counterpart(policy, other, estimator)

        def score(wary: bool) -> Score:
            return self.score(policy, estimator, wary) - self.score(other, alike, wary)

        if self._bounded(estimator):
            ours, theirs = (
                self._bound(name, intervals.simultaneous(level, 2)) for name in (policy, other)
            )
            low, high = np.subtract(_ends(ours), _ends(theirs)[::-1])
            return Interval(point=score(False).value, low=low, high=high)
        return self._allowing_for_tuning(score, level, self._signs(policy, other, estimator))

    def counterpart(self, policy: str, other: str | None, estimator: str | None) -> str | None:
        """The estimator of `other` to set against this one; None for the one that decides."""
        if other is None or estimator == self.plan.deciding(policy).name:
            return None
        return estimator if estimator in self.totals.outcomes[other].scores else None

    def least_variance(self, policy: str, other: str | None) -> tuple[float, float]:
        """Of the difference between two policies: below its estimate, and above."""
        signs = self._signs(policy, other, None)
        return self._noise(signs) if signs else (0, 0)

    def weight(self, policy: str | None) -> Floats:
        return self.tally.count if policy is None else self.tally.overlap[policy].weight

    def weighted_reward(self, policy: str | None) -> Floats:
        return (
            self.totals.reward if policy is None else self.totals.outcomes[policy].weighted_reward
        )

    def at_stake(self, policy: str) -> float:
        """The most that a unit of excess weight can move the estimate."""
        value = float(abs(self.score(policy).value))
        error = float(np.sqrt(self.totals.errors[0] / self.stage.survey.used))
        return min(value, error) if self.plan.deciding(policy).uses_model else value

    def relative(self, policy: str, lift: Interval, level: float) -> Interval:
        """The lift as a share of the baseline's size."""
        base = self.score(self.study.baseline)
        return intervals.fieller(self.score(policy) - base, base * np.sign(base.value), lift, level)

    def _signs(
        self, policy: str, other: str | None, estimator: str | None
    ) -> dict[str | None, int]:
        alike = self.counterpart(policy, other, estimator)
        both = self._keeps_weights(policy, estimator) and self._keeps_weights(other, alike)
        return {policy: 1, other: -1} if both else {}

    def _allowing_for_tuning(
        self, score: Callable[[bool], Score], level: float, signs: dict[str | None, int]
    ) -> Interval:
        """The tuned parameter is the luckiest, and biased, so a warier one's interval is added."""
        tuned, wary = score(False), score(True)
        found = self._interval(tuned, level, signs)
        if wary.value == tuned.value:
            return found
        return intervals.widened(found, self._interval(wary, level, signs))

    def _interval(self, score: Score, level: float, signs: dict[str | None, int]) -> Interval:
        if self.study.interval == "bootstrap":
            return intervals.bootstrap(score, level, self.study.seed)
        return intervals.analytic(score, level, self._noise(signs) if signs else (0, 0))

    def _within_range(self, value: Interval) -> Interval:
        """No mean of a reward that is never negative is below 0, nor one of clicks above 1."""
        span = self.stage.survey.rewards[self.metric]
        seen = (0 if span.low >= 0 else -np.inf, 1 if (span.low, span.high) == (0, 1) else np.inf)
        least, most = self.study.reward_range or seen
        if self.study.slate:
            least, most = (0 if least >= 0 else -np.inf), np.inf
        if value.low is None or value.high is None or not least <= (value.point or 0) <= most:
            return value
        return Interval(point=value.point, low=max(value.low, least), high=min(value.high, most))

    def _bounded(self, estimator: str | None) -> bool:
        return self.study.interval == "bound" and estimator in (None, "ips")

    def _bound(self, policy: str | None, level: float) -> Interval:
        assert self.study.reward_range is not None
        totals = self.weighted_reward(policy), self.weight(policy), self.tally.count
        return bounded_value(*totals, self.study.reward_range, level)

    def _keeps_weights(self, policy: str | None, estimator: str | None) -> bool:
        """Whether the estimator gives each reward the weight that the noise was tallied with."""
        if policy is None:
            return True
        deciding = self.plan.deciding(policy)
        used = self.plan.estimators[estimator] if estimator else deciding
        return used.weighting == deciding.audited and not (used.grid or used.reweighs)

    def _noise(self, signs: dict[str | None, int]) -> tuple[float, float]:
        """The variance that the rewards' noise should bring, given the weights that occurred.

        The sample's own variance is too small when the heavy rows happen to have had no event.
        Rare events that failed to occur hide a higher value, not a lower, so each side has its own.
        """
        totals, names = self.totals, [LOGGER, *self.plan.policies]
        contrast = np.array([signs.get(name, 0) for name in names], float)
        squared_error, _, _, shape = totals.errors
        whole, each = contrast @ totals.expected_noise @ contrast, totals.expected_noise.diagonal()
        rises, falls = totals.upward_noise, each - totals.upward_noise
        sides = [np.where(side * contrast > 0, rises, falls) @ np.abs(contrast) for side in (-1, 1)]
        noise = squared_error / shape * np.minimum(whole, 2 * np.array(sides))
        if self.study.unit and (apart := contrast @ totals.observed_noise @ contrast) > 0:
            by_unit = sum(
                sign * (totals.residual if name is None else totals.outcomes[name].correction)
                for name, sign in signs.items()
            )
            noise *= (
                np.square(
                    by_unit - self.tally.count * np.sum(by_unit) / self.tally.count.sum()
                ).sum()
                / apart
            )
        below, above = noise / self.tally.opens**2
        return below, above


def _ends(interval: Interval) -> np.ndarray:
    return np.array([interval.low, interval.high], float)
