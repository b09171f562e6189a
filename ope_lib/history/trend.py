"""The lift by window, and the verdict across windows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ope_lib.audit.mean_weight import drift_matters
from ope_lib.conclude.verdict import Goal, apply_guardrails, decide
from ope_lib.errors import listing
from ope_lib.history.accumulate import Sum
from ope_lib.history.outbox import unsent
from ope_lib.history.records import FORMAT, Evidence, Record
from ope_lib.history.series import agrees, series_id
from ope_lib.history.served import Served
from ope_lib.history.store import in_force
from ope_lib.history.windows import Window
from ope_lib.inference.intervals import simultaneous, widened
from ope_lib.next_steps import next_steps
from ope_lib.report.findings import findings
from ope_lib.result_fields import (
    Check,
    Diagnostics,
    Gate,
    Interval,
    MetricResult,
    NextStep,
    PolicyResult,
    ResultFields,
    Verdict,
)
from ope_lib.study import Study


class Run(BaseModel):
    label: str
    status: str
    rows: int
    findings: list[Check]
    folder: str


class Point(BaseModel):
    label: str
    rows: int
    lift: Interval  # of this window alone, with its ordinary interval
    verdict: Verdict
    so_far: Interval = Interval()


class Series(BaseModel):
    candidate: str
    metric: str
    id: str
    method: Literal["exact", "asymptotic", "latest"]
    lift: Interval
    verdict: Verdict
    reasons: list[str]
    value: Interval = Interval()  # in the latest reliable window, which a limit is held to
    guardrail: bool = False
    standing: str = ""  # what a guardrail says, or that a gain is held back; or else the verdict
    points: list[Point]


class Trend(BaseModel):
    format: int = FORMAT
    name: str
    level: float
    runs: list[Run]
    waiting: list[Run]  # that passed the gate, and have not been evaluated
    series: list[Series]  # those that have a result
    next_steps: dict[str, NextStep] = {}  # the most promising candidate first
    unsent: list[str] = []  # the subjects of alerts


def trend_of(served: Served, records: Sequence[Record]) -> Trend:
    """Of the study's present candidates. Runs on the whole log show only where windows do not."""
    study, ended = served.study, [record for record in records if record.status != "passed"]
    by_window = served.windowed or (study.time and ended and ended[-1].window)
    windows = in_force(records) if by_window else []
    shown = windows or [record for record in ended if record.window is None]
    runs = [_run(served, record) for record in shown]
    latest = {record.window: record for record in records}
    unsettled = _unsettled(study, windows, latest)
    series = []
    for metric in study.metric_names:
        for name in study.contenders:
            if found := _evidence(served, name, metric, shown, unsettled):
                series.append(_series(served, name, metric, found, accumulates=bool(windows)))
    steps = _weigh(study, series)
    waiting = [_run(served, record) for record in latest.values() if record.status == "passed"]
    alerts = [alert.subject for alert in unsent(served.store)]
    return Trend(
        name=study.name,
        level=study.level,
        runs=runs,
        waiting=waiting,
        series=series,
        next_steps=steps,
        unsent=alerts,
    )


def _unsettled(
    study: Study, windows: list[Record], latest: dict[Window | None, Record]
) -> dict[str, str]:
    """The runs whose rewards may be incomplete, each with the reason."""
    counted = [record for record in windows if record.status == "evaluated"]
    found = {
        old.id: "Its rows or rewards have changed since, and it is being evaluated again."
        for old in counted
        if old.inputs and (now := latest[old.window].inputs) and now.supersede(old.inputs)
    }
    if counted and study.missing_reward is not None and "delay" not in study.model_fields_set:
        found[counted[-1].id] = (
            f"Rewards that are still on their way count as {study.missing_reward:g} in the latest "
            "window. Say how long they take with `delay`."
        )
    return found


def _evidence(
    served: Served, name: str, metric: str, records: list[Record], unsettled: dict[str, str]
) -> list[tuple[Run, Evidence]]:
    """Of the edition of the candidate that was gated last."""
    series = series_id(served, name, metric)
    first = series_id(served, name, metric, first_release=True)
    found = []
    for record in records:
        by_series = {each.series: each for each in record.evidence}
        if series in by_series:
            found.append((record, by_series[series]))
        elif first in by_series:
            options = served.store.options(record)
            if not options or agrees(served.study, options):
                found.append((record, by_series[first]))
    newest = max(found, key=lambda pair: pair[0].gated, default=None)
    found = [pair for pair in found if newest and pair[1].edition == newest[1].edition]
    actions = [set(record.profile.actions if record.profile else ()) for record, _ in found]
    every, checked = set[str]().union(*actions), []
    for (record, evidence), own in zip(found, actions, strict=True):
        reason = unsettled.get(record.id)
        if evidence.counts_actions and (lacking := every - own):
            reason = (
                f"It lacks {listing(sorted(lacking), 3)}, which other windows have, so an even "
                "choice means something else in it. List the actions with `actions`."
            )
        if reason:
            evidence = evidence.model_copy(update={"verdict": "unreliable", "reason": reason})
        checked.append((_run(served, record), evidence))
    return checked


def _run(served: Served, record: Record) -> Run:
    if record.window:
        label = record.window.label(served.study.timezone)
    else:
        label = f"{record.gated.astimezone(served.calendar.zone):%F %H:%M}"
    return Run(
        label=label,
        status=record.status,
        rows=record.rows,
        findings=record.findings,
        folder=str(served.store.folder(record)),
    )


def _series(
    served: Served, name: str, metric: str, found: list[tuple[Run, Evidence]], accumulates: bool
) -> Series:
    study, latest = served.study, found[-1][1]
    series = Series(
        candidate=name,
        metric=metric,
        id=found[0][1].series + latest.edition,
        method="latest",
        lift=latest.lift,
        value=latest.value,
        verdict=latest.verdict,
        reasons=[latest.reason],
        points=[
            Point(label=r.label, rows=r.rows, lift=e.lift, verdict=e.verdict) for r, e in found
        ],
    )
    if accumulates:
        level = simultaneous(study.level, len(study.contenders))
        _accumulate(series, [evidence for _, evidence in found], study, level)
    return series


def _accumulate(series: Series, evidence: list[Evidence], study: Study, level: float) -> None:
    """An unreliable window adds no confidence, but it may take some away.

    It may be broken, so a verdict must hold without it. Or it may hold the rare heavy weights
    that the other windows lack, so the verdict must hold with it too.
    """
    exact = all(window.totals.bets for window in evidence if window.totals)
    trusted, every = (Sum(study.reward_range if exact else None) for _ in range(2))
    for point, window in zip(series.points, evidence, strict=True):
        if window.totals:
            every.add(window.totals)
            if window.verdict != "unreliable":
                trusted.add(window.totals)
                series.value = window.value
        point.so_far = trusted.lift(level)
        if len(every.windows) > len(trusted.windows):
            point.so_far = widened(point.so_far, every.lift(level))
    series.method, series.lift = "exact" if exact else "asymptotic", series.points[-1].so_far
    largest = max((totals.largest for totals in every.windows), default=0)
    goal = Goal.of(study, series.metric, largest)
    checks = [*_doubts(series, evidence), *_reversal(series)]
    checks += _weight_checks(trusted, goal, series.lift, level)
    decision = decide(goal, series.lift, checks, sum(p.rows for p in series.points), level)
    series.verdict, series.reasons = decision.verdict, [text for _, text in decision.reasons]
    if shocks := trusted.shocks:
        daily = len(trusted.windows) > shocks.periods
        series.reasons.append(shocks.sentence("days" if daily else "windows"))


def _doubts(series: Series, evidence: list[Evidence]) -> list[Check]:
    doubted = [
        (p, e) for p, e in zip(series.points, evidence, strict=True) if e.verdict == "unreliable"
    ]
    if not doubted:
        return []
    most = 2 * sum(point.rows for point, _ in doubted) >= sum(p.rows for p in series.points)
    point, latest = doubted[-1]
    return [
        Check(
            name="windows reliable",
            status="fail" if most else "warn",
            message=f"Unreliable windows, which can only widen the interval: {len(doubted)} of "
            f"{len(evidence)}. The latest is {point.label}: {latest.reason}",
            remedy="Mend such windows and run them again; if they are small, use a longer window.",
        )
    ]


def _reversal(series: Series) -> list[Check]:
    """A candidate in the log's own columns can be retrained with no other sign."""
    trusted = [point for point in series.points if point.verdict != "unreliable"]
    if len(trusted) < 2:
        return []
    before, last = trusted[-2:]  # the reversal itself may widen the sequence until it has no side
    if _side(last.lift) * (_side(series.lift) or _side(before.so_far)) >= 0:
        return []
    return [
        Check(
            name="windows agree",
            status="fail",
            message=f"The lift of {last.label} is clearly the opposite of the earlier windows'.",
            remedy="If the candidate or the traffic has changed, raise `version`.",
        )
    ]


def _side(lift: Interval) -> int:
    return ((lift.low or 0) > 0) - ((lift.high or 0) < 0)


def _weight_checks(total: Sum, goal: Goal, lift: Interval, level: float) -> list[Check]:
    """Propensities that are slightly off pass in each window, and add up to a false lift."""
    gain = goal.gain(lift)
    if gain is None or gain[0] <= 0 <= gain[2]:
        return []
    excess = total.excess_weight(level)
    if (excess.low or 0) <= 1e-9 and (excess.high or 0) >= -1e-9:
        return []
    sizes = [totals.size for totals in total.windows]
    at_stake = np.average([totals.at_stake for totals in total.windows], weights=sizes)
    if not drift_matters(abs(excess.point or 0), float(at_stake), gain[0], gain[2]):
        return []
    return [
        Check(
            name="mean weight",
            status="fail",
            message=f"Over all windows the mean weight is off by {excess.point:+.3g}, "
            "which is enough to explain the lift.",
            remedy="Check that the logged propensities are the true ones, unrounded.",
        )
    ]


def _weigh(study: Study, series: list[Series]) -> dict[str, NextStep]:
    """Apply the guardrails, and find each candidate's next step, as a single run does."""
    goals = {metric: Goal.of(study, metric, 0) for metric in study.metric_names}
    by_case = {(each.candidate, each.metric): each for each in series}
    level = simultaneous(study.level, len(study.contenders))
    result = ResultFields(gate=Gate(passed=True, checks=[]))
    judged = {
        name: {m: _outcome(by_case.get((name, m)), goal, level) for m, goal in goals.items()}
        for name in dict.fromkeys(each.candidate for each in series)
    }
    for own in judged.values():
        apply_guardrails(own, goals)
    for metric, goal in goals.items():
        result.metrics[metric] = MetricResult(
            baseline=Interval(),
            lower_is_better=goal.sign < 0,
            guardrail=goal.guardrail,
            limit=goal.limit,
            either_way=goal.either_way,
            margin=goal.tolerated,
            policies={name: own[metric] for name, own in judged.items()},
        )
    for found in findings(result, list(goals)):
        if each := by_case.get((found.name, found.metric)):
            each.verdict, each.reasons = found.policy.verdict, found.policy.reasons
            each.guardrail, each.standing = found.outcome.guardrail, found.standing
    return next_steps(result)


def _outcome(series: Series | None, goal: Goal, level: float) -> PolicyResult:
    outcome = partial(PolicyResult, estimator="", estimates={}, diagnostics=Diagnostics())
    if series is None:
        reasons = [f"There is no result on {goal.metric!r} yet."]
        return outcome(value=Interval(), lift=Interval(), verdict="unreliable", reasons=reasons)
    rows = sum(point.rows for point in series.points[-1 if series.method == "latest" else 0 :])
    needed = decide(goal, series.lift, [], rows, level).rows_needed
    shared = series.model_dump(include={"value", "lift", "verdict", "reasons"})
    return outcome(**shared, rows_needed=needed)
