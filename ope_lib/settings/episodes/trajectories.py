"""One pass over whole episodes, for all that a row's score needs from the rows around it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ope_lib.arrays import Bools, Floats
from ope_lib.errors import DataError
from ope_lib.inference.score import SumBy
from ope_lib.lazy import lazy
from ope_lib.log.groups import Columns, by_group, product_before
from ope_lib.log.join import Joined
from ope_lib.log.merge import merge
from ope_lib.log.table import Job, jobs
from ope_lib.parallel import run
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.study import Study

HEAVIEST = 1e30  # of a product of weights, whose fourth power must fit in a float


@dataclass(frozen=True)
class Weights:
    """Sums for each step, with ρ for the product of an episode's weights up to there."""

    rows: Floats
    arriving: Floats  # Σ ρ of the step before
    total: Floats  # Σ ρ
    squares: Floats
    ending: Floats  # Σ ρ of the episodes that end there

    @lazy
    def mean(self) -> Floats:
        """An episode that has ended keeps its last weight, as if it went on with no reward."""
        return np.asarray((self.total + np.append(0, self.ending.cumsum()[:-1])) / self.rows[0])

    @lazy
    def normaliser(self) -> Floats:
        return np.divide(1, self.mean, where=self.mean > 1 / HEAVIEST, out=np.zeros(len(self.rows)))


@dataclass(frozen=True)
class Rewards:
    """Sums for each step, undiscounted, with δ = r + γ V(next state) − Q."""

    size: Floats  # Σ |r|
    weighted: Floats  # Σ ρ r
    correction: Floats  # Σ ρ δ
    errors: Floats  # Σ u, Σ u δ², the same where δ > 0, and Σ u δ³; u is the step's weight, up to 1


@dataclass(frozen=True)
class ByStep:
    weights: dict[str, Weights] = field(default_factory=dict)
    rewards: dict[tuple[str, str], Rewards] = field(default_factory=dict)  # by candidate and metric


@dataclass(frozen=True, eq=False)
class Trajectories:
    rows: Joined  # with the columns that `_along` returns
    steps: ByStep


def column(study: Study, kind: str, policy: str, metric: str | None = None) -> str:
    """Numbered, since DuckDB takes names that differ only in case for one."""
    of_metric = "" if metric is None else study.row_metrics.index(metric)
    return f"{kind}{list(study.policies).index(policy)}_{of_metric}"


def follow(scorer: Scorer, log: Job, scratch: Path) -> Trajectories:
    """`scorer` takes each step for a single decision."""
    study, profile, sums = scorer.checked.study, scorer.checked.profile, ByStep()

    def compute(rows: Columns, opens: Bools) -> Columns:
        nonlocal sums
        found, more = _along(study, int(profile.rank.high) + 1, rows, opens)
        sums = merge(sums, more)
        return found

    width = 4 + len(study.segment) + len(study.policies) * (2 + 3 * len(study.row_metrics))
    steps = run("Weighing", lambda job: [*map(_step, scorer.batches(job))], jobs(log), study)
    rows = by_group(chain.from_iterable(steps), profile.used * width, compute, scratch)
    return Trajectories(rows, sums)


def _step(batch: ScoredBatch) -> Columns:
    rows, study = batch.decisions, batch.study
    found = {"row": rows.batch.rows, "key": rows.group_keys, "place": rows.group["rank"].to_numpy()}
    batch.context = np.column_stack([batch.context, found["place"]])  # as Q was fitted
    for place, segments in enumerate(batch.scorer.design.segments.values()):
        found[f"segment{place}"] = segments.of(rows.batch)
    for policy in study.policies:
        found[column(study, "own", policy)] = batch.weigh(policy)["plain"]
    for place, metric in enumerate(study.row_metrics):
        found[f"reward{place}"] = rows.rewards[metric]
        for policy, q in batch.predict(metric).items():
            known = not batch.checked.inputs.policies[policy].logged_only
            found[column(study, "q", policy, metric)] = q.q_logged * known
            found[column(study, "v", policy, metric)] = q.q_target * known
    return found


def _along(study: Study, steps: int, rows: Columns, opens: Bools) -> tuple[Columns, ByStep]:
    """A row gets its episode's first `segment`s, whether it `closes` that, the weight `before` it,
    its `own`, V, the `advantage` Q − V, and the `error` δ."""
    closes, sums = np.roll(opens, -1), ByStep()
    found = {"row": rows["row"], "closes": closes}
    for name in (f"segment{place}" for place in range(len(study.segment))):
        found[name] = rows[name][np.arange(len(opens)) - rows["place"]]

    def by_step(*columns: Floats) -> Floats:
        return np.array([SumBy(rows["place"], (steps,), None)(each) for each in columns])

    for policy in study.policies:
        named = partial(column, study, policy=policy)
        own = found[named("own")] = rows[named("own")]
        before = found[named("before")] = product_before(own, opens)
        if not before.max() < HEAVIEST:
            raise DataError(
                f"The weights of {policy!r} multiply to more than {HEAVIEST:g} in one episode, "
                "which right propensities never do. Give each row the probability of its own "
                "action, and not a product over the steps."
            )
        weight, played = before * own, np.minimum(own, 1)
        sums.weights[policy] = Weights(
            *by_step(np.ones(len(own)), before, weight, weight**2, weight * closes)
        )
        for place, metric in enumerate(study.row_metrics):
            reward, named = rows[f"reward{place}"], partial(named, metric=metric)
            q, v = rows[named("q")], rows[named("v")]
            error = reward + study.discount * np.roll(v, -1) * ~closes - q
            found |= {named("v"): v, named("advantage"): q - v, named("error"): error}
            squares = played * error**2
            size, weighted, correction = by_step(np.abs(reward), weight * reward, weight * error)
            errors = by_step(played, squares, squares * (error > 0), squares * error)
            sums.rewards[policy, metric] = Rewards(size, weighted, correction, errors)
    return found, sums
