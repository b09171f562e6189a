"""What every view says of a result, in the order in which it matters."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from ope_lib.redact import public, redact
from ope_lib.report.plan import plan_sentences
from ope_lib.result_fields import Check, MetricResult, PolicyResult, ResultFields
from ope_lib.words import formatting
from ope_lib.words.text import counted, label, plain, quoted, some

ESTIMATED = (
    "The propensities are estimated, not logged. Verdicts hold only if the features cover all "
    "that drove the logger."
)

_ORDER = ("better", "inconclusive", "worse", "unreliable")
_CLAIMS = {
    "better": "{name} is better than {against} on {metric}",
    "worse": "{name} is worse than {against} on {metric}",
    "inconclusive": "The log does not make the case for {name} over {against} on {metric}",
    "unreliable": "The log cannot judge {name} on {metric}",
}


@dataclass(frozen=True)
class Finding:
    """One candidate on one metric."""

    name: str
    metric: str
    policy: PolicyResult
    outcome: MetricResult
    against: str

    @property
    def trusted(self) -> bool:
        return self.policy.verdict != "unreliable"

    @property
    def title(self) -> str:
        return f"{quoted(self.name)} on {quoted(self.metric)}"

    @property
    def claim(self) -> str:
        return _CLAIMS[self.policy.verdict].format(
            name=quoted(self.name), against=self.against, metric=quoted(self.metric)
        )

    @property
    def reasons(self) -> list[str]:
        """Less what the figures or the next step repeat."""
        without_remedy = {check.text: check.message for check in self._failures}
        return [
            without_remedy.get(reason, reason)
            for kind, reason in zip(self.policy.reason_kinds, self.policy.reasons, strict=True)
            if kind not in ("lift", "step", "estimated")
        ]

    @property
    def next_step(self) -> str:
        """With the remedy of every failed check. Checks share remedies, which are said once."""
        steps = " ".join([self.policy.next_step, *(check.remedy or "" for check in self._failures)])
        return " ".join(dict.fromkeys(re.split(r"(?<=\.) +", steps.strip())))

    @property
    def value(self) -> str:
        """To the same place as the lift, so that the two add up."""
        return formatting.point(self.policy.value, like=self.policy.lift if self.trusted else None)

    @property
    def balance(self) -> str | None:
        if not (features := self.policy.diagnostics.balance):
            return None
        before = max(abs(each.before or 0) for each in features)
        after = max(abs(each.after or 0) for each in features)
        return (
            f"The features' largest imbalance is {before:.2f} standard deviations before "
            f"weighting, and {after:.2f} after."
        )

    @property
    def _failures(self) -> list[Check]:
        return [check for check in self.policy.audit if check.status == "fail"]

    @property
    def brief(self) -> str:
        """The verdict, with its lift unless that is not to be trusted."""
        lift = f", {formatting.with_span(self.policy.lift, signed=True)}" if self.trusted else ""
        return f"{label(self.name)} on {label(self.metric)}: {self.policy.verdict}{lift}"


def against(result: ResultFields) -> str:
    return "production" if result.baseline is None else quoted(result.baseline)


def goals(result: ResultFields) -> list[str]:
    """The metrics that candidates are to improve. A study of guardrails alone is judged on them."""
    chosen = [metric for metric, outcome in result.metrics.items() if not outcome.guardrail]
    return chosen or list(result.metrics)


def guardrails(result: ResultFields) -> list[str]:
    return [metric for metric in result.metrics if metric not in goals(result)]


def ranked(result: ResultFields) -> list[str]:
    """The candidates, the most promising on the first goal first."""
    if not result.metrics:
        return []
    first = result.metrics[goals(result)[0]]

    def rank(name: str) -> tuple[int, float]:
        policy = first.policies[name]
        lift = 0 if policy.verdict == "unreliable" else policy.lift.point or 0
        return _ORDER.index(policy.verdict), lift if first.lower_is_better else -lift

    return sorted(first.policies, key=rank)


def finding(result: ResultFields, name: str, metric: str) -> Finding:
    outcome = result.metrics[metric]
    return Finding(name, metric, outcome.policies[name], outcome, against(result))


def findings(result: ResultFields, metrics: list[str] | None = None) -> list[Finding]:
    """By candidate, then by metric; on the goals unless told otherwise."""
    metrics = goals(result) if metrics is None else metrics
    return [finding(result, name, metric) for name in ranked(result) for metric in metrics]


def terms(outcome: MetricResult) -> list[str]:
    """What a metric asks of a candidate, beyond that more is better."""
    margin = "may worsen by {}" if outcome.guardrail else "smallest worthwhile gain {}"
    margin = "may move by {}" if outcome.either_way else margin
    return [
        *(["guardrail"] if outcome.guardrail else []),
        *([] if outcome.limit is None else [f"limit {formatting.number(outcome.limit)}"]),
        *([outcome.expression] if outcome.expression else []),
        *(["no direction stated"] if outcome.either_way else []),
        *(["lower is better"] if outcome.lower_is_better else []),
        *([margin.format(formatting.number(outcome.margin))] if outcome.margin else []),
    ]


def metric_title(metric: str, outcome: MetricResult) -> str:
    asked = "; ".join(terms(outcome))
    return quoted(metric) + (f" ({asked})" if asked else "")


def confidence(result: ResultFields) -> str:
    return f"{100 * result.level:.6g}%"


def interval_note(result: ResultFields) -> str:
    level, count = confidence(result), len(ranked(result))
    if count == 1:
        return f"Intervals have {level} confidence."
    return f"Lift intervals hold for all {count} candidates at once, with {level} confidence."


def rows_note(result: ResultFields) -> str:
    rows = result.rows
    if not result.gate.passed:
        return f"{counted(rows.read, 'row')} read."
    units = f" from {rows.units:,} values of {quoted(result.unit)}" if result.unit else ""
    left_out = sum(rows.left_out.values())
    return f"{counted(rows.used, 'row')}{units}" + (
        f"; {left_out:,} left out." if left_out else "."
    )


def gate_note(result: ResultFields) -> str:
    checks, failures = result.gate.checks, result.gate.failures
    if failures:
        return (
            f"The data gate failed on {counted(len(failures), 'check')}, so nothing was estimated."
        )
    warnings = sum(check.status == "warn" for check in checks)
    warned = f", with {counted(warnings, 'warning')}" if warnings else ""
    return f"The log passed the data gate's {counted(len(checks), 'check')}{warned}."


def tally(found: list[Finding]) -> str:
    counts = Counter[str](each.policy.verdict for each in found)
    return ", ".join(f"{counts[word]} {word}" for word in _ORDER if word in counts)


def summary(result: ResultFields, most: int = 4) -> list[str]:
    """The result in a few short sentences, which may be stored or sent."""
    if not result.metrics:
        first = [plain(public(check.message, check.example)) for check in result.gate.failures[:1]]
        return [gate_note(result), *first]
    found = findings(result)
    lines = pick_lines(result)[:1] + [f"{each.brief}." for each in found[:most]]
    if rest := found[most:]:
        lines.append(f"The rest: {tally(rest)}.")
    return lines + _qualifications(result)


def in_brief(result: ResultFields) -> list[str]:
    """What `print` shows: each verdict, why any is withheld, and what was left out."""
    lines = [] if result.metrics else [gate_note(result)]
    for found in findings(result, [*goals(result), *guardrails(result)]):
        asked = "; ".join(terms(found.outcome))
        lines.append(found.brief + (f" ({asked})." if asked else "."))
        if found.policy.verdict in ("inconclusive", "unreliable"):
            lines += [f"  {reason}" for reason in found.reasons]
    lines += pick_lines(result) + _qualifications(result)
    lines += plan_sentences(result.plan) if result.plan else []
    lines += [check.text for check in flagged(result)]
    return [plain(redact(line)) for line in [*lines, *left_out(result)]]


def pick_lines(result: ResultFields) -> list[str]:
    if (selection := result.selection) is None:
        return []
    if selection.pick is None:
        return ["None is selected: each candidate is unreliable, or vetoed by a guardrail."]
    policy, others = selection.honest[selection.metric], selection.not_ruled_out
    lift = formatting.with_span(policy.lift, signed=True)
    lines = [
        f"Selected: {quoted(selection.pick)}, {policy.verdict} on {quoted(selection.metric)}. With "
        f"the luck of being picked taken out, its lift over {against(result)} is {lift}.",
        f"Cannot be ruled out: {some(list(map(label, others)))}."
        if others
        else "No other that could be picked is as good.",
    ]
    if barred := list(map(label, selection.barred)):
        lines.append(f"Unreliable or vetoed, and so passed over: {some(barred)}.")
    return lines


def flagged(result: ResultFields) -> list[Check]:
    return [*result.gate.failures, *(c for c in result.gate.checks if c.status == "warn")]


def left_out(result: ResultFields) -> list[str]:
    return [f"Rows left out: {n:,} ({cause})." for cause, n in result.rows.left_out.items()]


def _qualifications(result: ResultFields) -> list[str]:
    return [
        *([f"Lifts are over {against(result)}."] if result.baseline is not None else []),
        *(["The propensities are estimated."] if result.propensity == "estimated" else []),
    ]
