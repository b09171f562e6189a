"""What every view says of a result, in the order in which it matters."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from ope_lib.guardrails import Guardrail
from ope_lib.next_steps import INSTRUCTIONS, goals, next_steps
from ope_lib.redact import public
from ope_lib.result_fields import Check, Interval, MetricResult, PolicyResult, ResultFields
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
    def claim(self) -> str:
        return _CLAIMS[self.policy.verdict].format(
            name=quoted(self.name), against=self.against, metric=quoted(self.metric)
        )

    @property
    def reasons(self) -> list[str]:
        """Less what the figures or the next step repeat."""
        return [
            reason
            for kind, reason in zip(self.policy.reason_kinds, self.policy.reasons, strict=True)
            if kind not in ("lift", "step", "estimated")
        ]

    @property
    def standing(self) -> str:
        """In a word or two. A guardrail's verdict is only its direction, so it gives its own."""
        if self.outcome.guardrail:
            found = Guardrail.of(self.metric, self.outcome).objection(self.policy)
            return found.kind if found else "no objection"
        return "held back" if self.policy.held_back else self.policy.verdict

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
    def brief(self) -> str:
        """The verdict, with its lift unless that is not to be trusted."""
        lift = f", {formatting.with_span(self.policy.lift, signed=True)}" if self.trusted else ""
        held = ", held back" if self.policy.held_back else ""
        return f"{label(self.name)} on {label(self.metric)}: {self.policy.verdict}{held}{lift}"


def against(result: ResultFields) -> str:
    return "production" if result.baseline is None else quoted(result.baseline)


def anchor(result: ResultFields, name: str) -> str:
    """Of the candidate's evidence. It holds none of the user's text."""
    return f"candidate-{list(next(iter(result.metrics.values())).policies).index(name) + 1}"


def goals_first(result: ResultFields) -> list[str]:
    """Every metric, with the guardrails last."""
    return list(dict.fromkeys([*goals(result), *result.metrics]))


def finding(result: ResultFields, name: str, metric: str) -> Finding:
    outcome = result.metrics[metric]
    return Finding(name, metric, outcome.policies[name], outcome, against(result))


def without_luck(result: ResultFields, found: Finding) -> Finding:
    """As its next step takes it: the pick is valued without the luck of being picked."""
    picked = result.selection if found.name == result.selected else None
    return replace(found, policy=picked.honest[found.metric]) if picked else found


def baseline_value(result: ResultFields, metric: str) -> str:
    """A candidate's is an estimate too, and one that no lift vouches for is not to be quoted."""
    outcome = result.metrics[metric]
    vouched = any(policy.verdict != "unreliable" for policy in outcome.policies.values())
    return formatting.point(outcome.baseline if vouched or result.baseline is None else Interval())


def findings(result: ResultFields, metrics: list[str] | None = None) -> list[Finding]:
    """By candidate, then by metric; on the goals unless told otherwise."""
    metrics = goals(result) if metrics is None else metrics
    return [finding(result, name, metric) for name in next_steps(result) for metric in metrics]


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
    level, count = confidence(result), len(next_steps(result))
    if count == 1:
        return f"Intervals have {level} confidence."
    who = "both" if count == 2 else f"all {count}"
    return f"Lift intervals hold for {who} candidates at once, with {level} confidence."


def rows_note(result: ResultFields) -> str:
    rows = result.rows
    if not result.gate.passed:
        return f"{counted(rows.read, 'row')} read."
    units = f" from {rows.units:,} values of {quoted(result.unit)}" if result.unit else ""
    dropped = f"; {count:,} left out" if (count := sum(rows.left_out.values())) else ""
    return f"{counted(rows.used, 'row')}{units}{dropped}."


def time_note(result: ResultFields) -> str:
    """When the decisions were made, and when they were judged."""
    said = []
    if time := result.time:
        ends = dict.fromkeys(end[:16].replace("T", " ") for end in (time.first, time.last))
        strays = f", but for {counted(time.strays, 'row')} dated far outside that"
        said.append(f"Logged {' to '.join(ends)} ({time.zone}){strays if time.strays else ''}.")
    if date := result.provenance.date:
        said.append(f"Run on {date}.")
    return " ".join(said)


def bad_rows(check: Check) -> list[str]:
    """After the first, which its message names."""
    more = "; ".join(check.more_examples)
    return [f"The next bad rows: {more}."] if more else []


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
    steps, lines = list(next_steps(result).items()), pick_lines(result)[:1]
    shown = max(1, most // len(goals(result)))
    for name, step in steps[:shown]:
        own = (without_luck(result, finding(result, name, metric)) for metric in goals(result))
        lines += [f"{found.brief}." for found in own]
        lines += [INSTRUCTIONS[step.kind]] if len(result.metrics) > 1 else []
    if rest := findings(result)[shown * len(goals(result)) :]:
        lines.append(f"The rest: {tally(rest)}.")
    lines += [f"Lifts are over {against(result)}."] if result.baseline is not None else []
    return lines + (["The propensities are estimated."] if result.propensity == "estimated" else [])


def caveats(result: ResultFields) -> list[str]:
    """What qualifies the verdicts, beyond their next steps. One that they share is said once."""
    sharing: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    steps = next_steps(result)
    for found in findings(result, goals_first(result)):
        policy, step = found.policy, steps[found.name]
        said, shorter = f"{step.action} {step.reason}", {}
        for check in policy.audit:
            parts = (part for part in (check.message, check.remedy or "") if part not in said)
            shorter[check.text] = " ".join(parts)
        unsaid = ["lift", "step", "estimated", "guardrail"]
        unsaid += ["doubt"] if policy.verdict == "inconclusive" else []
        for kind, reason in zip(policy.reason_kinds, policy.reasons, strict=True):
            if kind not in unsaid and (text := shorter.get(reason, reason)) not in said:
                sharing[text][found.name].append(found.metric)

    lines = []
    for text, metrics in sharing.items():
        alike = defaultdict(list)
        for name, on in metrics.items():
            alike[tuple(on)].append(quoted(name))
        whose = [
            ("Every candidate" if len(names) == len(steps) > 1 else some(names, 3))
            + (f" on {', '.join(map(quoted, on))}" if len(on) < len(result.metrics) else "")
            for on, names in alike.items()
        ]
        lines.append(f"{'; '.join(whose)}: {text}")
    return lines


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
        f"Cannot be ruled out: {', '.join(map(label, others))}."
        if others
        else "No other that could be picked is as good.",
    ]
    if (step := next_steps(result)[selection.pick]).kind == "trade_off":
        lines[0] += f" {step.reason} {step.action}"
    if barred := list(map(label, selection.barred)):
        lines.append(f"Unreliable or vetoed, and so passed over: {', '.join(barred)}.")
    return lines
