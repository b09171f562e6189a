"""From an interval and the audit to a verdict, its reasons and the next step."""

from __future__ import annotations

import math
from dataclasses import dataclass

from scipy.special import ndtri

from ope_lib.result import Check, Interval, MetricResult, PolicyResult, Verdict
from ope_lib.study import Study
from ope_lib.words import numbers

POWER = 0.8  # with which the rows asked for would decide


@dataclass(frozen=True)
class Goal:
    metric: str
    against: str  # "production", or the baseline's name in quotes
    sign: int  # 1 where more is better, -1 where less is
    margin: float  # the smallest gain worth having
    noise: float  # differences below this are rounding error

    @classmethod
    def of(cls, study: Study, metric: str, largest: float) -> Goal:
        """`largest` is the size of the largest reward."""
        if isinstance(study.min_lift, dict):
            margin = study.min_lift.get(metric, 0.0)
        else:
            margin = 0.0 if metric in study.guardrails else study.min_lift
        against = "production" if study.baseline is None else repr(study.baseline)
        sign = -1 if metric in study.lower_is_better else 1
        return cls(metric, against, sign, margin, noise=1e-13 * largest)

    def gain(self, lift: Interval) -> tuple[float, float, float] | None:
        """The lift with good as positive: its low end, point and high end."""
        if lift.point is None or lift.low is None or lift.high is None:
            return None
        low, high = sorted((self.sign * lift.low, self.sign * lift.high))
        return low - self.noise, self.sign * lift.point, high + self.noise


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reasons: list[str]
    next_step: str
    rows_needed: int | None = None


def decide(goal: Goal, lift: Interval, checks: list[Check], rows: int, level: float) -> Decision:
    if failed := [check for check in checks if check.status == "fail"]:
        return Decision(
            "unreliable",
            [check.text for check in failed],
            "Do not act on these numbers. " + (failed[0].remedy or ""),
        )
    if (gain := goal.gain(lift)) is None:
        reason = "The estimate has no interval, since the log has too few usable rows. Log more."
        return Decision("unreliable", [reason], "Do not act on these numbers. Log more rows.")
    low, point, high = gain
    found = (
        f"Against {goal.against}, {goal.metric!r} changes by {numbers.point(lift, signed=True)} "
        f"({100 * level:.4g}% interval {numbers.span(lift, signed=True)})"
    )
    warnings = [check.text for check in checks if check.status == "warn"]
    if low > goal.margin:
        beyond = f" of more than {numbers.number(goal.margin)}" if goal.margin else ""
        return Decision(
            "better", [f"{found}, a gain{beyond}.", *warnings], "Take it to an A/B test."
        )
    if high < 0:
        return Decision("worse", [f"{found}, a loss.", *warnings], "Do not deploy it.")
    if high < goal.margin:
        reason = f"Any gain is below the {numbers.number(goal.margin)} that would be worthwhile."
        step = "Leave it: more rows would not make it worthwhile."
        return Decision("inconclusive", [f"{found}.", reason, *warnings], step)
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
        f"The gain may be below the {numbers.number(goal.margin)} that would be worthwhile."
        if low > 0
        else "The interval includes 0, so there may be no real difference."
    )
    reasons = [f"{found}.", doubt, step, *warnings]
    return Decision("inconclusive", reasons, step, needed)


def apply_guardrails(metrics: dict[str, MetricResult], goals: dict[str, Goal]) -> None:
    """A guardrail turns `better` into `inconclusive` if it is, or may be, harmed too much."""
    guardrails = {name: metric for name, metric in metrics.items() if metric.guardrail}
    for metric in metrics.values():
        for name, policy in metric.policies.items():
            vetoes = [
                veto
                for guarded, guardrail in guardrails.items()
                if (veto := _veto(goals[guarded], guardrail.policies[name], guardrail.margin))
            ]
            if vetoes and policy.verdict == "better" and not metric.guardrail:
                policy.verdict, policy.reasons = "inconclusive", [*vetoes, *policy.reasons]
                policy.next_step = "Hold it back until the guardrail is shown to be safe."


def overturning_odds(slack: float, exposure: tuple[float, float]) -> float | None:
    """The least Γ of Tan's marginal sensitivity model whose worst bias could use up `slack`.

    A hidden cause may multiply each row's odds of its action by 1/Γ to Γ. The bias is then at
    most (Γ − 1) a + (1 − 1/Γ) b, where a and b total the residuals against and for the verdict.
    """
    against, in_favour = exposure
    if against <= 0:
        return in_favour / (in_favour - slack) if in_favour > slack else None
    middle = against - in_favour + slack
    return (middle + math.sqrt(middle**2 + 4 * against * in_favour)) / (2 * against)


def _veto(goal: Goal, policy: PolicyResult, tolerated: float | None) -> str | None:
    gain = goal.gain(policy.lift)
    if policy.verdict == "unreliable" or gain is None:
        return f"The guardrail {goal.metric!r} cannot be judged. {policy.reasons[0]}"
    low, point, high = gain
    if high < -(tolerated or 0):
        return (
            f"The guardrail {goal.metric!r} gets worse by {numbers.number(-point)}. "
            "Change the candidate to protect it."
        )
    if tolerated is not None and low < -tolerated:
        return (
            f"The guardrail {goal.metric!r} could get worse by as much as "
            f"{numbers.number(-low)}, and "
            f"only {numbers.number(tolerated)} is allowed. Log more rows to rule that out."
        )
    return None


def _rows_needed(rows: int, reach: float, distance: float, level: float) -> int | None:
    if distance <= 1e-4 * reach:
        return None
    growth = (reach * (1 + ndtri(POWER) / ndtri((1 + level) / 2)) / distance) ** 2
    return max(1, int(float(f"{rows * (growth - 1):.2g}")))
