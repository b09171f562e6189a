"""A metric that is a formula over sums, means and tails. Production gets the same formula."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.inference import intervals
from ope_lib.inference.buckets import COARSE_BUCKETS, folded
from ope_lib.inference.score import Score
from ope_lib.log.row_metrics import ARITHMETIC
from ope_lib.result_fields import Interval
from ope_lib.scoring.batch import PERIODS
from ope_lib.scoring.contrasts import Arm
from ope_lib.scoring.statistics import Counts, Production
from ope_lib.scoring.tails import Distribution, Tails
from ope_lib.scoring.totals import Case
from ope_lib.study.expressions import TAILS, Expression

RESAMPLES = 1_000


@dataclass(frozen=True, eq=False)
class Compound(Arm):
    """Its `case` is that of the first row metric which it reads."""

    expression: Expression = field(kw_only=True)

    @property
    def parts(self) -> list[Arm]:
        return [Arm.of(self._part(each).case) for each in self.expression.aggregates if each.parts]

    @property
    def tails(self) -> list[Expression]:
        return [each for each in self.expression.aggregates if each.kind in TAILS]

    @property
    def sliced(self) -> bool:
        """Users are counted only in the whole log."""
        return not any(each.kind in (*TAILS, "users") for each in self.expression.aggregates)

    @property
    def denominators(self) -> list[Compound]:
        divisors = (each.parts[1] for each in self.expression.walk() if each.kind == "/")
        return [replace(self, expression=each) for each in divisors if each.aggregates]

    @property
    def largest(self) -> float:
        return self.at_stake

    @property
    def at_stake(self) -> float:
        return float(np.nan_to_num(abs(self.score().value)))

    def score(self, cut: str | None = None, wary: bool = False) -> Score:
        scores = {each: self._aggregate(each, cut, wary) for each in self.expression.aggregates}
        if self.tails:  # which are kept by coarse bucket, so the others must be too
            scores = {each: score.map(self._coarse) for each, score in scores.items()}
        return self._formula(scores)

    def _period_lifts(self, other: Arm, firsts: Ints) -> tuple[Floats, Floats]:
        """A tail is kept by period or by bucket, not by both, so periods share out its variance."""
        if not (self.tails and isinstance(other, Compound)):
            return super()._period_lifts(other, firsts)
        lift, rows = self.score() - other.score(), self.case[Counts].slice_rows[PERIODS]
        shares = np.add.reduceat(rows, firsts) / rows.sum()
        moved = np.add.reduceat((self._by_period() - other._by_period()).influence(), firsts)
        with np.errstate(all="ignore"):
            error = intervals.standard_error(lift) / np.sqrt(shares)
            return lift.value + moved / shares, np.diag(np.nan_to_num(error, posinf=0))

    def _by_period(self) -> Score:
        """With periods in the place of buckets."""
        scores = {
            each: self._aggregate(each, PERIODS, False) for each in self.expression.aggregates
        }
        return self._formula(
            {e: s if e in self.tails else s.map(lambda c: c.sum(1)) for e, s in scores.items()}
        )

    def _formula(self, scores: dict[Expression, Score]) -> Score:
        ends = np.cumsum([0, *(len(score.columns) for score in scores.values())])

        def formula(*totals: Any) -> Any:
            own = zip(scores.items(), ends, ends[1:], strict=False)
            values = {each: score.formula(*totals[start:end]) for (each, score), start, end in own}
            return self.expression.evaluate(values.get, ARITHMETIC)

        return Score(tuple(column for s in scores.values() for column in s.columns), formula)

    def _aggregate(self, each: Expression, cut: str | None, wary: bool) -> Score:
        logged = self.case[Production]
        count = Score((logged.value if cut is None else logged.slices[cut]).columns[-1:], _same)
        if each.kind in TAILS:
            distribution, share = self._distribution(each, cut), float(each.parts[1].value)
            (value,) = distribution.value(each.kind, share, np.ones((1, len(distribution.weight))))
            return Score((distribution.influence(each.kind, share),), lambda moved: value + moved)
        if each.kind == "users" and (users := self.case.scorer.checked.buckets.users) is not None:
            share = users.sum() / self.case[Counts].decisions  # enough to compare periods by
            return Score((users,), _same) if cut is None else count * share
        if each.kind == "count":
            return count
        mean = self._part(each).score(cut, wary)
        return mean if each.kind == "mean" else mean * count

    def _interval(self, other: Arm | None, level: float) -> Interval:
        """A quantile of whole numbers moves in steps, which only resampling shows."""
        found = super()._interval(other, level)
        if not self.tails:
            return found
        values = self._resampled() - (other._resampled() if isinstance(other, Compound) else 0)
        if not len(values := values[np.isfinite(values)]):
            return found
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
        return intervals.widened(found, Interval(low=low, high=high))

    def _resampled(self) -> Floats:
        groups = min(self.case.scorer.checked.buckets.count, COARSE_BUCKETS)
        draws = intervals.resamples(groups, self.case.study.seed)[:RESAMPLES]

        def leaf(each: Expression) -> Floats | None:
            if each.kind in TAILS:
                return self._distribution(each).value(each.kind, float(each.parts[1].value), draws)
            if each not in self.expression.aggregates:
                return None
            score = self._aggregate(each, None, False)
            return np.asarray(score.formula(*(draws @ folded(c, groups) for c in score.columns)))

        with np.errstate(all="ignore"):
            return np.asarray(self.expression.evaluate(leaf, ARITHMETIC))

    def _part(self, each: Expression) -> Arm:
        case = replace(self.case, metric=self.case.study.row_metric(each.parts[0]))
        return Arm(case, self.estimator, self.production)

    def _distribution(self, each: Expression, cut: str | None = None) -> Distribution:
        tails = self._part(each).case[Tails]
        return (tails.production if self.production else tails.candidate)[cut]

    def _coarse(self, column: Floats) -> Floats:
        sums = folded(column, COARSE_BUCKETS)
        return np.pad(sums, (0, self.case.scorer.checked.buckets.count - len(sums)))

    @property
    def _keeps_weights(self) -> bool:
        return False


def arm_of(case: Case) -> Arm:
    """A candidate on the metric that the study reports under the case's name."""
    study, reported = case.study, case.scorer.estimators.reported
    if not (aggregates := (expression := study.expressions[case.metric]).aggregates):
        return Arm.of(case)
    first = replace(case, metric=study.row_metric(next(a for a in aggregates if a.parts).parts[0]))
    weighted = all(a.kind in TAILS for a in aggregates) and case.deciding.audited == "plain"
    estimator = reported.get("snips", case.deciding) if weighted else case.deciding
    return Compound(first, estimator, expression=expression)


def _same(total: Any) -> Any:
    return total
