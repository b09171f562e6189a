"""One next step for each candidate, which weighs all its metrics and guardrails.

It follows from the stored verdicts and intervals alone, so a result of any release has it.
"""

from __future__ import annotations

from typing import get_args

from ope_lib.guardrails import Guardrail, Objection
from ope_lib.result_fields import NextStep, PolicyResult, ResultFields, StepKind
from ope_lib.words import formatting
from ope_lib.words.text import quoted

INSTRUCTIONS: dict[StepKind, str] = {
    "test": "Take it to an A/B test.",
    "hold": "Hold it back.",
    "log_more": "Log more rows.",
    "leave": "Leave it.",
    "trade_off": "Do not deploy it unless the gain is worth the loss.",
    "reject": "Do not deploy it.",
    "mend": "Do not act on these numbers.",
}


def goals(result: ResultFields) -> list[str]:
    """The metrics that candidates are to improve. A study of guardrails alone is judged on them."""
    chosen = [metric for metric, outcome in result.metrics.items() if not outcome.guardrail]
    return chosen or list(result.metrics)


def next_steps(result: ResultFields) -> dict[str, NextStep]:
    """The most promising candidate first: by its step, then by its lift on the first goal."""
    if not result.metrics:
        return {}
    first = result.metrics[goals(result)[0]]
    steps = {name: _Candidate(result, name).next_step() for name in first.policies}

    def rank(name: str) -> tuple[int, float]:
        policy = first.policies[name]
        lift = 0 if policy.verdict == "unreliable" else policy.lift.point or 0
        return get_args(StepKind).index(steps[name].kind), lift if first.lower_is_better else -lift

    return {name: steps[name] for name in sorted(steps, key=rank)}


def write_next_steps(result: ResultFields) -> None:
    """So that a candidate has the same step whichever of its metrics is asked."""
    for name, step in next_steps(result).items():
        for outcome in result.metrics.values():
            outcome.policies[name].next_step = step.action


def objection(result: ResultFields, name: str, metric: str) -> Objection | None:
    outcome = result.metrics[metric]
    guardrail = Guardrail.of(metric, outcome)
    return guardrail.objection(outcome.policies[name]) if outcome.guardrail else None


class _Candidate:
    def __init__(self, result: ResultFields, name: str) -> None:
        self.result, self.name = result, name
        self.on = {metric: outcome.policies[name] for metric, outcome in result.metrics.items()}
        self.picked = name == result.selected
        if result.selection and self.picked:
            self.on |= result.selection.honest
        self.objections = {m: found for m in self.on if (found := objection(result, name, m))}
        self.goals = {metric: self.on[metric] for metric in goals(result)}
        self.gains = [m for m, p in self.goals.items() if p.verdict == "better" or p.held_back]

    def next_step(self) -> NextStep:
        """A sure harm settles it, even where another metric cannot be judged."""
        losses = [m for m, policy in self.goals.items() if policy.verdict == "worse"]
        unjudged = [m for m, policy in self.on.items() if policy.verdict == "unreliable"]
        gained = f"It gains on {self._changes(self.gains)}." if self.gains else ""
        lost = f"It loses on {self._changes(losses)}." if losses else ""
        if harmed := [m for m, found in self.objections.items() if found.kind == "harmed"]:
            return self._objected("reject", harmed, gained, lost)
        if losses and not self.gains:
            return _step("reject", losses, [lost])
        if unjudged:
            return _mend(unjudged, self.on[unjudged[0]], lost)
        if losses:
            objected = (found.reason for found in self.objections.values())
            return _step("trade_off", [*self.gains, *losses], [gained, lost, *objected])
        if not self.gains:
            return self._undecided()
        if self.objections:
            return self._objected("hold", list(self.objections), gained)
        if held := [self.on[m].reasons[0] for m in self.gains if self.on[m].held_back]:
            return _step("hold", self.gains, [gained, held[0]], "Learn it again on recent rows.")
        return _step("test", self.gains, [gained, *map(self._risk, self.goals)])

    def _objected(self, kind: StepKind, metrics: list[str], *changes: str) -> NextStep:
        found = [self.objections[metric] for metric in metrics]
        return _step(kind, metrics, [*changes, *(each.reason for each in found)], found[0].remedy)

    def _undecided(self) -> NextStep:
        reasons = [f"It is inconclusive on {self._changes(list(self.goals))}."]
        reasons += [found.reason for found in self.objections.values()]
        own = {metric: self.result.metrics[metric].policies[self.name] for metric in self.goals}
        if not (
            needed := {m: policy.rows_needed for m, policy in own.items() if policy.rows_needed}
        ):
            return _step(
                "leave",
                list(own),
                reasons,
                "No practical number of rows would show a worthwhile gain.",
            )
        soonest = min(needed, key=needed.__getitem__)
        which = f" {quoted(soonest)}" if len(own) > 1 else ""
        more = f"If the estimate is right, about {needed[soonest]:,} more rows would decide{which}"
        more += (
            ", if they come from new periods." if "periods" in own[soonest].reason_kinds else "."
        )
        # The pick's own estimate is a lucky one, and would ask for too few.
        return _step(
            "log_more", [soonest], reasons, "`ope plan` says how many." if self.picked else more
        )

    def _changes(self, metrics: list[str]) -> str:
        return " and ".join(f"{quoted(metric)} ({change(self.on[metric])})" for metric in metrics)

    def _risk(self, metric: str) -> str:
        lift, lower = self.on[metric].lift, self.result.metrics[metric].lower_is_better
        if (worst := lift.ends[1] if lower else -lift.ends[0]) > 0:
            most = formatting.number(worst, 2)
            return f"Watch {quoted(metric)}, which could get worse by as much as {most}."
        return ""


def change(policy: PolicyResult) -> str:
    """In percent, where the baseline has a size."""
    share = formatting.relative(policy.relative_lift)
    return formatting.point(policy.lift, signed=True) if share == formatting.MISSING else share


def _mend(metrics: list[str], policy: PolicyResult, lost: str) -> NextStep:
    if failed := [check for check in policy.audit if check.status == "fail"]:
        return _step("mend", metrics, [failed[0].message, lost], failed[0].remedy or "")
    return _step("mend", metrics, [policy.reasons[0], lost])


def _step(kind: StepKind, metrics: list[str], reasons: list[str], remedy: str = "") -> NextStep:
    action, reason = f"{INSTRUCTIONS[kind]} {remedy}".strip(), " ".join(filter(None, reasons))
    return NextStep(kind=kind, action=action, reason=reason, metrics=metrics)
