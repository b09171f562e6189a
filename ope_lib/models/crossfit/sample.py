"""The rows that models train on: all of them, or a random sample of a fixed size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.gate.gate import Checked
from ope_lib.log.decisions import Decisions
from ope_lib.log.kinds import cell_width
from ope_lib.log.labels import scramble
from ope_lib.log.table import Batch, Job, jobs
from ope_lib.models.crossfit.splitters import Splitter
from ope_lib.parallel import run
from ope_lib.policies.action_dist import ActionDist, Lookup
from ope_lib.policies.source import Source, decisions_for

SAMPLE_VALUES = 12_000_000  # so a log with many features gives fewer rows
ASKED_VALUES = 2_000_000  # of each candidate, for its refinement
FEWEST_GROUPS = 40  # in a sample, however long they are

Arrays = dict[str | tuple[str, str], np.ndarray]
More = Callable[[Decisions], Arrays]  # what a setting adds to the sample, from the candidates


@dataclass(frozen=True, eq=False)
class Sample:
    batches: list[Batch]  # the raw columns that models and segments read
    # The `action`, `bucket`, `fold`, `key`, `pair` features, `propensity`, `time` and `row weight`;
    # and, with a name, a metric's `reward` and a candidate's `probability` and `drawn` action.
    arrays: Arrays

    def __len__(self) -> int:
        return len(self.action)

    @property
    def action(self) -> Ints:
        return self.arrays["action"]

    @property
    def bucket(self) -> Ints:
        return self.arrays["bucket"]


def draw_sample(
    checked: Checked,
    log: Job,
    splitter: Splitter,
    columns: Sequence[str],
    candidates: bool,
    refined: Sequence[str] = (),
    more: More | None = None,
) -> Sample:
    """`candidates` is whether any model is fitted to what they would do. If none is, those named
    in `refined` are still asked, about as many rows as costs little; the others get NaN."""
    study, schema, inputs, actions = checked.study, checked.schema, checked.inputs, checked.actions
    columns, width = list(dict.fromkeys(columns)), 0
    if columns:
        first = next(schema.decisions(log, columns, width=SAMPLE_VALUES // 100))
        width = sum(cell_width(first.column(name)) for name in columns)
    share = min(study.train_rows, SAMPLE_VALUES // max(1, width)) / checked.profile.used
    if checked.profile.groups:
        share = max(share, FEWEST_GROUPS / checked.profile.groups)
    policies = {n: s for n, s in inputs.policies.items() if candidates or n in refined}
    sources = [*inputs.pair_features, *(inputs.policies if more else policies).values()]

    def of_job(job: Job) -> list[Sample]:
        read = decisions_for(schema, job, sources, columns, width - len(columns))
        drawn = (rows.where(uniform(rows, 1) < share) if share < 1 else rows for rows in read)
        return [of_rows(rows) for rows in drawn if len(rows)]

    def of_rows(rows: Decisions) -> Sample:
        action = rows.action.codes_in(actions)
        lookups = (Lookup(rows.ask(source), actions) for source in inputs.pair_features)
        pairs = [lookup.at(slice(None), action[:, None]) for lookup in lookups]
        arrays: Arrays = {
            "action": action,
            "bucket": checked.buckets.of(rows.unit_keys),
            "fold": splitter.fold_of(rows),
            "key": rows.row_keys,
            "pair": np.hstack([np.empty((len(rows), 0)), *pairs]),
        }
        arrays |= {("reward", metric): values for metric, values in rows.rewards.items()}
        arrays |= more(rows) if more else {}
        for name, source in policies.items():
            if candidates:
                dist = ActionDist.of(source, rows, actions)
                arrays["probability", name] = dist.logged
                arrays["drawn", name] = dist.draw(uniform(rows, 2))
            else:
                arrays["probability", name] = _some_probabilities(checked, source, rows)
        if not schema.estimates_propensity:
            arrays["propensity"] = rows.propensity
        if study.split == "time":
            arrays["time"] = rows.time
        if rows.row_weight is not None:
            arrays["row weight"] = rows.row_weight
        batch = Batch(rows.batch.frame[columns], rows.batch.rows, rows.batch.decimal)
        return Sample([batch], arrays)

    parts = list(chain(*run("Sampling", of_job, jobs(log), study)))
    return Sample(
        [part.batches[0] for part in parts],
        {key: np.concatenate([part.arrays[key] for part in parts]) for key in parts[0].arrays},
    )


def _some_probabilities(checked: Checked, source: Source, rows: Decisions) -> Floats:
    found = np.full(len(rows), np.nan)
    asked = uniform(rows, 1) * checked.profile.used < ASKED_VALUES / source.width
    if asked.any():
        found[asked] = ActionDist.of(source, rows.where(asked), checked.actions).logged
    return found


def uniform(decisions: Decisions, stream: int) -> Floats:
    """A number in [0, 1) for each row or group, that depends only on its key and the seed."""
    keys = scramble(decisions.group_keys, 2**31 + 3 * decisions.study.seed + stream)
    return (keys >> np.uint64(11)) / 2.0**53
