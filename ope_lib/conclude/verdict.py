"""From an interval and the audit to a verdict and its reasons."""

from __future__ import annotations

from dataclasses import dataclass

from scipy.special import ndtri

from ope_lib.guardrails import STATE_DIRECTION, Guardrail
from ope_lib.result_fields import Check, Interval, PolicyResult, ReasonKind, Verdict
from ope_lib.study import Study
from ope_lib.words import formatting

POWER = 0.8  # with which the rows asked for would decide


@dataclass(frozen=True)
class Goal:
    metric: str
    against: str  # "production", or the baseline's name in quotes
    sign: int  # 1 where more is better, -1 where less is
    margin: float  # the smallest gain worth having
    noise: float  # differences below this are rounding error
    guardrail: bool = False
    tolerated: float | None = None  # the loss that a guardrail may take, if one is stated
    limit: float | None = None  # or else the value that it must stay on the good side of
    either_way: bool = False  # a guardrail with no stated direction, which must not move at all

    @classmethod
    def of(cls, study: Study, metric: str, largest: float) -> Goal:
        """`largest` is the size of the largest reward."""
        if isinstance(study.min_lift, dict):
            margin = study.min_lift.get(metric, 0.0)
        else:
            margin = 0.0 if metric in study.guardrails else study.min_lift
        against = "production" if study.baseline is None else repr(study.baseline)
        guardrail, asked = metric in study.guardrails, study.guardrails.get(metric)
        sign, noise = -1 if metric in study.lower_is_better else 1, 1e-13 * largest
        if isinstance(asked, str):
            sign = -1 if asked[0] == "<" else 1
            return cls(metric, against, sign, margin, noise, guardrail, limit=float(asked[2:]))
        either_way = guardrail and sign > 0 and metric not in study.higher_is_better
        return cls(metric, against, sign, margin, noise, guardrail, asked, either_way=either_way)

    def gain(self, lift: Interval) -> tuple[float, float, float] | None:
        """The lift with good as positive: its low end, point and high end."""
        if lift.point is None or lift.low is None or lift.high is None:
            return None
        low, high = sorted((self.sign * lift.low, self.sign * lift.high))
        return low - self.noise, self.sign * lift.point, high + self.noise


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: list[tuple[ReasonKind, str]]
    rows_needed: int | None = None
    slack: float | None = None  # how far the interval could move and keep a `better` or `worse`


def decide(goal: Goal, lift: Interval, checks: list[Check], rows: int, level: float) -> Judgement:
    if failed := [check for check in checks if check.status == "fail"]:
        return Judgement("unreliable", [("failure", check.text) for check in failed])
    if (gain := goal.gain(lift)) is None:
        reason = "The estimate has no interval, since the log has too few usable rows. Log more."
        return Judgement("unreliable", [("doubt", reason)])
    low, point, high = gain

    def reasons(ending: str, *more: tuple[ReasonKind, str]) -> list[tuple[ReasonKind, str]]:
        found = (
            f"Against {goal.against}, {goal.metric!r} changes by {formatting.point(lift, True)} "
            f"({100 * level:.4g}% interval {formatting.span(lift, True)}){ending}."
        )
        return [
            ("lift", found),
            *more,
            *(("warning", c.text) for c in checks if c.status == "warn"),
        ]

    if goal.either_way and (low > 0 or high < 0):
        doubt = f"It moves, and the study does not say which way is better. {STATE_DIRECTION}"
        return Judgement("inconclusive", reasons("", ("doubt", doubt)))
    if low > goal.margin:
        beyond = f" of more than {formatting.number(goal.margin)}" if goal.margin else ""
        return Judgement("better", reasons(f", a gain{beyond}"), slack=low - goal.margin)
    if high < 0:
        return Judgement("worse", reasons(", a loss"), slack=-high)
    if high < goal.margin:
        doubt = f"Any gain is below the {formatting.number(goal.margin)} that would be worthwhile."
        return Judgement("inconclusive", reasons("", ("doubt", doubt)))
    # The end of the interval that would have to clear its line, if the point estimate is right.
    if point > goal.margin:
        reach, distance = point - low, point - goal.margin
    else:
        reach, distance = high - point, -point if point < 0 else goal.margin - point
    needed = _rows_needed(rows, reach, distance, level)
    step = (
        f"If the estimate is right, about {needed:,} more rows would decide."
        if needed
        else "The two are so close that no practical number of rows would tell them apart."
    )
    doubt = (
        f"The gain may be below the {formatting.number(goal.margin)} that would be worthwhile."
        if low > 0
        else "The interval includes 0, so there may be no real difference."
    )
    return Judgement("inconclusive", reasons("", ("doubt", doubt), ("step", step)), needed)


def apply_guardrails(found: dict[str, PolicyResult], goals: dict[str, Goal]) -> None:
    """A guardrail turns `better` into `inconclusive` if it is, or may be, harmed too much."""
    vetoes = [why for m, goal in goals.items() if goal.guardrail and (why := veto(goal, found[m]))]
    for metric, policy in found.items():
        if vetoes and not goals[metric].guardrail:
            hold_back(policy, vetoes)


def hold_back(policy: PolicyResult, reasons: list[str]) -> None:
    if policy.verdict == "better":
        policy.verdict, policy.reasons = "inconclusive", [*reasons, *policy.reasons]
        policy.reason_kinds[:0] = ["guardrail"] * len(reasons)


def veto(goal: Goal, policy: PolicyResult) -> str | None:
    guardrail = Guardrail(goal.metric, goal.sign, goal.tolerated, goal.limit, goal.either_way)
    return found.text if (found := guardrail.objection(policy)) else None


def _rows_needed(rows: int, reach: float, distance: float, level: float) -> int | None:
    if distance <= 1e-4 * reach:
        return None
    growth = (reach * (1 + ndtri(POWER) / ndtri((1 + level) / 2)) / distance) ** 2
    return max(1, int(float(f"{rows * (growth - 1):.2g}")))
