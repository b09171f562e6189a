"""A Plan is a study fitted to one log: all that a worker needs to turn a part into decisions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.data.join import Joined
from ope_lib.data.table import Shard, Table
from ope_lib.decisions import Decisions
from ope_lib.estimators.catalogue import default_estimator
from ope_lib.estimators.estimator import Estimator
from ope_lib.estimators.rows import Weighting
from ope_lib.policies.choices import Source
from ope_lib.study import Study

LARGEST_JOB = 1_000_000  # rows

Job = Sequence[Shard]


def _no_rows() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Plan:
    study: Study  # with each column spelled as in the log
    stated_propensity: float | str | None
    policies: dict[str, Source]
    predictions: dict[str, Source]  # by metric
    pair_features: list[Source]
    loggers: dict[str, Source]
    estimators: dict[str, Estimator]
    reward_table: Table | None
    reward_file: Joined | None  # the same, matched to the log
    joined_metrics: list[str]
    time_format: str | None
    logged_embedding: list[str]  # those of its columns that are in the log
    repeats: Ints = field(default_factory=_no_rows)  # rows whose id an earlier row has
    repeated_slots: Ints = field(default_factory=_no_rows)
    # Known once the gate has passed:
    dropped: Ints = field(default_factory=_no_rows)
    open_actions: pd.Index = field(
        default_factory=lambda: pd.Index([])
    )  # what `uniform` picks from

    @property
    def estimates_propensity(self) -> bool:
        return self.stated_propensity == "estimate"

    @property
    def context_columns(self) -> list[str]:
        """What models read from a row."""
        position = [self.study.position] if self.study.position else []
        return list(dict.fromkeys([*self.study.features, *position]))

    @property
    def weightings(self) -> set[Weighting]:
        return {estimator.weighting for estimator in self.estimators.values()}

    @property
    def sums_marginals(self) -> bool:
        """Whether a candidate's chance of an embedding is a sum over actions that have it."""
        return not (
            self.logged_embedding or any(source.logged_only for source in self.policies.values())
        )

    @property
    def knows_marginals(self) -> bool:
        """Whether the loggers' is too, so that no model is needed."""
        partial = any(source.logged_only for source in self.loggers.values())
        return self.sums_marginals and bool(self.loggers) and not partial

    @property
    def fits_to_candidates(self) -> bool:
        fits_marginals = "marginal" in self.weightings and not self.knows_marginals
        return self.study.fitting != "plain" or "ratio" in self.weightings or fits_marginals

    def deciding(self, policy: str) -> Estimator:
        """The estimator behind a candidate's verdict."""
        return self.estimators[default_estimator(self.study, self.policies[policy].logged_only)]

    def decisions(
        self, job: Job, sources: Iterable[Source] = (), columns: Iterable[str] = (), width: int = 0
    ) -> Iterator[Decisions]:
        """The job's rows that are in the window and not dropped, ready for the given sources."""
        study, sources = self.study, list(sources)
        roles = [study.action, study.unit, study.time, study.eligible, study.row_weight]
        roles += [study.logger, study.slate, study.position]
        roles += [study.propensity] if self.stated_propensity is None else []
        roles += [study.id] if self.reward_file else []
        roles += [metric for metric in study.metrics if metric not in self.joined_metrics]
        wanted = [
            *filter(None, roles),
            *columns,
            *(c for source in sources for c in source.columns),
        ]
        width += sum(source.width for source in sources)
        if study.eligible is None and any(s.explores and not s.always_valid for s in sources):
            width += 4 * len(self.open_actions)
        for shard in job:
            for batch in shard.batches(wanted, width):
                if len(batch) and len(decisions := self._kept(Decisions(self, batch))):
                    yield decisions

    def _kept(self, decisions: Decisions) -> Decisions:
        if len(self.dropped):
            decisions = decisions.where(~decisions.among(self.dropped))
        start, end = self.study.start, self.study.end
        if start is None and end is None:
            return decisions
        # An unreadable time is in no window, and stays so that the gate can name it.
        early = decisions.time < (self._seconds(start) if start else -np.inf)
        late = decisions.time >= (self._seconds(end) if end else np.inf)
        return decisions.where(~(early | late))

    def _seconds(self, time: datetime) -> float:
        return time.replace(tzinfo=time.tzinfo or ZoneInfo(self.study.timezone)).timestamp()


def jobs(log: Table) -> list[Job]:
    """Runs of parts: enough to share among workers, few enough that their summaries are cheap."""
    size = min(LARGEST_JOB, log.rows // 16)
    grouped: list[list[Shard]] = []
    for shard in log.shards:
        if not grouped or shard.start - grouped[-1][0].start >= size:
            grouped.append([])
        grouped[-1].append(shard)
    return list(grouped)
