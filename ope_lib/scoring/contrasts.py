"""A policy's value on a metric, and the difference between two, with intervals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import sub

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.estimators.estimator import Estimator
from ope_lib.inference import intervals
from ope_lib.inference.betting import bounded_value
from ope_lib.inference.score import Score
from ope_lib.inference.shocks import Shocks
from ope_lib.lazy import lazy
from ope_lib.result_fields import Interval
from ope_lib.scoring.batch import PERIODS
from ope_lib.scoring.noise import ArmNoise, Noise, expected_noise
from ope_lib.scoring.statistics import Counts, Estimates, Overlap, Production
from ope_lib.scoring.totals import Case

ROUNDING_ERROR = 1e-13  # of the largest reward


@dataclass(frozen=True, eq=False)
class Arm:
    """A candidate as one estimator sees it or, on the same terms, production."""

    case: Case
    estimator: Estimator
    production: bool = False

    @classmethod
    def of(cls, case: Case) -> Arm:
        return cls(case, case.deciding)

    @property
    def parts(self) -> list[Arm]:
        """The row metrics that it is made of."""
        return [self]

    @property
    def sliced(self) -> bool:
        """Whether it is known for segments and periods too."""
        return True

    @property
    def largest(self) -> float:
        return self.case.scorer.checked.profile.rewards[self.case.metric].largest

    @lazy
    def baseline(self) -> Arm:
        if self.case.study.baseline is None:
            return replace(self, production=True)
        return self.rival(self.case.study.baseline)

    def rival(self, policy: str) -> Arm:
        """By the same estimator where it has that, unless this is the one that decides."""
        other = self.case.of(policy)
        same = (
            self.estimator != self.case.deciding and self.estimator.name in other[Estimates].scores
        )
        return replace(self, case=other, estimator=self.estimator if same else other.deciding)

    def score(self, cut: str | None = None, wary: bool = False) -> Score:
        """`wary` takes a tuned estimator with its weights unshrunk, or half its bandwidth."""
        found, name, logged = self.case[Estimates], self.estimator.name, self.case[Production]
        if self.production and name in found.production:
            return found.production[name][cut]
        if self.production:
            return logged.value if cut is None else logged.slices[cut]
        variants = found.scores[name] if cut is None else found.slices[cut]
        place = list(variants).index(found.tuned[name])
        return list(variants.values())[max(place - wary * self.estimator.warier, 0)]

    @property
    def weight(self) -> Floats:
        return self.case[Counts].by_bucket if self.production else self.case[Overlap].by_bucket

    @property
    def weighted_reward(self) -> Floats:
        case = self.case
        return case[Production].by_bucket if self.production else case[Estimates].weighted_reward

    @property
    def at_stake(self) -> float:
        """The most that a unit of excess weight can move the estimate."""
        value = float(abs(self.score().value))
        error = np.sqrt(self.case[Noise].squared_error / self.case[Counts].action_rows.sum())
        return min(value, float(error)) if self.estimator.uses_model else value

    def value(self, level: float) -> Interval:
        return self._bound(level) if self._bounded else self._interval(None, level)

    def less(self, other: Arm, level: float) -> Interval:
        if self._bounded:
            ours, theirs = (arm._bound(intervals.simultaneous(level, 2)) for arm in (self, other))
            low, high = np.subtract(ours.ends, theirs.ends[::-1])
            found = Interval(point=(self.score() - other.score()).value, low=low, high=high)
        else:
            found = self._interval(other, level)
        if found.point is not None and (varied := self.shocks(other)):
            own, tested = (
                intervals.standard_error(ours.score() - theirs.score()) ** 2
                for ours, theirs in ((self, other), (self._deciding, other._deciding))
            )
            found = intervals.widened(found, varied[0].around(found.point, level, own - tested))
        if other.production and self._is_production:  # whatever a model's errors add up to
            found = intervals.widened(found, Interval(low=0, high=0))
        noise = ROUNDING_ERROR * self.largest
        return found.model_copy(
            update={n: 0.0 for n, x in vars(found).items() if x and abs(x) <= noise}
        )

    @property
    def _is_production(self) -> bool:
        span = self.case[Overlap].span
        return abs(span.low - 1) + abs(span.high - 1) < 1e-6

    def shocks(self, other: Arm) -> tuple[Shocks, str] | None:
        """How the lift varies between periods, and what those are, if it does beyond chance."""
        if (periods := self.case.scorer.periods) is None:
            return None
        rows, found = self.case[Counts].slice_rows[PERIODS], []
        for name, firsts in periods.groupings.items():
            (lifts, influence), sizes = self._period_lifts(other, firsts), _merged(firsts, rows)
            known = np.isfinite(lifts) & np.isfinite(influence).all(1) & (sizes > 0)
            lifts, influence, sizes = lifts[known], influence[known], sizes[known]
            overall = np.square(sizes @ influence / max(sizes.sum(), 1)).sum()
            if shocks := Shocks.of(lifts, sizes, np.square(influence).sum(1), overall):
                found.append((shocks, name))
        return max(found, key=lambda each: each[0].around(0, 0.95).ends[1], default=None)

    def _period_lifts(self, other: Arm, firsts: Ints) -> tuple[Floats, Floats]:
        """Of each run of periods, with its influences."""
        lift = self._deciding.score(PERIODS) - other._deciding.score(PERIODS)
        merged = lift.map(partial(_merged, firsts))
        return np.asarray(merged.value), merged.influence()

    @property
    def _deciding(self) -> Arm:
        return replace(self, estimator=self.case.deciding)

    def least_variance(self, other: Arm | None = None) -> intervals.Floors:
        return self._expected(other)[0]

    def _expected(self, other: Arm | None) -> tuple[intervals.Floors, float]:
        """What the rewards should bring to its value, or to its lead over the other."""
        arms = [self] if other is None else [self, other]
        known = [arm._noise for arm in arms if arm._noise]
        return expected_noise(known) if len(known) == len(arms) else ((0, 0), 0)

    @lazy
    def _noise(self) -> ArmNoise | None:
        return ArmNoise.of(self.case, self.production) if self._keeps_weights else None

    @lazy
    def _scores(self) -> tuple[Score, Score]:
        return self.score(), self.score(wary=True)

    @lazy
    def influence(self) -> Floats:
        return self._scores[0].influence()

    def _interval(self, other: Arm | None, level: float) -> Interval:
        """A tuned parameter is the luckiest, and biased, so a warier one's interval is added."""
        study, arms = self.case.study, [self] if other is None else [self, other]

        def around(wary: bool) -> Interval:
            scores = [arm._scores[wary] for arm in arms]
            if study.interval == "bootstrap":
                return intervals.bootstrap(reduce(sub, scores), level, study.seed)
            point = reduce(sub, (float(score.value) for score in scores))
            moves = (s.influence() for s in scores) if wary else (arm.influence for arm in arms)
            return intervals.around(point, reduce(sub, moves), level, *self._expected(other))

        tuned = any(arm._scores[0].value != arm._scores[1].value for arm in arms)
        return intervals.widened(around(False), around(True)) if tuned else around(False)

    @property
    def _bounded(self) -> bool:
        return self.case.study.interval == "bound" and self.estimator.name == "ips"

    def _bound(self, level: float) -> Interval:
        assert self.case.study.reward_range is not None
        totals = self.weighted_reward, self.weight, self.case[Counts].by_bucket
        return bounded_value(*totals, self.case.study.reward_range, level)

    @property
    def _keeps_weights(self) -> bool:
        """Whether the estimator gives each reward the weight that the noise was summed with."""
        used = self.estimator
        if self.production:
            return not used.users_own
        return used.weighting == self.case.deciding.audited and not (used.grid or used.reweighs)


def _merged(firsts: Ints, by_period: Floats) -> Floats:
    return np.add.reduceat(by_period, firsts)
