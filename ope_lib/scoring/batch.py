"""A scored batch: each candidate's weights, and its predicted rewards on each metric."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import DataError, listing
from ope_lib.estimators.estimator import Estimators
from ope_lib.estimators.rows import Rows
from ope_lib.gate.gate import Checked
from ope_lib.inference.buckets import COARSE_BUCKETS
from ope_lib.inference.score import Score, SumBy, ones, ratio
from ope_lib.lazy import lazy
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.table import Job
from ope_lib.models.crossfit.nuisances import CrossFitted, Nuisances
from ope_lib.models.crossfit.slices import Periods, periods_of
from ope_lib.models.crossfit.training import Design
from ope_lib.policies.action_dist import ActionDist, Lookup
from ope_lib.policies.source import decisions_for
from ope_lib.scoring.predictions import Predict, Predictions, Refined, predict_under

T = TypeVar("T")

PERIODS = ""  # the key of the cut by time, beside the segments' columns


@dataclass(frozen=True, eq=False)
class Scorer:
    """All that a worker needs to score any part of the log."""

    checked: Checked
    estimators: Estimators
    design: Design
    folds: Sequence[Nuisances]
    score: Callable[[Scorer, Decisions], ScoredBatch]  # the setting's kind of batch
    columns: Sequence[str] = ()  # that it reads beside the context
    approximate: Sequence[str] = ()  # the weightings that a model or a kernel makes

    def batches(self, job: Job) -> Iterator[ScoredBatch]:
        return (self.score(self, rows) for rows in self.decisions(job, self.checked.schema))

    def decisions(self, job: Job, schema: Schema) -> Iterator[Decisions]:
        inputs, design = self.checked.inputs, self.design
        columns = [*design.context.plain_columns, *design.segments, *self.columns]
        sources, width = [*inputs.gated, *inputs.pair_features], design.context.width
        return decisions_for(schema, job, sources, columns, width)

    @lazy
    def support(self) -> Bools:
        """The actions to which some candidate gives mass."""
        checked = self.checked
        names = set().union(*checked.profile.support.values())
        if any(source.explores for source in checked.inputs.policies.values()):
            names.update(checked.schema.open_actions)
        return np.array([name in names for name in checked.actions.tolist()])

    @lazy
    def periods(self) -> Periods | None:
        study = self.checked.study
        return periods_of(self.checked.profile.usual_time, study.timezone) if study.time else None


class ScoredBatch:
    """Each quantity is computed once, when it is first wanted. A setting overrides what differs."""

    opens: Floats | None = None  # marks one row of each decision, where that has several
    most_propensity = 1 + 1e-6

    def __init__(
        self, scorer: Scorer, decisions: Decisions, discount: Floats | None = None
    ) -> None:
        """A `discount` counts as a row weight."""
        self.scorer, self.decisions = scorer, decisions
        self.row_weight = decisions.row_weight if discount is None else discount
        self.checked, self.study = scorer.checked, scorer.checked.study
        self.logged = decisions.action.codes_in(self.checked.actions)
        self.bucket = self.checked.buckets.of(decisions.unit_keys)
        self.context = scorer.design.context.values(decisions.batch)
        self.coarse = min(self.checked.buckets.count, COARSE_BUCKETS)
        self.by_bucket = SumBy(self.bucket, (self.checked.buckets.count,), self.row_weight)
        self.by_action = SumBy(self.logged, (len(self.checked.actions),), self.row_weight)
        self._done: dict[tuple[Any, ...], Any] = {}

    def __len__(self) -> int:
        return len(self.logged)

    def weigh(self, policy: str) -> dict[str, Floats]:
        """The candidate's importance weights, of each kind that an estimator uses."""
        return {"plain": self.dists[policy].logged / self.propensity}

    def agreement(self, policy: str) -> Floats:
        """How far the candidate would have done as the log did."""
        return self.dists[policy].logged

    def draws(self) -> tuple[Ints | Floats, Floats]:
        """What was drawn in each row, and the probability of just that."""
        return self.logged, self.propensity

    def predict(self, metric: str) -> dict[str, Predictions]:
        key, found = ("reward", metric), dict[str, Predictions]()
        shared = metric in self.checked.inputs.predictions or key in self.nuisances
        served = {key: self.dists} if shared else {(*key, n): {n: d} for n, d in self.dists.items()}
        inputs, support = self.checked.inputs, self.scorer.support
        context = None if metric in inputs.predictions or inputs.pair_features else self.context
        for model, dists in served.items():
            found |= predict_under(
                self.predictors(*model), dists, self.logged, support, self.row_weight, context
            )
        for name, each in found.items():
            if np.isnan(each.q_logged.sum() + each.q_target.sum()):
                lacking = np.isnan(each.gain)
                lacking[self.logged[np.isnan(each.q_logged)]] = True
                raise DataError(
                    f"The predictions lack {listing(self.checked.actions[lacking], 5)}, which the "
                    f"log or candidate {name!r} uses. Give a prediction for every action, spelled "
                    "as in the log."
                )
        return found

    def rows(self, policy: str, metric: str) -> Rows:
        weights, q = self.once(self.weigh, policy), self.once(self.predict, metric)[policy]
        reward = self.decisions.rewards[metric]
        return Rows(reward, weights["plain"], q.q_logged, q.q_target, weights)

    def once(self, compute: Callable[..., T], *arguments: Any) -> T:
        if (key := (compute, *arguments)) not in self._done:
            self._done[key] = compute(*arguments)
        found: T = self._done[key]
        return found

    def of_metric(self, metric: str) -> dict[Any, Any]:
        """A place for what is worked out for one metric."""
        kept: dict[Any, Any] = self._done.setdefault((self.of_metric, metric), {})
        return kept

    def finish(self, metric: str) -> None:
        """So that memory does not grow with the metrics."""
        for compute in (self.predict, self.of_metric):
            self._done.pop((compute, metric), None)

    def forget(self) -> None:
        """What `once` keeps refers back to the batch, and would wait for the garbage collector."""
        self._done.clear()

    @lazy
    def nuisances(self) -> CrossFitted:
        return CrossFitted(self.scorer.folds, self.scorer.design.splitter.fold_of(self.decisions))

    @lazy
    def dists(self) -> dict[str, ActionDist]:
        actions, inexact = self.checked.actions, self.checked.profile.inexact
        return {
            name: ActionDist.of(source, self.decisions, actions, name not in inexact)
            for name, source in self.checked.inputs.policies.items()
        }

    @lazy
    def propensity(self) -> Floats:
        if not self.checked.schema.estimates_propensity:
            return self.decisions.propensity
        actions, among = self.checked.actions, self.decisions.eligible
        among = among and replace(among, codes=among.codes_in(actions), names=actions)
        return self.nuisances.probability(
            "propensity", self.context, self.logged, len(actions), among
        )

    def predictors(
        self, kind: str, metric: str, *owner: str
    ) -> Iterator[tuple[Ints | None, Predict]]:
        inputs, actions = self.checked.inputs, self.checked.actions
        if metric in inputs.predictions:
            yield None, Lookup(self.decisions.ask(inputs.predictions[metric]), actions).at
            return
        pairs = [Lookup(self.decisions.ask(source), actions) for source in inputs.pair_features]

        def ask(method: Callable[..., T], rows: Ints | slice, actions: Ints) -> T:
            pair = np.stack([lookup.at(rows, actions) for lookup in pairs], -1) if pairs else None
            return method(self.context[rows], actions, pair)

        for rows, model in self.nuisances.serving(kind, metric, *owner):
            if own := self.nuisances.refinements(metric)[self.nuisances.fold[rows[0]]]:
                yield rows, Refined(partial(ask, model.forecast), own)
            else:
                yield rows, partial(ask, model.predict)

    def audited(self, policy: str) -> Floats:
        """The weights behind the candidate's verdict."""
        return self.once(self.weigh, policy)[self.scorer.estimators.deciding[policy].audited]

    @lazy
    def cuts(self) -> dict[str, SumBy]:
        """Sums by segment or period, each split by coarse bucket."""
        periods = self.scorer.periods
        cuts = {
            column: self.split(self.segment(column), len(segments.labels))
            for column, segments in self.scorer.design.segments.items()
        }
        if periods:
            cuts[PERIODS] = self.split(periods.of(self.decisions.time), len(periods.labels))
        return cuts

    def segment(self, name: str) -> Ints:
        return self.scorer.design.segments[name].of(self.decisions.batch)

    def split(self, codes: Ints, count: int, groups: int | None = None) -> SumBy:
        groups = groups or self.coarse
        return SumBy(
            codes * groups + self.once(self.coarser, groups), (count, groups), self.row_weight
        )

    def coarser(self, groups: int) -> Ints:
        """Each row's bucket, where there are only so many."""
        return self.bucket % groups if groups & (groups - 1) else self.bucket & (groups - 1)

    def counted(self, column: Floats) -> Floats:
        """As often as each row stands for."""
        return column if self.row_weight is None else column * self.row_weight

    def per_decision(self, score: Score) -> Score:
        """Formulas give a value per row."""
        return score if self.opens is None else score * ratio(ones(len(self)), self.opens)


@dataclass(frozen=True, eq=False)
class Scores:
    """One candidate on one metric, in one batch."""

    batch: ScoredBatch
    policy: str
    metric: str

    @property
    def weight(self) -> Floats:
        return self.batch.audited(self.policy)

    @property
    def predictions(self) -> Predictions:
        return self.batch.once(self.batch.predict, self.metric)[self.policy]

    @lazy
    def rows(self) -> Rows:
        return self.batch.rows(self.policy, self.metric)

    @lazy
    def audited(self) -> Rows:
        return self.rows.weighted(self.weight)

    def for_model(self, compute: Callable[[Scores], T]) -> T:
        """Once for all candidates that share a reward model."""
        key, done = (compute, id(self.predictions.q_shared)), self.batch.of_metric(self.metric)
        found: T = done[key] if key in done else done.setdefault(key, compute(self))
        return found
