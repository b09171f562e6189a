"""What the store keeps of each run, beside its result. A change of meaning needs a new FORMAT."""

from __future__ import annotations

import secrets
from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field

from ope_lib.history.windows import Window
from ope_lib.result_fields import Check, Interval, Verdict

FORMAT = 1


class Mean(BaseModel):
    value: float
    variance: float  # of the mean


class Profile(BaseModel):
    """What later windows are compared with."""

    rows: int
    silence: float  # seconds from the last row to the window's end
    actions: list[str]
    rewards: dict[str, Mean]
    propensity: Mean | None


class Bets(BaseModel):
    """For the exact sequence. Rewards are scaled to lie from 0 to 1."""

    total: float  # of the rows' importance-weighted lifts
    rising: list[float]  # log wealth, for each stake that the window allowed
    falling: list[float]


class Totals(BaseModel):
    """One window's part in a sum over windows. A unit has the same bucket in every window."""

    size: float  # decisions, each with its row weight
    lift: float  # times the size
    deviations: list[float]  # each bucket's part in the error of `lift`
    least_variance: tuple[float, float]  # of `lift`, below and above
    excess_weight: list[float]  # Σ (w − 1), by bucket
    at_stake: float  # the most that a unit of excess weight can move a decision's lift
    largest: float  # of the rewards' sizes
    bets: Bets | None
    day: int | None = None  # since 1970, of its first row: shorter windows share their day's luck
    unit: str | None = None  # if the draws gave another than the study's


class Digest(BaseModel):
    """Of one source's rows in a window."""

    rows: int = 0
    first: float | None = None  # the time of the earliest decision, or event
    sums: dict[str, int] = {}  # a checksum of each column

    def differs_from(self, old: Digest) -> bool:
        return self.rows != old.rows or any(old.sums.get(k, v) != v for k, v in self.sums.items())

    def expired_since(self, old: Digest) -> bool:
        """Whether it has lost its oldest rows, as data does that is kept for a time."""
        return self.rows < old.rows and (self.first is None or self.first > (old.first or 0))


class Inputs(BaseModel):
    log: Digest = Field(default_factory=Digest)
    rewards: Digest = Field(default_factory=Digest)  # those that a reward file has for the log

    def supersede(self, old: Inputs) -> bool:
        pairs = (self.log, old.log), (self.rewards, old.rewards)
        expired = any(now.expired_since(then) for now, then in pairs)
        return not expired and any(now.differs_from(then) for now, then in pairs)


class Edition(BaseModel):
    """What stood behind a candidate's spec when a window was gated."""

    since: str = ""  # the run that first met this policy; empty for the spec's first
    files: str
    answers: dict[int, float]


class Evidence(BaseModel):
    """One candidate on one metric."""

    series: str  # what must be equal for windows to add up
    edition: str = ""  # so must this: of the candidate and the baseline
    lift: Interval
    value: Interval = Interval()
    verdict: Verdict
    reason: str
    counts_actions: bool = False  # it rests on which actions the window happens to have
    totals: Totals | None  # None if there is no estimate, or nothing accumulates


class Record(BaseModel):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    gated: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    window: Window | None  # None for the whole log
    status: Literal["empty", "failed", "passed", "evaluated"] = "passed"
    rows: int = 0
    findings: list[Check] = []  # of the gate, where not a pass
    profile: Profile | None = None
    inputs: Inputs | None = None
    editions: dict[str, Edition] = {}
    evidence: list[Evidence] = []
