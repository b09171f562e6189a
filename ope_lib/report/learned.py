"""What is said of a learned policy: what it does, whether personalising pays, and at what cost."""

from __future__ import annotations

from ope_lib.report.blocks import Block, Bullets, Code, Exhibit, Section, Table, Text, folded
from ope_lib.result_fields import Learning, ResultFields, TreeLine
from ope_lib.words import formatting
from ope_lib.words.text import counted, plain, quoted

MOST_ACTIONS = 5


def answer(result: ResultFields) -> list[str]:
    if (found := result.learning) is None:
        return []
    metric, outcome = next(iter(result.metrics.items()))
    policy = outcome.policies["learned"]
    traffic = sorted(policy.actions, key=lambda each: -each.candidate_share)[:MOST_ACTIONS]
    given = (f"{quoted(e.action)} to {e.candidate_share:.0%}" for e in traffic if e.candidate_share)
    lines = [
        f"The policy is {_kind(found.policy_class)}, learned from {counted(found.rows, 'row')} "
        f"and judged on others. It gives {', '.join(given)}."
    ]
    if found.explore:
        lines.append(f"It picks at random in {100 * found.explore:g}% of rows, as do its rivals.")
    if found.spend:
        spend, budget = found.spend["learned"], ""
        if found.budget is not None:
            over = found.overspent
            budget = f", {'which is over its' if over else 'against a'} budget of {found.budget:g}"
        lines.append(
            f"It spends {formatting.with_span(spend)} a decision{budget}. "
            f"Production spends {formatting.number(found.spend['production'].point, 3)}."
        )
    if found.policy_class == "tree:0":
        if found.tried:
            lines.append(
                "Personalising does not pay here: nothing that reads features did clearly better."
            )
        return lines
    rivals = {
        "random": "the same spend at random",
        "best action": f"always {quoted(found.best_action)}",
    }
    for name in (name for name in rivals if name in policy.versus):
        if "unreliable" in (policy.verdict, outcome.policies[name].verdict):
            lines.append(f"The log cannot compare it with {rivals[name]}.")
            continue
        low, high = (lead := policy.versus[name]).ends
        gains, loses = (high < 0, low > 0) if outcome.lower_is_better else (low > 0, high < 0)
        claim = "better than" if gains else "worse than" if loses else "not shown to beat"
        gap = formatting.with_span(lead, signed=True)
        lines.append(f"It is {claim} {rivals[name]} on {quoted(metric)}: {gap}.")
        if not gains and (name == "random" or found.budget is None):
            lines[-1] += f" Personalising {'does not' if loses else 'is not shown to'} pay."
    return lines


def drawn(found: Learning) -> list[str]:
    rough = f"Roughly, as it picks in {found.likeness or 0:.0%} of rows"
    lines = [plain(_branch(found.sketch, place, rough)) for place in range(len(found.sketch))]
    for tree, share in zip(found.trees, found.shares, strict=False):
        heading = "All rows" if len(found.trees) == 1 else f"A random {share:.1%} of rows"
        lines += [plain(_branch(tree, place, heading)) for place in range(len(tree))]
    if found.trees and not found.sql:
        lines.append("There is no SQL for a tree that randomises, or that minds eligibility.")
    return lines


def learning(result: ResultFields) -> Section:
    if (found := result.learning) is None:
        return Section("", [])
    blocks: list[Block] = [Bullets(answer(result))]
    blocks += [Code(drawn(found))] if found.trees or found.sketch else []
    blocks += [Text(f"The search was not exact. {each}", "quiet") for each in found.shortcuts]
    if found.tried:
        rows = [[_kind(name), formatting.number(lift, 3)] for name, lift in found.tried.items()]
        blocks += [
            Text("What was tried within the training rows. The simpler wins a tie.", "quiet"),
            Table(["Class", "Lift over the simplest"], rows),
        ]
    blocks += [_qini(found, quoted(next(iter(result.metrics))))] if found.curve else []
    return Section("The learned policy", blocks)


def _kind(policy_class: str) -> str:
    kind, _, detail = policy_class.partition(":")
    return {
        "tree": "blind to the features" if detail == "0" else f"a tree of depth {detail}",
        "greedy": "greedy on the reward model",
        "score": f"a threshold on {quoted(detail)}",
    }.get(kind, f"greedy on {kind}")


def _branch(tree: list[TreeLine], place: int, heading: str) -> str:
    def goes_on(depth: int) -> bool:
        return next((e.depth for e in tree[place + 1 :] if e.depth <= depth), 0) == depth

    node = tree[place]
    margin = "".join("│  " if goes_on(depth) else "   " for depth in range(1, node.depth))
    fork = "├─" if goes_on(node.depth) else "└─"
    text = f"{margin}{fork} {node.condition}" if node.depth else heading
    return text if node.action is None else f"{text} → {quoted(node.action)} ({node.share:.0%})"


def _qini(found: Learning, metric: str) -> Exhibit:
    from ope_lib.report.charts import qini

    rows = [
        [
            formatting.number(point.spend, 3),
            formatting.with_span(point.gain, True),
            formatting.with_span(point.over_random, True),
        ]
        for point in found.curve[1:]
    ]
    order = "its score" if found.policy_class.startswith("score:") else "the reward model"
    return Exhibit(
        f"Change in {metric} against cost",
        qini(found.curve),
        "A curve of gain against spend, with its band, beside that of spending at random.",
        f"Actions go first to the rows where {order} expects most for the cost. The change is "
        "from the cheapest policy, and the band holds for one spend at a time.",
        [folded(Table(["Spend", "Change", "Over spending at random"], rows, words=0))],
    )
