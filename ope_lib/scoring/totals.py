"""Sufficient statistics: what is kept of scored rows. They merge, and do not grow with the log."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, Self, TypeVar, cast

import numpy as np

from ope_lib.estimators.estimator import Estimator
from ope_lib.log.merge import merge_all
from ope_lib.log.table import Job, jobs
from ope_lib.models.crossfit.training import Training
from ope_lib.parallel import run
from ope_lib.scoring.batch import ScoredBatch, Scorer, Scores
from ope_lib.study import Study

Scope = Literal["log", "policy", "metric", "policy and metric"]


@dataclass(frozen=True)
class Statistic:
    """A dataclass of sums. `per` says what it differs by, so that it is kept no more often."""

    per: ClassVar[Scope] = "log"
    needs: ClassVar[Sequence[type[Statistic]]] = ()  # others that it alone reads

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        """Of one batch. None where it does not apply."""
        return None

    @classmethod
    def of_sample(cls, training: Training, scorer: Scorer) -> Self | None:
        """For what needs many rows at once, in place of `of`."""
        return None

    @classmethod
    def of_log(cls, scorer: Scorer, log: Job) -> Self | None:
        """For what needs a pass of its own, likewise."""
        return None

    @classmethod
    def key(cls, policy: str, metric: str, gaps: Container[str]) -> Key:
        """A metric with `gaps` has rows of its own, and so every statistic of its own."""
        by_metric = "metric" in cls.per or metric in gaps
        return cls, policy if "policy" in cls.per else None, metric if by_metric else None


Key = tuple[type[Statistic], str | None, str | None]
Totals = dict[Key, Statistic | None]
S = TypeVar("S", bound=Statistic)


def total_shard(scorer: Scorer, statistics: Sequence[type[Statistic]], shard: Job) -> Totals:
    work = partial(_total_job, scorer, statistics)
    return merge_all(run("Scoring", work, jobs(shard), scorer.checked.study)) or {}


def _total_job(scorer: Scorer, statistics: Sequence[type[Statistic]], job: Job) -> Totals:
    return merge_all(map(partial(_total_batch, statistics), scorer.batches(job)))


def _total_batch(statistics: Sequence[type[Statistic]], batch: ScoredBatch) -> Totals:
    totals: Totals = {}
    for metric, rows in with_rewards(batch):
        for policy in sorted(batch.study.policies):  # so the order of candidates plays no part
            scores = Scores(rows, policy, metric)
            for kind in statistics:
                if (key := kind.key(policy, metric, batch.checked.profile.gaps)) not in totals:
                    totals[key] = kind.of(scores)
    return totals


def with_rewards(batch: ScoredBatch) -> Iterator[tuple[str, ScoredBatch]]:
    """Each metric, with the part of the batch that has it."""
    for metric, reward in batch.decisions.rewards.items():
        if metric not in batch.checked.profile.gaps:
            yield metric, batch
            batch.finish(metric)
        elif len(rows := batch.decisions.where(~np.isnan(reward))):
            yield metric, (part := batch.scorer.score(batch.scorer, rows))
            part.forget()
    batch.forget()


@dataclass(frozen=True, eq=False)
class Case:
    """One candidate on one metric, over the whole log. `case[Overlap]` is that statistic."""

    scorer: Scorer
    totals: Totals
    policy: str
    metric: str

    def get(self, kind: type[S]) -> S | None:
        """One that was not summed over batches serves all candidates and metrics."""
        return cast(
            S | None, self.totals.get(self.key(kind)) or self.totals.get((kind, None, None))
        )

    def __getitem__(self, kind: type[S]) -> S:
        return cast(S, self.get(kind))

    def key(self, kind: type[Statistic]) -> Key:
        return kind.key(self.policy, self.metric, self.scorer.checked.profile.gaps)

    def of(self, policy: str) -> Case:
        return replace(self, policy=policy)

    @property
    def study(self) -> Study:
        return self.scorer.checked.study

    @property
    def deciding(self) -> Estimator:
        return self.scorer.estimators.deciding[self.policy]

    @property
    def approximate(self) -> bool:
        """Whether its weights come from a model or a kernel, and so are never quite right."""
        estimated = self.scorer.checked.schema.estimates_propensity
        return estimated or self.deciding.audited in self.scorer.approximate
