"""From the totals to all that is said of one candidate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit import mean_weight
from ope_lib.audit.compound_metrics import clear_of_zero, enough_beyond
from ope_lib.audit.diagnostic import Diagnostic, found
from ope_lib.conclude.breakdowns import Clipping, action_shifts, exploration
from ope_lib.conclude.sensitivity import Exposure, KnownCause, hidden_cause
from ope_lib.conclude.slices import slices
from ope_lib.conclude.verdict import Goal, apply_guardrails, decide
from ope_lib.estimators import formulas
from ope_lib.inference.intervals import fieller, simultaneous, widened, within
from ope_lib.inference.joint import joint_level
from ope_lib.result_fields import Check, Diagnostics, Estimate, Interval, PolicyResult
from ope_lib.scoring.batch import PERIODS, Scorer
from ope_lib.scoring.compound import Compound, arm_of
from ope_lib.scoring.contrasts import Arm
from ope_lib.scoring.statistics import Counts, Estimates
from ope_lib.scoring.totals import Case, Key, Totals


@dataclass(frozen=True, eq=False)
class ScoredLog:
    """The whole log, scored and summed."""

    scorer: Scorer
    totals: Totals
    diagnostics: Sequence[type[Diagnostic]]
    ranges: dict[str, tuple[float, float]]  # by metric: what a policy's value can be
    _levels: dict[tuple[str, bool, bool], float] = field(default_factory=dict)
    _arms: dict[tuple[str, str], Arm] = field(default_factory=dict)
    _leads: dict[tuple[str, str, str], Interval] = field(default_factory=dict)

    def case(self, policy: str, metric: str) -> Case:
        return Case(self.scorer, self.totals, policy, metric)

    def arm(self, policy: str, metric: str) -> Arm:
        if (policy, metric) not in self._arms:
            self._arms[policy, metric] = arm_of(self.case(policy, metric))
        return self._arms[policy, metric]

    def lead(self, policy: str, rival: str, metric: str) -> Interval:
        """One candidate's value less another's, with an interval that holds for all pairs."""
        if policy > rival:
            behind = self.lead(rival, policy, metric)
            point, high, low = (x and -x for x in (behind.point, behind.low, behind.high))
            return Interval(point=point, low=low, high=high)
        if (key := (policy, rival, metric)) not in self._leads:
            ours, theirs = self.arm(policy, metric), self.arm(rival, metric)
            self._leads[key] = ours.less(theirs, self.level(metric, ours, theirs))
        return self._leads[key]

    def influence(self, metric: str, lift: bool = True) -> Floats:
        """Candidates × buckets: on each one's lift, or else on its value."""
        arms = (self.arm(name, metric) for name in self.scorer.checked.study.contenders)
        return np.array([a.influence - a.baseline.influence if lift else a.influence for a in arms])

    def level(self, metric: str, arm: Arm, rival: Arm | None = None, lift: bool = True) -> float:
        """At which all candidates' lifts hold at once; or their values; or, with a `rival`, all
        pairs' differences. The buckets' correlation is not that of a bound, nor of periods' shocks.
        """
        study, count = arm.case.study, len(arm.case.study.contenders)
        if count == 1 or study.interval == "bound" or (lift and arm.shocks(rival or arm.baseline)):
            return simultaneous(study.level, count * (count - 1) // 2 if rival else count)
        if (key := (metric, lift, rival is not None)) not in self._levels:
            self._levels[key] = joint_level(self.influence(metric, lift), study.level, key[2])
        return self._levels[key]

    def joint_value(self, metric: str, arm: Arm) -> Interval:
        """With an interval that holds for all candidates at once, and in periods to come."""
        found = arm.value(level := self.level(metric, arm, lift=False))
        if found.point is not None and (varied := arm.shocks(arm.baseline)):
            found = widened(found, varied[0].around(found.point, level))
        return within(found, *self.range(arm))

    def value(self, arm: Arm) -> Interval:
        return within(arm.value(arm.case.study.level), *self.range(arm))

    def range(self, arm: Arm) -> tuple[float, float]:
        unknown = arm.estimator.users_own or isinstance(arm, Compound)
        return (-np.inf, np.inf) if unknown else self.ranges[arm.case.metric]


def judge_candidate(scored: ScoredLog, policy: str) -> dict[str, PolicyResult]:
    """By metric."""
    study = scored.scorer.checked.study
    arms = {metric: scored.arm(policy, metric) for metric in study.metric_names}
    goals = {metric: Goal.of(study, metric, arm.largest) for metric, arm in arms.items()}
    audit, first = _Audit(scored.diagnostics), next(iter(arms.values())).case
    tests = filter(None, map(first.get, scored.diagnostics))
    figures = Diagnostics(**{k: v for test in tests for k, v in test.figures(first).items()})
    results = {m: _judge(scored, arms[m], goal, audit, figures) for m, goal in goals.items()}
    apply_guardrails(results, goals)
    return results


class _Audit:
    def __init__(self, diagnostics: Sequence[type[Diagnostic]]) -> None:
        self._diagnostics = diagnostics
        self._done: dict[Key, list[Check]] = {}

    def checks(self, case: Case, lift: Interval) -> list[Check]:
        """The candidate's, and those that a named baseline fails."""
        own, baseline = self._of(case, lift), case.study.baseline
        return own + [
            check.model_copy(update={"message": f"For the baseline {baseline!r}: {check.message}"})
            for check in (self._of(case.of(baseline), lift) if baseline else [])
            if check.status == "fail" and check not in own
        ]

    def _of(self, case: Case, lift: Interval) -> list[Check]:
        checks = []
        for test in filter(None, map(case.get, self._diagnostics)):
            if (key := case.key(type(test))) not in self._done:
                self._done[key] = list(test.checks(case, lift))
            checks += self._done[key]
        return checks


def _judge(
    scored: ScoredLog, arm: Arm, goal: Goal, audit: _Audit, figures: Diagnostics
) -> PolicyResult:
    case, level = arm.case, scored.level(goal.metric, arm)
    reported = case.scorer.estimators.reported
    deciding, compound = arm.estimator.name, isinstance(arm, Compound)
    names = [deciding] if isinstance(arm, Compound) and arm.tails else case[Estimates].scores
    arms = {n: arm if n == deciding else replace(arm, estimator=reported[n]) for n in names}
    estimates = {name: _estimate(scored, each, level) for name, each in arms.items()}
    chosen = estimates[deciding]
    checks = [*enough_beyond(arm), *clear_of_zero(arm)]
    for part in arm.parts:
        own = part.less(part.baseline, level) if compound else chosen.lift
        checks += [check for check in audit.checks(part.case, own) if check not in checks]
    value, lift, relative, impossible = _possible(scored, arm, chosen, level)
    checks += impossible
    if goal.limit is not None:  # or one of many would get within it by luck
        value = scored.joint_value(goal.metric, arm)
    rows = case.scorer.checked.profile.trials or int(case[Counts].action_rows.sum())
    judged = decide(goal, lift, checks, rows, level)
    reasons, odds, known = judged.reasons, None, case.get(KnownCause)
    if judged.verdict != "unreliable" and (periods := _periods(arm, bool(judged.slack))):
        reasons.append(("periods", periods))
    if exposure := case.get(Exposure):
        holds = "this holds only if the features cover all that drove the logger"
        reasons.append(("estimated", f"The propensities are estimated, so {holds}."))
        if judged.slack and not compound:
            odds = exposure.confounding(case, lift.ends[0] > 0, judged.slack)
        if odds:
            reasons.append(("confounding", hidden_cause(odds, known)))
    if caveat := arm.estimator.caveat:
        reasons.append(("estimator", f"The estimate is {deciding}. {caveat}"))
    sliced, clipping = slices(arm) if arm.sliced else {}, None if compound else case.get(Clipping)
    others = [name for name in case.study.contenders if name != case.policy]
    covered = not any((check.name, check.status) == (mean_weight.NAME, "fail") for check in checks)
    return PolicyResult(
        estimator=deciding,
        value=value,
        lift=lift,
        relative_lift=relative,
        verdict=judged.verdict,
        reasons=[text for _, text in reasons],
        reason_kinds=[kind for kind, _ in reasons],
        rows_needed=judged.rows_needed,
        confounding=odds,
        known_confounding={known.feature: known.odds} if known else {},
        estimates=estimates,
        diagnostics=figures,
        audit=checks,
        versus={name: scored.lead(case.policy, name, goal.metric) for name in others},
        clipping=clipping.curve(case) if clipping else [],
        periods=sliced.pop(PERIODS, []),
        segments=sliced,
        actions=action_shifts(case, gained=not compound),
        exploration=[] if figures.steps else exploration(case, covered),
    )


def _periods(arm: Arm, decided: bool) -> str | None:
    periods, varied = arm.case.scorer.periods, arm.shocks(arm.baseline)
    said = [varied[0].sentence(varied[1])] if varied else []
    if decided and periods and list(periods.groupings) == ["hours"]:
        said.append("The log is too short to show how the lift varies from day to day.")
    return " ".join(said) or None


def _estimate(scored: ScoredLog, arm: Arm, level: float) -> Estimate:
    """The textbook formula, unclipped. Only its interval keeps to what is possible."""
    estimator, point = arm.estimator, arm.score().value
    if estimator.formula is formulas.dm:  # its sampling error says nothing of its bias
        value, lift = Interval(point=point), Interval(point=point - arm.baseline.score().value)
    else:
        value, lift = arm.value(arm.case.study.level), arm.less(arm.baseline, level)
        least, most = scored.range(arm)
        value = within(value, least, most) if least <= point <= most else value
    tuned = arm.case[Estimates].tuned[estimator.name] if estimator.parameter is None else None
    return Estimate(**dict(value), lift=lift, caveat=estimator.caveat, tuned=tuned)


def _possible(
    scored: ScoredLog, arm: Arm, chosen: Estimate, level: float
) -> tuple[Interval, Interval, Interval, list[Check]]:
    """The value, lift and relative lift, moved to the nearest figures that can be true."""
    (least, most), base = scored.range(arm), arm.baseline.score()
    value, against = within(chosen, least, most), scored.value(arm.baseline)
    moved = np.nan_to_num(
        np.clip(arm.score().value, least, most) - np.clip(base.value, least, most)
    )
    low, high = np.nan_to_num(against.ends, nan=against.point or 0)
    lift = within(chosen.lift, least - high, most - low)
    relative = fieller(arm.score() - base, base * np.sign(base.value), chosen.lift, level)
    if (value.point, against.point) != (chosen.point, base.value) and lift.point is not None:
        lift = lift.model_copy(update={"point": moved})
        relative.point = moved / abs(against.point) if against.point else None
    relative = within(relative, -1 if least >= 0 else -np.inf, np.inf)
    if not (chosen.ends[1] < least or chosen.ends[0] > most):
        return value, lift, relative, []
    message = f"The estimate, {chosen.point:.4g}, is one that no policy can have."
    remedy = "Check the propensities and the predictions, or decide by snips."
    return value, lift, relative, [found("value possible", True, message, remedy)]
