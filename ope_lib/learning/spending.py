"""On the held-out rows: what each policy spends, and gain against spend (the Qini curve)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.gate.gate import Checked
from ope_lib.inference.intervals import analytic
from ope_lib.inference.score import Score, SumBy, mean
from ope_lib.learning.fitting import FittedPolicies
from ope_lib.learning.options import LEARNED, RANDOM
from ope_lib.learning.policy import Applied, Policy
from ope_lib.learning.rules import Greedy, Situation, best_at, mixed
from ope_lib.log.decisions import Decisions
from ope_lib.log.merge import merge_all
from ope_lib.log.table import Job, jobs
from ope_lib.parallel import run
from ope_lib.policies.source import decisions_for
from ope_lib.result_fields import CurvePoint, Interval
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.export import action_tables

PRODUCTION = "production"

Columns = Callable[[Decisions, Situation], dict[Any, Floats]]


def with_random(
    checked: Checked, log: Job, fitted: FittedPolicies, at_random: Callable[[float], Policy]
) -> FittedPolicies:
    """Random targeting spends just what its rival does on these rows, whose rewards it never reads.

    Matched on the training rows, the least gap in spend would pass for skill in a large log.
    """
    learned = fitted.policies[LEARNED]

    def spends(decisions: Decisions, seen: Situation) -> dict[Any, Floats]:
        tables = chain(enumerate(_tables(fitted, seen)), [(LEARNED, learned.probabilities(seen))])
        return {key: np.vecdot(table, seen.cost) for key, table in tables}

    spent = _means(checked, log, fitted, spends)
    found = {key: at_random(total.value) for key, total in spent.items()}
    random = replace(found.pop(LEARNED), explore=learned.explore)
    policies = fitted.policies | ({} if checked.study.budget is None else {RANDOM: random})
    return replace(fitted, policies=policies, blind=list(found.values()))


def measure_spending(
    scorer: Scorer, log: Job, fitted: FittedPolicies
) -> tuple[dict[str, Interval], list[CurvePoint]]:
    checked, level = scorer.checked, scorer.checked.study.level
    actions = checked.schema.open_actions

    def columns(decisions: Decisions, seen: Situation) -> dict[Any, Floats]:
        found: dict[Any, Floats] = {
            name: np.vecdot(decisions.ask(checked.inputs.policies[name]).values, seen.cost)
            for name in fitted.policies
        }
        found[PRODUCTION] = seen.cost[np.arange(len(decisions)), decisions.action.codes_in(actions)]
        scores = action_tables(scorer.score(scorer, decisions))[1][:, checked.actions.isin(actions)]
        cheapest = None
        for place, table in enumerate(_tables(fitted, seen)):
            cheapest = table if cheapest is None else cheapest
            found["spend", place] = np.vecdot(table, seen.cost)
            found["gain", place] = np.vecdot(table - cheapest, scores)
            blind = fitted.blind[place].probabilities(seen)
            found["random", place] = np.vecdot(blind - cheapest, scores)
        return found

    totals = _means(checked, log, fitted, columns)
    curve = [
        CurvePoint(
            spend=totals["spend", place].value,
            gain=analytic(totals["gain", place], level),
            at_random=totals["random", place].value,
            over_random=analytic(totals["gain", place] - totals["random", place], level),
        )
        for place in range(len(fitted.curve))
    ]
    return {name: analytic(totals[name], level) for name in [*fitted.policies, PRODUCTION]}, curve


def _tables(fitted: FittedPolicies, seen: Situation) -> Iterator[Floats]:
    """The probabilities at each point of the curve. All points rank by the same scores."""
    values = None
    for policy in fitted.curve:
        assert isinstance(policy.rules, Greedy)
        values = policy.rules.scores.values(seen) if values is None else values
        choices = [best_at(price, values, seen) for price in policy.rules.prices]
        yield mixed(choices, policy.shares, 0, seen.eligible)


def _means(
    checked: Checked, log: Job, fitted: FittedPolicies, columns: Columns
) -> dict[Any, Score]:
    """Over the rows that have a reward."""
    study, inputs = checked.study, checked.inputs
    own = [Applied(p, inputs.pair_features) for p in (fitted.policies[LEARNED], *fitted.curve[:1])]
    context = [*study.features, *filter(None, [study.position])]

    def sums(job: Job) -> Iterator[dict[Any, Score]]:
        for rows in decisions_for(checked.schema, job, [*own, *inputs.gated], context):
            if len(rows := rows.where(~np.isnan(rows.rewards[study.row_metrics[0]]))):
                buckets = checked.buckets
                by = SumBy(buckets.of(rows.unit_keys), (buckets.count,), rows.row_weight)
                found = columns(rows, own[0].situation(rows))
                yield {key: mean(column).map(by) for key, column in found.items()}

    return merge_all(run("Costing", lambda job: merge_all(sums(job)), jobs(log), study))
