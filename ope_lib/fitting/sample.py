"""The rows that models train on: all of them, or a random sample of a fixed size."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.check.gate import Checked
from ope_lib.data.labels import scramble
from ope_lib.data.table import Batch
from ope_lib.decisions import Decisions
from ope_lib.inference.buckets import Buckets
from ope_lib.parallel import run
from ope_lib.plan import Job, Plan
from ope_lib.policies.play import Lookup, Play

SAMPLE_CELLS = 12_000_000  # so a log with many features gives fewer rows


@dataclass(frozen=True, eq=False)
class Sample:
    batches: list[Batch]  # the raw columns that models and segments read
    action: Ints
    bucket: Ints
    numbers: dict[tuple[str, str], Floats]  # by kind and name, such as ("reward", "click")

    def __len__(self) -> int:
        return len(self.action)


def draw_sample(checked: Checked) -> Sample:
    plan, study = checked.plan, checked.plan.study
    offered = [study.eligible] if study.eligible and plan.estimates_propensity else []
    columns = [*plan.context_columns, *study.segment, *plan.logged_embedding, *offered]
    columns = list(dict.fromkeys(columns))
    size = min(study.train_rows, SAMPLE_CELLS // max(1, len(columns)))
    share = min(1.0, size / checked.survey.used)
    work = partial(_sample_job, plan, checked.actions, checked.buckets, columns, share)
    parts = list(chain(*run("Sampling", work, checked.jobs, study)))
    return Sample(
        [part.batches[0] for part in parts],
        np.concatenate([part.action for part in parts]),
        np.concatenate([part.bucket for part in parts]),
        {key: np.concatenate([part.numbers[key] for part in parts]) for key in parts[0].numbers},
    )


def _sample_job(
    plan: Plan, actions: pd.Index, buckets: Buckets, columns: list[str], share: float, job: Job
) -> list[Sample]:
    policies = plan.policies if plan.fits_to_candidates else {}
    parts = []
    for decisions in plan.decisions(job, [*plan.pair_features, *policies.values()], columns):
        decisions = decisions.where(_uniform(decisions, 1) < share)
        if not len(decisions):
            continue
        action = decisions.action.codes_in(actions)
        numbers = {("reward", metric): values for metric, values in decisions.rewards.items()}
        for place, source in enumerate(plan.pair_features):
            pair = Lookup(decisions.ask(source), actions).at(slice(None), action[:, None])
            numbers["pair", str(place)] = pair[:, 0].copy()
        for name, source in policies.items():
            play = Play.of(source, decisions, actions)
            numbers["chance", name] = play.logged
            numbers["drawn", name] = play.draw(_uniform(decisions, 2)).astype(float)
        if not plan.estimates_propensity:
            numbers["log", "propensity"] = decisions.propensity
        if plan.study.continuous:
            numbers["log", "amount"] = decisions.amount
        if decisions.row_weight is not None:
            numbers["log", "row weight"] = decisions.row_weight
        batch = Batch(decisions.batch.frame[columns], decisions.batch.rows, decisions.batch.decimal)
        parts.append(Sample([batch], action, buckets.of(decisions.unit_keys), numbers))
    return parts


def _uniform(decisions: Decisions, stream: int) -> Floats:
    """A number in [0, 1) for each row that depends only on its place in the log and the seed."""
    keys = scramble(decisions.row_keys, 3 * decisions.plan.study.seed + stream)
    return (keys >> np.uint64(11)) / 2.0**53
