"""Whether a guardrail objects to a candidate, and on what ground."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ope_lib.result_fields import MetricResult, PolicyResult
from ope_lib.words import formatting

STATE_DIRECTION = "If that is no harm, say so with --higher-is-better or --lower-is-better."
_PROTECT, _RULE_OUT = "Change the candidate to protect it.", "Log more rows to rule that out."


@dataclass(frozen=True)
class Objection:
    kind: Literal["harmed", "moves", "at risk", "unreliable"]
    reason: str
    remedy: str

    @property
    def text(self) -> str:
        return f"{self.reason} {self.remedy}"


@dataclass(frozen=True)
class Guardrail:
    metric: str
    sign: int  # 1 where more is better, -1 where less is
    tolerated: float | None  # the loss that it may take, if one is stated
    limit: float | None  # or else the value that it must stay on the good side of
    either_way: bool  # it has no stated direction, and so must not move at all

    @classmethod
    def of(cls, metric: str, outcome: MetricResult) -> Guardrail:
        sign = -1 if outcome.lower_is_better else 1
        return cls(metric, sign, outcome.margin, outcome.limit, outcome.either_way)

    def objection(self, policy: PolicyResult) -> Objection | None:
        name, point = f"The guardrail {self.metric!r}", policy.lift.point
        if policy.verdict == "unreliable" or point is None:
            return Objection("unreliable", f"{name} cannot be judged.", policy.reasons[0])
        if self.limit is not None:
            worst, best = policy.value.ends[:: self.sign]
            if self.sign * (worst - self.limit) >= 0:
                return None
            at = f"{name}, at {formatting.with_span(policy.value)},"
            past = f"past its limit of {formatting.number(self.limit)}."
            if self.sign * (best - self.limit) < 0:
                return Objection("harmed", f"{at} is {past}", _PROTECT)
            return Objection("at risk", f"{at} could be {past}", _RULE_OUT)
        way = 1 if self.either_way and point > 0 else -self.sign
        least, most = sorted(way * end for end in policy.lift.ends)
        move = ("rise" if way > 0 else "fall") if self.either_way else "get worse"
        if least > (self.tolerated or 0):
            size = formatting.number(way * point)
            if self.either_way:
                return Objection("moves", f"{name} {move}s by {size}.", STATE_DIRECTION)
            return Objection("harmed", f"{name} gets worse by {size}.", _PROTECT)
        if self.tolerated is not None and most > self.tolerated:
            return Objection(
                "at risk",
                f"{name} could {move} by as much as {formatting.number(most)}, and only "
                f"{formatting.number(self.tolerated)} is allowed.",
                f"{_RULE_OUT} {STATE_DIRECTION}" if self.either_way else _RULE_OUT,
            )
        return None
