"""What Python users call. Bad input raises DataError, and bad rows its subclass GateError."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from ope_lib import learning_pipeline, pipeline
from ope_lib.errors import DataError, listing
from ope_lib.learning.learned import Learned
from ope_lib.online.copies import imported
from ope_lib.online.options import HONOURED, Replaying
from ope_lib.online.result import Replay
from ope_lib.online.steps import replay_log
from ope_lib.planning.plan import Plan
from ope_lib.result import GateError, Result
from ope_lib.scoring.batch import ScoredBatch
from ope_lib.scoring.export import action_score_table, score_table
from ope_lib.study import Study
from ope_lib.study.file import make_study
from ope_lib.study.signature import shows_options

if TYPE_CHECKING:
    from ope_lib.study.options import LearningOptions, Options

Policies = Mapping[str, Any] | None


@shows_options
def evaluate(log: Any = None, policies: Policies = None, **options: Unpack[Options]) -> Result:
    """Estimate each candidate's value and its lift over the logging policy, with a verdict."""
    return pipeline.evaluate(make_study(log=log, policies=policies, **options))


@shows_options
def learn(
    log: Any = None, policies: Policies = None, **options: Unpack[LearningOptions]
) -> Learned:
    """Learn a policy for the first reward on part of the log, and judge it on the rest."""
    return learning_pipeline.learn(make_study(log=log, policies=policies, **options))


@shows_options
def validate(log: Any = None, policies: Policies = None, **options: Unpack[Options]) -> Result:
    """Run the gate alone. The result's `gate` says whether it passed."""
    study = make_study(log=log, policies=policies, **options)
    with pipeline.workspace(study) as scratch:
        try:
            return pipeline.gate(study, scratch).result
        except GateError as failure:
            return failure.result


@shows_options
def plan(log: Any = None, policies: Policies = None, **options: Unpack[Options]) -> Plan:
    """How many rows detect the lift `detect`, and which logging policy needs the fewest."""
    return pipeline.plan(make_study(log=log, policies=policies, **options))


@partial(shows_options, only={"study", *HONOURED})
def replay(
    log: Any = None,
    learner: Any = None,
    *,
    runs: int = 10,
    steps: int | None = None,
    max_capped: float = 0.05,
    **options: Unpack[Options],
) -> Replay:
    """Replay the log in time order to copies of a learner, and compare them with production.

    `learner` is "epsilon-greedy:0.1", "thompson", or an object with `probabilities` and `update`.
    Each of the `runs` gets its own share of the log, and starts afresh after `steps`, if given.
    `max_capped` is the share of due rows to forgo for a longer replay.
    """
    how = Replaying.build(learner=imported(learner), runs=runs, steps=steps, max_capped=max_capped)
    return replay_log(make_study(log=log, **options), how)


@shows_options
def scores(log: Any = None, policies: Policies = None, **options: Unpack[Options]) -> pd.DataFrame:
    """The doubly robust score of each row, for each metric and candidate. It averages to `dr`."""
    study = pipeline.with_candidates(make_study(log=log, policies=policies, **options))
    table = pd.concat(score_table(*each) for each in _scored(study))
    return table.reset_index(drop=True)


@shows_options
def action_scores(log: Any = None, **options: Unpack[Options]) -> pd.DataFrame:
    """The doubly robust score of each action in each row, with the log's index.

    Under any policy, the mean of the scores of the actions that it takes is its `dr` value.
    """
    study = make_study(log=log, **options).but(policies={}, baseline=None, fitting="plain")
    if len(study.but(guardrails={}).row_metrics) > 1:
        raise DataError(f"Action scores are of one reward, not of {listing(study.row_metrics)}.")
    return pd.concat(action_score_table(*each) for each in _scored(study.but(estimators=[])))


def _scored(study: Study) -> Iterator[tuple[ScoredBatch, pd.Index | None]]:
    with pipeline.workspace(study) as scratch:
        gated = pipeline.gate(study, scratch)
        for batch in pipeline.cross_fit(gated).scorer.batches(gated.log.placed_parts):
            yield batch, gated.log.index
