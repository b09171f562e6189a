"""Pick the best candidate, and value the pick on rows that had no part in the choice.

The best of many estimates is too high. So the choice is made again and again on four fifths of the
units, and each choice is valued on the other fifth. The interval needs no such care: it holds for
all candidates at once, and so for whichever is picked.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ope_lib.arrays import Bools, Floats
from ope_lib.conclude.candidate import ScoredLog
from ope_lib.conclude.verdict import Goal, veto
from ope_lib.inference.buckets import folded
from ope_lib.result import Result
from ope_lib.result_fields import Estimate, Interval, PolicyResult, Selection
from ope_lib.words import formatting

FOLDS, PARTITIONS, GROUPS = 5, 400, 1_024


def select(scored: ScoredLog, result: Result) -> Selection:
    study = scored.scorer.checked.study
    goals = {
        m: Goal.of(study, m, scored.arm(study.contenders[0], m).largest) for m in result.metrics
    }
    guardrails = [goal for goal in goals.values() if goal.guardrail]
    goal = next(goal for goal in goals.values() if not goal.guardrail)
    found = {metric: outcome.policies for metric, outcome in result.metrics.items()}
    own = found[goal.metric]
    judged = [goal, *guardrails]
    names = [
        n for n in sorted(own) if all(found[g.metric][n].verdict != "unreliable" for g in judged)
    ]
    barred = {n: "The log cannot judge it." for n in own if n not in names}
    barred |= {n: why for n in names for g in guardrails if (why := veto(g, found[g.metric][n]))}
    gain = np.array([goal.sign * (own[name].lift.point or 0) for name in names])
    if not (allowed := [place for place, name in enumerate(names) if name not in barred]):
        return Selection(metric=goal.metric, barred=barred)
    best = max(allowed, key=gain.__getitem__)

    held_out = _HeldOut(scored, names)
    passes = np.ones((len(names), FOLDS * PARTITIONS), bool)
    for each in guardrails:
        moves = held_out.moves(each.metric, each.limit is None) / (1 - FOLDS)
        passes &= list(_passes(each, [found[each.metric][name] for name in names], moves))
    rest = gain[:, None] + goal.sign * held_out.moves(goal.metric) / (1 - FOLDS)
    splits = np.flatnonzero(passes.any(0))
    picks = np.where(passes, rest, -np.inf).argmax(0)[splits]

    def honest(metric: str) -> PolicyResult:
        shift = held_out.moves(metric)[picks, splits].mean()
        if metric == goal.metric:  # a near tie on the goal may be far apart on another metric
            shift += goal.sign * (gain[picks].mean() - gain[best])
        value = scored.joint_value(metric, scored.arm(names[best], metric))
        return _shifted(found[metric][names[best]], value, result.metrics[metric].baseline, shift)

    def beaten(name: str) -> bool:
        gaps = (goal.gain(own[name].versus[names[p]]) for p in allowed if names[p] != name)
        return any(gap and gap[2] < 0 for gap in gaps)

    ranked = [names[place] for place in sorted(allowed, key=lambda place: -gain[place])]
    return Selection(
        metric=goal.metric,
        pick=names[best],
        not_ruled_out=[name for name in ranked[1:] if not beaten(name)],
        barred=barred,
        honest={metric: honest(metric) for metric in found},
    )


class _HeldOut:
    """Random partitions of the units into folds, the same for every metric."""

    def __init__(self, scored: ScoredLog, names: list[str]) -> None:
        study, self._scored = scored.scorer.checked.study, scored
        self._places = [study.contenders.index(name) for name in names]
        self._groups = min(scored.scorer.checked.buckets.count, GROUPS)
        folds = np.tile(np.arange(self._groups) % FOLDS, (PARTITIONS, 1))
        folds = np.random.default_rng(study.seed).permuted(folds, axis=1)
        self._members = np.vstack([folds == fold for fold in range(FOLDS)]).T.astype(float)

    def moves(self, metric: str, lift: bool = True) -> Floats:
        """Candidates × folds: the estimate on that fold alone, less that on the whole log."""
        influence = np.nan_to_num(self._scored.influence(metric, lift)[self._places])
        groups = np.array([folded(each, self._groups) for each in influence])
        return np.asarray(FOLDS * (groups - groups.mean(1, keepdims=True)) @ self._members)


def _passes(goal: Goal, policies: list[PolicyResult], moves: Floats) -> Iterator[Bools]:
    """For each candidate, which of these moves of its estimate the guardrail would not veto."""
    for policy, move in zip(policies, goal.sign * moves, strict=True):
        low, _, high = goal.gain(policy.lift) or (np.nan,) * 3
        least, most = (-high, -low)
        if goal.limit is not None:
            least = goal.sign * (goal.limit - policy.value.ends[:: goal.sign][0])
        elif goal.tolerated is not None:
            least, most = -goal.tolerated - low, goal.tolerated - high
        yield (move >= least) & ((move <= most) | (not goal.either_way))


def _shifted(policy: PolicyResult, value: Interval, base: Interval, shift: float) -> PolicyResult:
    if policy.verdict == "unreliable" or policy.lift.point is None or value.point is None:
        return policy
    point = float(np.clip(policy.lift.point + shift, *policy.lift.ends))
    lift = policy.lift.model_copy(update={"point": point})
    worth = np.clip(value.point + point - policy.lift.point, *value.ends)
    value = Interval(point=worth, low=value.low, high=value.high)
    relative = {"point": point / abs(base.point) if base.point else None}
    said = (
        f"With the luck of being picked taken out, the lift is {formatting.with_span(lift, True)}."
    )
    # The rows that would decide were worked out from the lucky estimate.
    reasons = [
        (kind, said if kind == "lift" else text)
        for kind, text in zip(policy.reason_kinds, policy.reasons, strict=True)
        if kind != "step"
    ]
    changes = {
        "value": value,
        "lift": lift,
        "relative_lift": policy.relative_lift.model_copy(update=relative),
        "estimates": {policy.estimator: Estimate(**dict(value), lift=lift)},
        "reasons": [text for _, text in reasons],
        "reason_kinds": [kind for kind, _ in reasons],
        "rows_needed": None,
    }
    return policy.model_copy(update=changes)
