"""All that a replay found, as it is stored."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, field_serializer

from ope_lib.redact import throughout
from ope_lib.result_fields import Check, Interval, Provenance, RowCounts, Verdict


class Stage(BaseModel):
    """A point of the learning curve: the mean over the steps from `first` to `last`."""

    first: int
    last: int
    value: Interval
    lift: Interval


class ReplayFields(BaseModel):
    ope_replay: Literal[1] = 1  # the format, which comes first in replay.json
    name: str
    learner: str
    metric: str
    verdict: Verdict
    reasons: list[str]
    next_step: str
    level: float
    value: Interval  # of a decision in the first `steps`, on average over fresh runs
    production: Interval
    lift: Interval
    curve: list[Stage]
    runs: int  # with 1, the intervals are of that run alone
    steps: int
    rows: RowCounts
    kept: int
    plain_kept: int  # that rejection at the least propensity would keep, on average
    max_capped: float
    capped: float  # the share of due rows that were not kept, as a chance cannot pass 1
    bias_bound: float  # what the intervals allow for that
    audit: list[Check]
    gate: list[Check]
    notes: list[str]
    provenance: Provenance

    @field_serializer("notes", "reasons", when_used="json")
    def _without_cells(self, texts: list[str]) -> Any:
        return throughout(texts)
