"""On the held-out rows: what each policy spends, and gain against spend (the Qini curve)."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.inference.intervals import analytic
from ope_lib.inference.score import Score, mean
from ope_lib.learning.fitting import Fitted
from ope_lib.learning.options import LEARNED
from ope_lib.learning.policy import Applied
from ope_lib.learning.rules import Greedy, best_at, mixed
from ope_lib.log.merge import merge_all
from ope_lib.log.table import Job, jobs
from ope_lib.parallel import run
from ope_lib.policies.source import decisions_for
from ope_lib.result_fields import CurvePoint, Interval
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.export import action_tables

PRODUCTION = "production"


def measure_spending(
    scorer: Scorer, log: Job, fitted: Fitted
) -> tuple[dict[str, Interval], list[CurvePoint]]:
    study = scorer.checked.study
    totals = merge_all(run("Costing", partial(_totals, scorer, fitted), jobs(log), study))
    curve = [
        CurvePoint(
            spend=totals["spend", place].value,
            gain=analytic(totals["gain", place], study.level),
            at_random=totals["random", place].value,
            over_random=analytic(totals["gain", place] - totals["random", place], study.level),
        )
        for place in range(len(fitted.curve))
    ]
    names = [*fitted.policies, PRODUCTION]
    return {name: analytic(totals[name], study.level) for name in names}, curve


def _totals(scorer: Scorer, fitted: Fitted, job: Job) -> dict[Any, Score]:
    inputs, total = scorer.checked.inputs, dict[Any, Score]()
    learned = inputs.policies[LEARNED]
    assert isinstance(learned, Applied)
    ranking = fitted.curve[0][0].rules if fitted.curve else None
    columns = [*scorer.design.context.plain_columns, *(ranking.columns if ranking else [])]
    for decisions in decisions_for(scorer.checked.schema, job, inputs.gated, columns):
        rewarded = ~np.isnan(decisions.rewards[decisions.study.row_metrics[0]])
        if not len(decisions := decisions.where(rewarded)):
            continue
        batch, seen = scorer.score(scorer, decisions), learned.situation(decisions)
        found: dict[Any, Floats] = {
            name: np.vecdot(decisions.ask(inputs.policies[name]).values, seen.cost)
            for name in fitted.policies
        }
        logged = decisions.action.codes_in(learned.actions)
        found[PRODUCTION] = seen.cost[np.arange(len(batch)), logged]
        if isinstance(ranking, Greedy):
            scores = action_tables(batch)[1]
            scores, values = (
                scores[:, batch.checked.actions.isin(learned.actions)],
                ranking.scores.values(seen),
            )
            cheapest = None
            for place, (ranked, random) in enumerate(fitted.curve):
                assert isinstance(ranked.rules, Greedy)
                choices = [best_at(price, values, seen) for price in ranked.rules.prices]
                table = mixed(choices, ranked.shares, 0, seen.eligible)
                cheapest = table if cheapest is None else cheapest
                blind = Applied(random, []).probabilities(seen)
                found["spend", place] = np.vecdot(table, seen.cost)
                found["gain", place] = np.vecdot(table - cheapest, scores)
                found["random", place] = np.vecdot(blind - cheapest, scores)
        total = merge_all(
            [total, {k: mean(each).map(batch.by_bucket) for k, each in found.items()}]
        )
    return total
