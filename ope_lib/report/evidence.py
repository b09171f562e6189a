"""Why to believe it: the estimators, the weights, the reward model and the checks."""

from __future__ import annotations

from collections import defaultdict
from math import ceil

from ope_lib.report import charts
from ope_lib.report.blocks import (
    Badge,
    Block,
    Bullets,
    Card,
    Exhibit,
    Group,
    Section,
    Table,
    Text,
    left_out,
)
from ope_lib.report.findings import Finding, findings, gate_note
from ope_lib.result_fields import Check, Estimate, ModelQuality, ResultFields
from ope_lib.words import formatting
from ope_lib.words.text import label, quoted

MOST_ESTIMATORS = 20
MOST_WEIGHT_BARS = 8
MOST_CHECKS = 40

_GRAVEST_FIRST = ("fail", "warn", "pass")


def evidence(result: ResultFields, detailed: list[Finding]) -> Section:
    blocks: list[Block] = [
        Group(each.title, _evidence_for(each, result), open=each is detailed[0])
        for each in detailed
    ]
    if (total := len(findings(result))) > len(detailed):
        shown = f"This section and the next cover the first {len(detailed)} of {total} verdicts."
        blocks.insert(0, Text(f"{shown} See result.json for the rest.", "quiet"))
    models = {each.metric: each.outcome.model for each in detailed}
    calibrations = [
        _calibration(metric, model)
        for metric, model in models.items()
        if model and model.calibration
    ]
    if calibrations:
        blocks.append(Group("The reward model", calibrations))
    return Section("Why to believe it", [*blocks, gate_group(result)])


def _evidence_for(found: Finding, result: ResultFields) -> list[Block]:
    blocks: list[Block] = [*check_list(found.policy.audit), _estimators(found)]
    if found.policy.diagnostics.weights:
        blocks.append(_weights(found, result))
    if len(found.policy.clipping) > 1:
        blocks.append(_clipping(found))
    if result.propensity == "estimated" and found.balance:
        blocks.append(_balance(found, found.balance))
    return blocks


def _estimators(found: Finding) -> Exhibit:
    policy = found.policy
    names = sorted(policy.estimates, key=lambda name: name != policy.estimator)
    estimates = {name: policy.estimates[name] for name in names[:MOST_ESTIMATORS]}
    marks = [
        charts.Mark(name, estimate.lift, policy.verdict, "decides")
        if name == policy.estimator
        else charts.Mark(name, estimate.lift, "usual" if found.trusted else "unreliable")
        for name, estimate in estimates.items()
    ]
    rows = [
        [
            _tuned(name, estimate),
            formatting.with_span(estimate, like=policy.value if estimate.low is None else None),
            formatting.point(estimate.lift, signed=True, like=policy.lift),
        ]
        for name, estimate in estimates.items()
    ]
    sharing = defaultdict(list)
    for name, estimate in estimates.items():
        sharing[estimate.caveat].append(label(name))
    return Exhibit(
        "Do the estimators agree?",
        charts.forest(marks, f"Lift over {found.against}"),
        alt=f"The lift of {found.title} by each of {len(marks)} estimators, with intervals.",
        reading="Each estimator leans on the propensities and the reward model in its own way. "
        "Bars that overlap are reassuring. A lone point is the model's guess, and decides nothing.",
        beside=[
            Table(["Estimator", "Value", "Lift"], rows),
            *(
                Text(f"{', '.join(who)}: {caveat}", "quiet")
                for caveat, who in sharing.items()
                if caveat
            ),
            *left_out(len(names), MOST_ESTIMATORS, "estimator"),
        ],
    )


def _tuned(name: str, estimate: Estimate) -> str:
    if estimate.tuned is None:
        return label(name)
    # Each grid of parameters ends in an extreme that leaves the weights as they are.
    extreme = abs(formatting.magnitude(estimate.tuned)) >= 12
    tuned = "no shrinking" if extreme else formatting.number(estimate.tuned)
    return f"{label(name)}, tuned to {tuned}"


def _weights(found: Finding, result: ResultFields) -> Exhibit:
    diagnostics = found.policy.diagnostics
    zero, *bins = diagnostics.weights
    step = ceil(len(bins) / MOST_WEIGHT_BARS) or 1
    merged = [bins[start : start + step] for start in range(0, len(bins), step)]
    bars = {"0": [zero]} if zero.rows else {}
    bars |= {
        f"{formatting.number(bar[0].low)} to {formatting.number(bar[-1].high)}": bar
        for bar in merged
    }
    rows = sum(each.rows for each in diagnostics.weights)
    shares = {
        "share of rows": [100 * sum(each.rows for each in bar) / rows for bar in bars.values()],
        "share of weight": [100 * sum(each.share for each in bar) for bar in bars.values()],
    }
    figures = [
        ["Rows", formatting.whole(result.rows.used)],
        ["Effective rows", formatting.whole(diagnostics.ess)],
        ["Mean weight (should be near 1)", formatting.number(diagnostics.mean_weight)],
        ["Largest weight", formatting.number(diagnostics.max_weight)],
        ["Its share of all weight", formatting.percent(diagnostics.top_share)],
        ["Traffic on actions never logged", formatting.percent(diagnostics.unseen_mass)],
    ]
    return Exhibit(
        "Do a few rows carry the answer?",
        charts.paired_bars(list(bars), shares, "Share, for each size of weight", "%"),
        alt=f"The shares of rows and of weight at each size of weight, for {quoted(found.name)}.",
        reading="A row's weight is how many times likelier the candidate is than the logger to "
        "take its action. Much weight on very few rows makes the estimate fragile.",
        beside=[Table(["Weights", ""], figures)],
    )


def _clipping(found: Finding) -> Exhibit:
    clipping = found.policy.clipping
    look = "usual" if found.trusted else "unreliable"
    marks = [charts.Mark(formatting.number(each.cap, 3), each.value, look) for each in clipping]
    guide = charts.Guide(found.outcome.baseline.point or 0, found.against)
    tightest, loosest = (
        formatting.point(each.value, like=found.policy.value)
        for each in (clipping[0], clipping[-1])
    )
    moves = (
        f"The value is {tightest} with weights capped at {marks[0].label}, and {loosest} uncapped."
    )
    return Exhibit(
        "Does it survive capping the weights?",
        charts.series(marks, "Value, by the largest weight allowed", guide),
        alt=moves,
        reading="If the points level off towards the right, the answer does not hang on the "
        "heaviest rows.",
        beside=[Text(moves)],
    )


def _balance(found: Finding, largest: str) -> Exhibit:
    balance, odds = found.policy.diagnostics.balance, found.policy.confounding
    gaps = {
        "before weighting": [abs(each.before or 0) for each in balance],
        "after": [abs(each.after or 0) for each in balance],
    }
    facts = [largest, "A cause that is not among the features cannot show here."]
    if odds:
        facts.append(
            f"One that changed an action's odds by a factor of {odds:.2f} could overturn the "
            "verdict. The nearer that is to 1, the more fragile the verdict."
        )
    return Exhibit(
        "Do the estimated propensities balance the features?",
        charts.paired_bars(
            [each.feature for each in balance],
            gaps,
            "Gap from the whole log, in standard deviations",
        ),
        alt=largest,
        reading="Good propensities make the weighted rows look like the whole log, so the dark "
        "bars should be short: under about 0.1.",
        beside=[Bullets(facts)],
    )


def _calibration(metric: str, model: ModelQuality) -> Exhibit:
    bins = model.calibration
    figures = [
        ["Its error (RMSE)", formatting.number(model.rmse)],
        ["Error of predicting the mean", formatting.number(model.constant_rmse)],
        ["Squared error removed", formatting.percent(model.skill)],
    ]
    judgement = (
        "Where outcomes are mostly chance, as clicks are, a few percent is usual."
        if (model.skill or 0) > 0
        else "The model predicts no better than the mean."
    )
    return Exhibit(
        f"Does the model predict {quoted(metric)}?",
        charts.calibration([each.predicted for each in bins], [each.observed for each in bins]),
        alt=f"The observed against the predicted mean of {quoted(metric)}, by group of rows.",
        reading="Each point is a group of rows with similar predictions. Points near the dashed "
        "line mean that the model is right on average.",
        beside=[
            Table([f"Model: {label(model.name)}", ""], figures),
            Text(
                f"{judgement} With right propensities, a weak model widens a doubly robust "
                "interval but does not bias it.",
                "quiet",
            ),
        ],
    )


def check_list(checks: list[Check]) -> list[Block]:
    ordered = sorted(checks, key=lambda check: _GRAVEST_FIRST.index(check.status))
    rows = [(Badge(check.status), check.text) for check in ordered[:MOST_CHECKS]]
    return [
        Table(["Check", "Finding"], rows, words=2),
        *left_out(len(checks), MOST_CHECKS, "check"),
    ]


def gate_group(result: ResultFields) -> Group:
    checks = result.gate.checks
    warned = any(check.status == "warn" for check in checks)
    return Group(gate_note(result).removesuffix("."), check_list(checks), open=warned)


def gate_sections(result: ResultFields) -> list[Section]:
    """In place of the estimates, where there are none."""
    failures = result.gate.failures
    others = [check for check in result.gate.checks if check.status != "fail"]
    blocks: list[Block]
    if failures:
        blocks = [Text(gate_note(result), "caution"), *map(_failure, failures[:MOST_CHECKS])]
        blocks += left_out(len(failures), MOST_CHECKS, "failure")
    else:
        alone = Text("The gate ran alone, so no candidate has been judged.")
        step = "Judge the candidates with ope evaluate."
        blocks = [Card(Badge("pass"), gate_note(result).removesuffix("."), [alone], step)]
    listed = [Section("The other checks" if failures else "The checks", check_list(others))]
    return [Section("The data gate", blocks), *(listed if others else [])]


def _failure(check: Check) -> Card:
    facts = {
        "Column": check.column and label(check.column),
        "First example": check.example,
        "Bad rows": check.rows and f"{check.rows:,}",
    }
    known = {name: fact for name, fact in facts.items() if fact}
    table = [Table(list(known), [list(known.values())], words=len(known))] if known else []
    return Card(Badge("fail"), check.name, [Text(check.message), *table], check.remedy)
