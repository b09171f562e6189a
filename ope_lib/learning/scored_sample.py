"""The rows that a policy is learned from, with a cross-fitted score for each action."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import DataError
from ope_lib.learning.policy import Applied, Policy
from ope_lib.learning.rules import Caution, Situation
from ope_lib.log.table import Batch, Job
from ope_lib.models.crossfit.nuisances import fit_logger
from ope_lib.models.crossfit.training import Training
from ope_lib.models.subsampling import thinned
from ope_lib.policies.source import decisions_for
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.export import action_tables

CAUTION = 0.5  # standard errors
LOGGER_ROWS = 10_000
THIN = 0.25  # of an even share: a propensity below this, in THIN_ROWS of an even policy's rows
THIN_ROWS = 0.1
FEWEST_UNPAID = 20  # rows that would have had a cost, were it known before the action


@dataclass(frozen=True, eq=False)
class ScoredSample:
    """The tables are rows × actions, with more as better and the caution taken off."""

    situation: Situation
    predicted: Floats  # by models that never saw the row's unit
    scores: Floats  # doubly robust
    weight: Floats  # sums to 1
    bucket: Ints
    fold: Ints
    caution: Caution

    def mean(self, table: Floats, chosen: Ints, rows: Bools | slice = slice(None)) -> float:
        taken = np.take_along_axis(table[rows], chosen[:, None], 1)[:, 0]
        return float(np.average(taken, weights=self.weight[rows]))


def score_sample(
    training: Training, scorer: Scorer, log: Job, blank: Applied, sign: int, columns: list[str]
) -> ScoredSample:
    """`scorer` reads the sample's rows alone. `blank` is a policy with no rules yet."""
    assert training.sample is not None and training.examples is not None
    examples, parts, batches = training.examples, [], []
    wanted = [*training.design.context.plain_columns, *columns]
    for decisions in decisions_for(scorer.checked.schema, log, [blank], wanted):
        batch, seen = scorer.score(scorer, decisions), blank.situation(decisions)
        tables = action_tables(batch)
        parts.append((*tables, batch.propensity, seen.eligible, seen.cost, seen.pair))
        batches.append(seen.batch)
    *joined, pairs = zip(*parts, strict=True)
    predicted, scores, propensity, eligible, cost = map(np.concatenate, joined)
    _refuse_paid_costs(blank.policy, cost, eligible, examples.action)
    frame = pd.concat([each.frame[list(dict.fromkeys(wanted))] for each in batches])
    marks = {each.decimal for each in batches}
    rows = Batch(frame, np.arange(len(frame)), marks.pop() if len(marks) == 1 else None)
    caution = _caution(training, propensity, eligible.sum(1))
    penalty = caution.at(examples.context.values)
    weight = ~np.isnan(examples.reward) * (1.0 if examples.weight is None else examples.weight)
    return ScoredSample(
        Situation(rows, eligible, cost, np.concatenate(pairs) if blank.pairs else None),
        sign * predicted - penalty,
        sign * np.nan_to_num(scores) - penalty,
        weight / weight.sum(),
        examples.group,
        training.sample.arrays["fold"],
        caution,
    )


def _refuse_paid_costs(policy: Policy, cost: Floats, eligible: Bools, logged: Ints) -> None:
    for action, column in ((a, c) for a, c in policy.costs.items() if isinstance(c, str)):
        place = policy.actions.index(action)
        rows, paid = (
            np.bincount(logged, marks[:, place], len(policy.actions))
            for marks in (eligible, cost > 0)
        )
        if np.any((paid == 0) & (rows * paid[place] > FEWEST_UNPAID * rows[place])):
            raise DataError(
                f"Column {column!r} is 0 wherever another action was taken, so it holds what was "
                f"paid. Give what {action!r} would have cost in every row, or one amount."
            )


def _caution(training: Training, propensity: Floats, offered: Ints) -> Caution:
    """Production is modelled only where an even policy would often go where it seldom did."""
    assert training.examples is not None
    examples, count, rows = training.examples, len(training.checked.actions), len(propensity)
    scale = CAUTION * float(np.nanstd(examples.reward)) / np.sqrt(rows)
    even = 1 / (propensity * offered)
    covered = np.average(even * (even * THIN < 1), weights=examples.weight)
    if covered < 1 - THIN_ROWS:
        few = examples.where(thinned(rows, LOGGER_ROWS))
        return Caution(scale, fit_logger(training.checked.study, count, few))
    return Caution(scale, (np.bincount(examples.action, minlength=count) + 0.01) / rows)
