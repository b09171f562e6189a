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
    folded,
)
from ope_lib.report.checks import gate_group, status_table
from ope_lib.report.detail import Detail
from ope_lib.report.findings import Finding, anchor, finding, goals_first, metric_title
from ope_lib.result_fields import Estimate, ResultFields
from ope_lib.words import formatting
from ope_lib.words.text import label, quoted

MOST_WEIGHT_BARS = 8
MOST_MODELS = 4


def evidence(result: ResultFields, detail: Detail) -> Section:
    blocks: list[Block] = [
        detail.group(name, evidence_for(result, name, detail.metrics), anchor(result, name))
        for name in detail.names
    ]
    models = [each for m in detail.metrics[:MOST_MODELS] for each in calibration(result, m)]
    blocks += [Group("The reward model", models)] if models else []
    return Section("Why to believe it", [*detail.remarks, *blocks, gate_group(result)])


def evidence_for(result: ResultFields, name: str, metrics: list[str]) -> list[Block]:
    """The verdicts and checks on every metric, and the estimators on these."""
    every = [finding(result, name, metric) for metric in goals_first(result)]
    blocks: list[Block] = [*map(_card, every), _audit(every)]
    if (first := every[0]).policy.diagnostics.steps:
        blocks.append(_by_step(first))
    if first.policy.diagnostics.weights:
        blocks.append(_weights(first, result))
    if result.propensity == "estimated" and first.balance:
        blocks.append(_balance(first, first.balance))
    for found in (finding(result, name, metric) for metric in metrics):
        blocks += [_estimators(found), *([_clipping(found)] if found.policy.clipping[1:] else [])]
    return blocks


def _card(found: Finding) -> Card:
    reasons: list[Block] = [Bullets(found.reasons)] if found.reasons else []
    if found.trusted:
        blocks = [Text(_change(found)), *reasons]
    else:
        lift = formatting.with_span(found.policy.lift, signed=True)
        blocks = [*reasons, Text(f"For the record only, the lift came out as {lift}.", "quiet")]
    if found.outcome.guardrail:
        return Card(Badge(found.standing), metric_title(found.metric, found.outcome), blocks)
    return Card(Badge(found.policy.verdict), found.claim, blocks)


def _change(found: Finding) -> str:
    policy, relative = found.policy, found.policy.relative_lift
    sentence = (
        f"The estimated lift is {formatting.point(policy.lift, signed=True)}, "
        f"with an interval of {formatting.span(policy.lift, signed=True)}."
    )
    if relative.low is not None:
        low, share, high = (
            formatting.percent(each, True) for each in (relative.low, relative.point, relative.high)
        )
        before = formatting.point(found.outcome.baseline, like=policy.lift)
        sentence += f" That is {share} ({low} to {high}), from {before} to {found.value}."
    return sentence


def _audit(every: list[Finding]) -> Table:
    """A check that comes out alike on all the metrics is listed once."""
    metrics = defaultdict(list)
    for found in every:
        for check in found.policy.audit:
            metrics[check.status, check.text].append(quoted(found.metric))
    return status_table(
        (status, text if len(on) >= len(every) else f"On {', '.join(on)}: {text}")
        for (status, text), on in metrics.items()
    )


def _estimators(found: Finding) -> Exhibit:
    policy = found.policy
    names = sorted(policy.estimates, key=lambda name: name != policy.estimator)
    estimates = {name: policy.estimates[name] for name in names}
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
        f"Do the estimators agree on {quoted(found.metric)}?",
        charts.forest(marks, f"Lift over {found.against}"),
        alt=f"The lift of {quoted(found.name)} by each of {len(marks)} estimators, with intervals.",
        reading="Each estimator leans on the propensities and the reward model in its own way. "
        "Bars that overlap are reassuring. A lone point is the model's guess, and decides nothing.",
        beside=[
            Table(["Estimator", "Value", "Lift"], rows),
            *(
                Text(f"{', '.join(who)}: {caveat}", "quiet")
                for caveat, who in sharing.items()
                if caveat
            ),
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
        [
            f"Effective {'episodes' if diagnostics.steps else 'rows'}",
            formatting.whole(diagnostics.ess),
        ],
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
        f"take its action{', and all before it in the episode' if diagnostics.steps else ''}. "
        "Much weight on very few rows makes the estimate fragile.",
        beside=[Table(["Weights", ""], figures)],
    )


def _by_step(found: Finding) -> Exhibit:
    steps, horizon = found.policy.diagnostics.steps, found.policy.diagnostics.horizon or 0
    last = steps[-1].step
    reach = "every step" if horizon >= last else f"the first {horizon:,} of {last:,} steps"
    said = f"The log has enough effective episodes for {reach if horizon else 'no step'}."
    rows = [
        [*map(formatting.whole, (e.step, e.episodes, e.ess)), formatting.number(e.mean_weight, 3)]
        for e in steps
    ]
    return Exhibit(
        "How far into an episode can the log see?",
        charts.by_step(steps, horizon),
        alt=said,
        reading="Weights multiply from step to step, so the episodes are worth ever fewer."
        + " In the shaded steps too few are left to judge by." * (horizon < last),
        beside=[Text(said), folded(Table(["Step", "Episodes", "Effective", "Mean weight"], rows))],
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
        f"Does {quoted(found.metric)} survive capping the weights?",
        charts.series(marks, "Value, by the largest weight allowed", guide),
        alt=moves,
        reading="If the points level off towards the right, the answer does not hang on the "
        "heaviest rows.",
        beside=[Text(moves)],
    )


def _balance(found: Finding, largest: str) -> Exhibit:
    balance, odds = found.policy.diagnostics.balance, found.policy.confounding
    features = [each.feature for each in balance]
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
        charts.paired_bars(features, gaps, "Gap from the whole log, in standard deviations"),
        alt=largest,
        reading="Good propensities make the weighted rows look like the whole log, so the dark "
        "bars should be short: under about 0.1.",
        beside=[Bullets(facts)],
    )


def calibration(result: ResultFields, metric: str) -> list[Block]:
    if not ((model := result.metrics[metric].model) and (bins := model.calibration)):
        return []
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
    exhibit = Exhibit(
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
    return [exhibit]
